import type { Isolation } from "@effect-sarama/core/Message"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Port, Reader } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { Poller } from "./poller.ts"
import type { Settings } from "./settings.ts"
import { type Home, Watch } from "./watch.ts"

/** A partition as one group reads it. */
export interface GroupPartition extends TopicPartition {
  /** Undefined for a Reader that was made outside any group. */
  readonly groupId: string | undefined
}

/** Who fetches what. A partition that is paused or held back by a full buffer is in neither list. */
export interface Status {
  /** Served by the poller alone; by topic, partition and group. */
  readonly asleep: ReadonlyArray<GroupPartition>
  /** Fetched by their members. */
  readonly awake: ReadonlyArray<GroupPartition>
  /** How often a partition has fallen asleep. */
  readonly sleeps: number
  /** How often traffic or trouble has woken one. */
  readonly wakes: number
}

/** A member's reads, by partition. */
type Watches = Map<string, Watch>

const list = (watches: ReadonlyArray<Watch>): Array<GroupPartition> =>
  watches
    .map(({ groupId, of }) => ({ groupId, ...of }))
    .toSorted((a, b) => Partition.compare(a, b) || (a.groupId ?? "").localeCompare(b.groupId ?? ""))

const wrap = (home: Home, watches: Watches): Reader => ({
  read: ({ topic, partition }, from, receiver) =>
    Effect.callback<never, KafkaError>(
      (resume) => {
        const of = { topic, partition }
        const key = Partition.label(of)
        const forget = (): void => {
          watch.stop()
          if (watches.get(key) === watch) watches.delete(key)
        }
        const watch: Watch = new Watch(home, {
          of,
          from,
          receiver,
          end: (result) => {
            forget()
            resume(result)
          }
        })
        watches.get(key)?.stop()
        watches.set(key, watch)
        watch.start()
        return Effect.sync(forget)
      },
      { blockedOn: watches }
    )
})

/** Makes Readers whose quiet partitions share the pollers, which last as long as the Scope. */
export const make = (
  kafka: Port,
  settings: Settings
): Effect.Effect<{ readonly reader: Port["reader"]; readonly status: Effect.Effect<Status> }, never, Scope.Scope> =>
  Effect.gen(function* () {
    const context = yield* Effect.context()
    const counts = { sleeps: 0, wakes: 0 }
    const members = new Set<Watches>()
    const startPoller = (isolation: Isolation): Effect.Effect<Poller, never, Scope.Scope> => {
      const poller = new Poller(context)
      return Effect.as(Effect.forkScoped(poller.run(kafka, isolation, settings.maxWaitMs)), poller)
    }
    const pollers: Record<Isolation, Poller> = {
      read_committed: yield* startPoller("read_committed"),
      read_uncommitted: yield* startPoller("read_uncommitted")
    }

    const reader: Port["reader"] = Effect.fnUntraced(function* (options) {
      const watches: Watches = new Map()
      // This runs after the member's Reader has closed, which then refuses the sleeping reads as it did the others.
      yield* Effect.acquireRelease(
        Effect.sync(() => members.add(watches)),
        () =>
          Effect.sync(() => {
            members.delete(watches)
            for (const watch of Array.from(watches.values())) watch.wake()
          })
      )
      const own = yield* kafka.reader(options)
      return wrap({ settings, options, context, reader: own, poller: pollers[options.isolation], counts }, watches)
    })

    const status = Effect.sync(() => {
      const all = [...members].flatMap((watches) => Array.from(watches.values()))
      const { asleep = [], awake = [] } = Object.groupBy(all, (watch) => watch.state)
      return { asleep: list(asleep), awake: list(awake), ...counts }
    })

    return { reader, status }
  })
