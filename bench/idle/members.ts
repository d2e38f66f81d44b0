// One contender's members, in a process of their own so that its CPU time is theirs alone.
import { ConsumerGroup, Handler, WakeUp } from "@effect-sarama/consumer"
import { Kafka } from "@effect-sarama/core"
import { DirectFetch } from "@effect-sarama/fetch"
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import { Effect, Fiber, Layer, Option, Queue, Stream } from "effect"
import { type Command, members, now, type Report, type Setup } from "./protocol.ts"

const { brokers, contender, direct, topic } = JSON.parse(process.argv[2]!) as Setup
const kafka = (direct ? DirectFetch : Kafka).layer({ brokers })

let handled = 0
let handledAt = 0
const delaysMs: Array<number> = []
const inheritedMs: Array<number> = []

const handler = Handler.perPartition({
  consumeClaim: (session, claim) => {
    const claimedAt = now()
    return Stream.runForEach(claim.batches, (batch) => {
      handled += batch.length
      handledAt = now()
      const [kind, sentAt] = [String(batch[0].key), Number(String(batch[0].value))]
      if (kind === "timed") delaysMs.push(...batch.map(({ value }) => handledAt - Number(String(value))))
      if (kind === "inherited") inheritedMs.push(handledAt - Math.max(claimedAt, sentAt))
      return session.markMessage(batch.at(-1)!)
    })
  }
})

const serve = Effect.gen(function* () {
  const commands = yield* Queue.unbounded<Command>()
  process.on("message", (command: Command) => Queue.offerUnsafe(commands, command))
  process.on("disconnect", () => process.kill(process.pid, "SIGTERM"))
  const wakeUp = Option.getOrUndefined(yield* Effect.serviceOption(WakeUp.WakeUp))
  const join = Effect.gen(function* () {
    const group = yield* ConsumerGroup.make({ groupId: topic, maxWait: contender === "10 s wait" ? 10_000 : undefined })
    const fiber = yield* group.consume([topic], handler).pipe(
      Effect.tapError((error) =>
        Effect.andThen(
          Effect.logError(error),
          Effect.sync(() => process.exit(1))
        )
      ),
      Effect.forkScoped
    )
    return { group, fiber }
  })
  const running = [...(yield* Effect.replicateEffect(join, members))]
  process.send!("ready")
  while (true) {
    const command = yield* Queue.take(commands)
    if (command === "stop one") yield* Fiber.interrupt(running.pop()!.fiber)
    const statuses = yield* Effect.forEach(running, ({ group }) => group.status)
    const { system, user } = process.cpuUsage()
    process.send!({
      claims: statuses.map(({ claims, state }) => (state === "running" ? claims.map((claim) => claim.partition) : [])),
      asleep: wakeUp && (yield* wakeUp.status).asleep.length,
      cpuMs: (system + user) / 1000,
      at: now(),
      handled,
      handledAt,
      delaysMs,
      inheritedMs
    } satisfies Report)
  }
})

NodeRuntime.runMain(
  Effect.provide(Effect.scoped(serve), contender === "wake-up" ? Layer.provideMerge(WakeUp.layer(), kafka) : kafka)
)
