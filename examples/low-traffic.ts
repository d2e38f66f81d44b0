// Quiet partitions fall asleep, one poller serves a trickle, and a burst wakes the members.
import { ConsumerGroup, Handler, WakeUp } from "@effect-sarama/consumer"
import { TestKafka } from "@effect-sarama/testing"
import { Console, Effect, Option, Schedule } from "effect"
import { fill, run, temporaryTopic, unique } from "./support/demo.ts"

const partitions = 6

// Every time is a fraction of its default, so that the example ends in seconds.
const WakeUpLive = WakeUp.layer({ window: "1500 millis", maxWait: "1 second" })
const memberWait = "50 millis"

const until = (isSo: Effect.Effect<boolean>): Effect.Effect<boolean> =>
  Effect.repeat(isSo, { until: (yes) => yes, schedule: Schedule.spaced("10 millis") })

/** Only the in-memory cluster counts requests; `npm run bench:idle` asks a real broker. */
const fetchesInOneSecond = Effect.gen(function* () {
  const cluster = yield* Effect.serviceOption(TestKafka.TestKafka)
  if (Option.isNone(cluster)) return ""
  const before = yield* cluster.value.requests
  const after = yield* Effect.delay(cluster.value.requests, "1 second")
  return `; fetches a second: ${after.fetch - before.fetch}`
})

const example = Effect.gen(function* () {
  const { status } = yield* WakeUp.WakeUp
  const topic = yield* temporaryTopic(unique("alerts"), partitions)
  const groupId = unique("pager")
  let handled = 0
  const handler = Handler.eachMessage(() => Effect.sync(() => handled++))
  const member = Effect.flatMap(ConsumerGroup.make({ groupId, maxWait: memberWait, heartbeatInterval: 200 }), (group) =>
    group.consume([topic], handler)
  )

  const show = (step: string, more: string = ""): Effect.Effect<void> =>
    Effect.flatMap(status, ({ asleep, awake, wakes }) =>
      Console.log(`${step}: ${awake.length} awake, ${asleep.length} asleep, ${wakes} woken, ${handled} handled${more}`)
    )
  const allAsleep = until(Effect.map(status, ({ asleep }) => asleep.length === partitions))
  const deliver = Effect.fnUntraced(function* (count: number) {
    const expected = handled + count
    const records = Array.from({ length: count }, (_, n) => ({ partition: (handled + n) % partitions, value: "alert" }))
    yield* fill(topic, records)
    yield* until(Effect.sync(() => handled >= expected))
  })

  const story = Effect.gen(function* () {
    yield* until(Effect.map(status, ({ awake }) => awake.length === partitions))
    yield* show("Just started", yield* fetchesInOneSecond)
    yield* allAsleep
    yield* show("Quiet", yield* fetchesInOneSecond)
    yield* Effect.replicateEffect(Effect.delay(deliver(1), "100 millis"), 5)
    yield* show("After a trickle")
    yield* deliver(3000)
    yield* show("After a burst")
    yield* allAsleep
    yield* show("Quiet again")
  })

  yield* Effect.raceFirst(story, Effect.all([member, member, member], { concurrency: "unbounded" }))
})

run(Effect.provide(Effect.scoped(example), WakeUpLive))
