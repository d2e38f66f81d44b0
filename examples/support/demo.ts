// What the short examples need in order to start with data and to end by themselves.
import { ConsumerGroup, type Handler } from "@effect-sarama/consumer"
import { Admin, type Kafka, Partition, Producer } from "@effect-sarama/core"
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import { Effect, Layer, Schedule, type Scope } from "effect"
import { randomUUID } from "node:crypto"
import { ClusterLive } from "./cluster.ts"

/** A name that no topic or group has yet. */
export const unique = (name: string): string => `${name}-${randomUUID().slice(0, 8)}`

/** Creates a topic that is deleted when the example ends, and gives its name. */
export const temporaryTopic = Effect.fnUntraced(function* (name: string, partitions: number = 1) {
  const admin = yield* Admin.Admin
  yield* Effect.acquireRelease(admin.ensureTopic({ name, partitions }), () => Effect.orDie(admin.deleteTopic(name)))
  return name
})

/** Sends records to a topic. */
export const fill = Effect.fnUntraced(function* (
  topic: string,
  records: ReadonlyArray<Omit<Producer.ProducerRecord, "topic">>
) {
  const producer = yield* Producer.Producer
  yield* producer.sendAll(records.map((record) => ({ ...record, topic })))
})

/** Runs a member of a new group until it has committed the end of the topic; a real service would run on. */
export const consumeToEnd = Effect.fnUntraced(function* <E, R>(topic: string, handler: Handler.Handler<E, R>) {
  const admin = yield* Admin.Admin
  const group = yield* ConsumerGroup.make({ groupId: unique("example"), autoCommit: "100 millis" })
  const ends = (yield* admin.offsetsAt(topic, "latest")).filter((end) => end.offset > 0)
  const isDone = Effect.map(admin.committedOffsets(group.groupId), (commits) =>
    ends.every((end) => commits.some((at) => Partition.compare(at, end) === 0 && at.offset >= end.offset))
  )
  const done = Effect.repeat(isDone, { until: (yes) => yes, schedule: Schedule.spaced("50 millis") })
  yield* Effect.raceFirst(group.consume([topic], handler), done)
}, Effect.scoped)

/** Runs an example in memory, or on the cluster that `KAFKA_BROKERS` names. */
export const run = <E>(
  example: Effect.Effect<void, E, Kafka.Kafka | Admin.Admin | Producer.Producer | Scope.Scope>
): void =>
  example.pipe(
    Effect.scoped,
    Effect.provide(Layer.provideMerge(Layer.merge(Admin.layer, Producer.layer()), ClusterLive)),
    NodeRuntime.runMain
  )
