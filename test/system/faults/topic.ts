/** The topics of one fault: the one that every group reads, and one for what transactions write. */
import { ConsumerGroup, Handler } from "@effect-sarama/consumer"
import { Kafka, Producer } from "@effect-sarama/core"
import type { Cluster } from "@effect-sarama/tools/broker"
import { Effect, Fiber, Layer } from "effect"
import type { Rewrite, Sent } from "./checks.ts"

/** Broker 1 is the controller, and no fault strikes it. So partition 0 can be cut while partition 1 stays whole. */
export const replicas = [
  [2, 3],
  [1, 3]
]

export const makeTopic = Effect.fnUntraced(function* (cluster: Cluster, name: string, outputs: number) {
  const output = `${name}-output`
  yield* cluster.createTopic(name, { partitions: replicas })
  yield* cluster.createTopic(output, { partitions: Array.from({ length: outputs }, () => [1]) })
  const direct = yield* Layer.build(Kafka.layer({ brokers: cluster.direct[0]! }))

  const committed = Array.from({ length: outputs }, () => new Map<number, number>())
  const reader = yield* Effect.provide(ConsumerGroup.make({ groupId: output }), direct)
  const collect = Handler.eachMessage(({ offset, partition, value }) =>
    Effect.sync(() => committed[partition]!.set(offset, Number(String(value))))
  )
  yield* Effect.forkScoped(Effect.tapCause(reader.consume([output], collect), Effect.logError))

  const sent: Array<Sent & { readonly offset: number; readonly at: number }> = []
  let nextId = 0
  let rewrite: Rewrite | undefined

  // A new producer each time, since a cut log or a new topic has forgotten the sequence numbers of an old one.
  const sender = Effect.map(Effect.provide(Producer.make({ deliveryTimeout: "2 minutes" }), direct), (producer) =>
    Effect.fnUntraced(function* (count: number, bytes = 0) {
      const messages = replicas.flatMap((_, partition) =>
        Array.from({ length: count }, () => ({ partition, key: `key-${nextId % 3}`, id: nextId++ }))
      )
      const places = yield* producer.sendAll(
        messages.map(({ id, key, partition }) => ({ topic: name, partition, key, value: `${id}`.padEnd(bytes) }))
      )
      const at = performance.now()
      sent.push(...messages.map((message, index) => ({ ...message, offset: places[index]!.offset, at })))
    }, Effect.uninterruptible)
  )

  return {
    name,
    output,
    direct,
    sent,
    rewrite: () => rewrite,
    /** Makes another topic, on the broker that no fault strikes. */
    createBeside: (other: string) => cluster.createTopic(other, { partitions: [[1]] }),
    /** Declares that these partitions have a new log, from the next message on. */
    replaced: (partitions: ReadonlyArray<number>, dropsCommits: boolean) =>
      Effect.sync(() => (rewrite = { partitions, dropsCommits, firstId: nextId })),
    /** The ids that transactions have committed to one partition of the output. */
    outputIds: (partition: number) => [...committed[partition]!.values()],
    /** Writes so many messages to each partition. */
    write: (count: number, bytes?: number) => Effect.scoped(Effect.flatMap(sender, (send) => send(count, bytes))),
    /** Runs an effect while messages keep coming. */
    whileWriting: <A, E, R>(effect: Effect.Effect<A, E, R>) =>
      Effect.gen(function* () {
        const send = yield* sender
        const writing = yield* Effect.forkChild(Effect.forever(Effect.delay(send(2), 400)))
        yield* Effect.ensuring(Effect.raceFirst(effect, Fiber.join(writing)), Fiber.interrupt(writing))
      }).pipe(Effect.scoped)
  }
})

export type Topic = Effect.Success<ReturnType<typeof makeTopic>>
