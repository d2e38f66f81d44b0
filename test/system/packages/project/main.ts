// Usage: main.ts <topic> [fast]
import { ConsumerGroup } from "@effect-sarama/consumer"
import { Admin, Kafka, Producer } from "@effect-sarama/core"
import { Effect, Stream } from "effect"
import { handler } from "./handler.ts"

const [topic = "", fast] = process.argv.slice(2)
const KafkaLive = (fast ? (await import("@effect-sarama/fetch")).DirectFetch : Kafka).layerConfig()

await Effect.gen(function* () {
  yield* (yield* Admin.make).ensureTopic({ name: topic, partitions: 1 })
  yield* (yield* Producer.make()).send({ topic, value: "one" })
  const group = yield* ConsumerGroup.make({ groupId: topic, autoCommit: 50 })
  const committed = Stream.runHead(Stream.filter(group.events, (event) => event._tag === "Committed"))
  yield* Effect.raceFirst(committed, group.consume([topic], handler))
}).pipe(Effect.scoped, Effect.provide(KafkaLive), Effect.runPromise)
