import { Admin, Kafka, type KafkaError, type Message, type Partition, Producer } from "@effect-sarama/core"
import type * as Port from "@effect-sarama/core/Port"
import { it } from "@effect/vitest"
import { Effect, type Layer, Queue, type Scope } from "effect"
import { randomUUID } from "node:crypto"

export type KafkaLayer = Layer.Layer<Kafka.Kafka, KafkaError.KafkaError>

/** Makes a function that declares a test on a cluster, in real time. */
export const testOn =
  (layer: KafkaLayer) => (name: string, body: () => Effect.Effect<unknown, unknown, Kafka.Kafka | Scope.Scope>) =>
    it.live(name, () => body().pipe(Effect.scoped, Effect.provide(layer)))

export const unique = (prefix: string) => `${prefix}-${randomUUID()}`

export const reasonOf = <A, R>(effect: Effect.Effect<A, KafkaError.KafkaError, R>) =>
  Effect.map(Effect.flip(effect), (error) => error.reason)

export const newTopic = Effect.fnUntraced(function* (partitions = 1, config: Record<string, string> = {}) {
  const name = unique("topic")
  yield* (yield* Admin.make).ensureTopic({ name, partitions, config })
  return name
})

export const numbered = (topic: string, count: number, partition = 0) =>
  Array.from({ length: count }, (_, n) => ({ topic, partition, value: String(n) }))

/** A topic whose partition 0 holds the values "0", "1" and so on. */
export const filledTopic = Effect.fnUntraced(function* (count: number, partitions = 1) {
  const topic = yield* newTopic(partitions)
  yield* (yield* Producer.make()).sendAll(numbered(topic, count))
  return topic
})

export const newReader = (options: Partial<Port.ReaderOptions> = {}) =>
  Kafka.Kafka.use((kafka) =>
    kafka.reader({
      isolation: "read_committed",
      maxWaitMs: 50,
      minBytes: 1,
      partitionFetchBytes: 2 ** 20,
      maxBufferBytes: 2 ** 25,
      ...options
    })
  )

/** Starts a read that lasts as long as the Scope; `until` takes batches up to the first that satisfies it. */
export const follow = Effect.fnUntraced(function* (
  reader: Port.Reader,
  of: Partition.TopicPartition,
  from: number | Port.Place = 0,
  receiver: Omit<Port.Receiver, "deliver"> = {}
) {
  const queue = yield* Queue.unbounded<Port.Batch, KafkaError.KafkaError>()
  const place = typeof from === "number" ? { offset: from } : from
  const fiber = yield* reader
    .read(of, place, { ...receiver, deliver: (batch) => Queue.offerUnsafe(queue, batch) })
    .pipe(
      Effect.tapError((error) => Queue.fail(queue, error)),
      Effect.forkScoped({ startImmediately: true })
    )
  const until = Effect.fnUntraced(function* (done: (batch: Port.Batch) => boolean) {
    const batches: Array<Port.Batch> = []
    const messages: Array<Message.Message> = []
    for (;;) {
      const batch = yield* Queue.take(queue)
      batches.push(batch)
      for (const message of yield* batch.messages) messages.push(message)
      if (done(batch)) return { batches, messages, last: batch }
    }
  })
  return { fiber, until }
})

/** What a partition holds up to its last stable offset. */
export const readAll = (topic: string, partition = 0, options: Partial<Port.ReaderOptions> = {}) =>
  Effect.gen(function* () {
    const { until } = yield* follow(yield* newReader(options), { topic, partition })
    return (yield* until((batch) => batch.caughtUp)).messages
  }).pipe(Effect.scoped)

export const values = (messages: ReadonlyArray<Message.Message>) => messages.map(({ value }) => value?.toString())

const classic = { name: "classic", sessionTimeoutMs: 6000, heartbeatIntervalMs: 300 } as const

export const protocols = {
  eager: { ...classic, assignor: "range" },
  cooperative: { ...classic, assignor: "cooperative-sticky" },
  "KIP-848": { name: "consumer", assignor: "uniform" }
} as const satisfies Record<string, Port.Protocol>

export const newMember = (
  groupId: string,
  topics: Port.MemberOptions["topics"],
  options: Partial<Port.MemberOptions> = {}
) =>
  Kafka.Kafka.use((kafka) =>
    kafka.member({
      groupId,
      topics,
      instanceId: undefined,
      protocol: protocols.eager,
      rebalanceTimeoutMs: 30_000,
      ...options
    })
  )

/** Takes events up to the first with this tag, and releases any other revoke on the way. */
export const nextEvent = Effect.fnUntraced(function* <Tag extends Port.MemberEvent["_tag"]>(
  member: Port.Member,
  tag: Tag
) {
  for (;;) {
    const event = yield* member.next
    if (event._tag === tag) return event as Extract<Port.MemberEvent, { _tag: Tag }>
    if (event._tag === "Revoked") yield* event.release
  }
})

/** A member that has been given its first assignment. */
export const joinedMember = (...args: Parameters<typeof newMember>) =>
  Effect.tap(newMember(...args), (member) => nextEvent(member, "Assigned"))
