/**
 * A second topic, whose log is cut and which is made again. Its readers go back to the earliest offset, so they must
 * handle every message of the present log. The first topic stays whole, so that there any `OutOfRange` is false.
 */
import { Kafka, Producer } from "@effect-sarama/core"
import type { Cluster } from "@effect-sarama/tools/broker"
import { Effect } from "effect"
import { readFileSync, writeFileSync } from "node:fs"
import { handledFile, readers, rewrittenTopic as topic } from "./groups.ts"
import { until } from "./waiting.ts"

const partitions = [0, 1, 2]
const [leaderId, followerId] = [2, 3]
// A log can be cut only if its leader may go on alone.
const shape = { partitions: partitions.map(() => [leaderId, followerId]), config: { "min.insync.replicas": "1" } }

export const makeRewrites = Effect.fnUntraced(function* (cluster: Cluster, folder: string) {
  yield* cluster.createTopic(topic, shape)
  for (const reader of readers) writeFileSync(handledFile(folder, reader), "")
  let nextId = 0
  let inLog: Array<string> = []

  // A new producer each time, since a cut log or a new topic has forgotten the sequence numbers of an old one.
  const write = Effect.fnUntraced(function* (count: number) {
    const records = partitions.flatMap((partition) =>
      Array.from({ length: count }, () => ({ topic, partition, value: `${nextId++}` }))
    )
    const brokers = cluster.nodes.filter((node) => node.isServing()).map(({ address }) => address)
    // A broker that asks a frozen controller for producer ids has none for 30 s.
    yield* Effect.flatMap(Producer.make({ deliveryTimeout: "2 minutes" }), (producer) =>
      producer.sendAll(records)
    ).pipe(Effect.scoped, Effect.provide(Kafka.layer({ brokers })))
    inLog.push(...records.map(({ value }) => value))
  })

  const missing = () =>
    readers.flatMap((reader) => {
      const handled = new Set(readFileSync(handledFile(folder, reader), "utf8").split("\n"))
      const ids = inLog.filter((id) => !handled.has(id))
      return ids.length === 0 ? [] : `${reader} has not handled the messages ${ids.join()} of ${topic}`
    })
  const handled = (describe: () => string) =>
    until(
      Effect.sync(() => missing().length === 0),
      () => `${missing().join("; ")}:\n${describe()}`
    )
  const inSync = (count: number) =>
    Effect.forEach(partitions, (partition) =>
      cluster.awaitPartition(topic, partition, ({ isr }) => isr.length === count)
    )

  return {
    caughtUp: (describe: () => string) => Effect.andThen(write(1), handled(describe)),
    cut: Effect.gen(function* () {
      const [leader, follower] = [cluster.nodes[leaderId - 1]!, cluster.nodes[followerId - 1]!]
      const copied = [...inLog]
      yield* follower.freeze
      yield* inSync(1)
      yield* write(5)
      // Members that are in a fault of their own meet the cut later.
      yield* Effect.timeoutOption(handled(String), 2000)
      yield* leader.freeze
      yield* follower.resume
      yield* Effect.forEach(partitions, (partition) => cluster.electUncleanly(topic, partition))
      inLog = copied
      // More than was lost, so that the old offsets are in range again; and before the old leader can take a write.
      yield* write(10)
      yield* leader.resume
      yield* inSync(2)
    }),
    recreate: Effect.gen(function* () {
      const length = inLog.length / partitions.length
      yield* cluster.recreateTopic(topic, shape)
      inLog = []
      yield* write(length + 5)
    })
  }
})

export type Rewrites = Effect.Success<ReturnType<typeof makeRewrites>>
