/** What can be done to connections. A fault that needs a Scope lasts until the groups have recovered. */
import type { Moment, Proxy } from "@effect-sarama/tools/proxy"
import { Effect, type Scope } from "effect"
import { inTime } from "./waiting.ts"

const requests = [
  "Metadata",
  "FindCoordinator",
  "JoinGroup",
  "SyncGroup",
  "Heartbeat",
  "ConsumerGroupHeartbeat",
  "OffsetFetch",
  "ListOffsets",
  "OffsetCommit"
]

type Action = (all: Proxy, onePod: Proxy, millis: number) => Effect.Effect<unknown, unknown, Scope.Scope>

// Only a fetch is sure to come soon. The other traps stay set for rebalances.
const closeAt =
  (moment: Moment): Action =>
  (all) =>
    Effect.forEach(requests, (type) => all.closeAt(moment, type)).pipe(
      Effect.andThen(all.closeAt(moment, "Fetch")),
      Effect.flatMap((struck) => inTime(struck, () => "no pod has sent a fetch"))
    )

const lasting = (fault: Effect.Effect<void, never, Scope.Scope>, millis: number) =>
  Effect.scoped(Effect.andThen(fault, Effect.sleep(millis)))

export const networkFaults: Readonly<Record<string, Action>> = {
  "close of all connections": (all) => all.closeAll,
  "close before each type of request": closeAt("before"),
  "close after each type of request": closeAt("after"),
  "close in place of each type of answer": closeAt("answered"),
  "refusal of a pod's connections": (_, onePod, millis) => lasting(onePod.refuse, millis),
  "silence of a pod's connections": (_, onePod, millis) => lasting(onePod.silence, millis),
  "silence of a pod's open fetches, for good": (_, onePod) => onePod.only({ carried: "Fetch" }).silenceExisting,
  "round trip of 300 ms": (all, _, millis) => lasting(all.delay(300), millis),
  "link of 5 kB/s": (all, _, millis) => lasting(all.limit(5000), millis)
}
