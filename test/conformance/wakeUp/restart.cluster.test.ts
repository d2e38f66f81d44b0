import { Kafka, Producer } from "@effect-sarama/core"
import { DirectFetch } from "@effect-sarama/fetch"
import { startCluster } from "@effect-sarama/tools/broker"
import { expect, it } from "@effect/vitest"
import { Effect, Layer, Logger } from "effect"
import { follow, newReader, newTopic, values } from "../../support/clients.ts"
import { range } from "../../support/harness.ts"
import { wakeUp } from "./support.ts"

const partitions = range(4)

const sleeper = Effect.fnUntraced(function* (kafka: ReturnType<typeof Kafka.layer>, topic: string) {
  const layer = yield* Effect.provide(wakeUp({ maxWait: 1000 }), yield* Layer.build(kafka))
  const reader = yield* Effect.provideService(newReader(), Kafka.Kafka, layer.port)
  return { ...layer, reads: yield* Effect.forEach(partitions, (partition) => follow(reader, { topic, partition })) }
})

it.live("wakes everything when the broker restarts, loses nothing, and sleeps again", () =>
  Effect.gen(function* () {
    const { brokers, nodes } = yield* startCluster()
    const client = yield* Layer.build(Kafka.layer({ brokers }))
    const topic = yield* Effect.provide(newTopic(partitions.length), client)
    const sleepers = yield* Effect.forEach([Kafka, DirectFetch], ({ layer }) => sleeper(layer({ brokers }), topic))
    const allAsleep = Effect.forEach(sleepers, ({ asleep }) => asleep(partitions.length))
    const roundTrip = Effect.fnUntraced(function* (value: string) {
      const producer = yield* Effect.provide(Producer.make(), client)
      yield* producer.sendAll(partitions.map((partition) => ({ topic, partition, value })))
      for (const { until } of sleepers.flatMap(({ reads }) => reads)) {
        expect(values((yield* until(({ count }) => count > 0)).messages)).toEqual([value])
      }
    }, Effect.scoped)

    yield* Effect.andThen(allAsleep, roundTrip("before"))
    yield* nodes[0]!.kill
    yield* Effect.forEach(sleepers, ({ reaches }) => reaches("all awake", ({ asleep }) => asleep.length === 0))
    yield* Effect.andThen(nodes[0]!.start, roundTrip("after"))
    yield* Effect.andThen(allAsleep, roundTrip("asleep again"))
  }).pipe(Effect.provide(Logger.layer([])))
)
