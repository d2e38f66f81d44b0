import { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type * as Port from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Queue from "effect/Queue"
import * as Schedule from "effect/Schedule"
import * as Scope from "effect/Scope"

export const classic = (assignor: "cooperative-sticky" | "range" | "roundrobin", sessionTimeoutMs = 10_000) =>
  ({ name: "classic", assignor, sessionTimeoutMs, heartbeatIntervalMs: 250 }) satisfies Port.Protocol

export const kip848 = { name: "consumer", assignor: "uniform" } satisfies Port.Protocol

export const protocols = [classic("range"), classic("roundrobin"), classic("cooperative-sticky"), kip848]

/** Lets everything happen that needs no time. */
export const settle = Effect.repeat(Effect.yieldNow, { times: 40 })

export const until = (condition: () => boolean) =>
  Effect.repeat(Effect.sync(condition), { until: (holds) => holds, schedule: Schedule.spaced(10) })

export const reasonOf = <A, R>(effect: Effect.Effect<A, KafkaError, R>) =>
  Effect.map(Effect.flip(effect), (error) => error.reason._tag)

/** A bare member that writes its events down, and releases at once unless `holding` is set. */
export const join = Effect.fnUntraced(function* (options: Partial<Port.MemberOptions> = {}) {
  const scope = yield* Scope.fork(yield* Effect.scope)
  const port = yield* Kafka.use((kafka) =>
    kafka.member({
      groupId: "billing",
      instanceId: undefined,
      topics: ["orders"],
      protocol: classic("cooperative-sticky"),
      rebalanceTimeoutMs: 60_000,
      ...options
    })
  ).pipe(Scope.provide(scope))
  const events: Array<string> = []
  const member = {
    port,
    held: new Set<string>(),
    holding: false,
    release: Effect.void,
    error: undefined as KafkaError | undefined,
    /** The events since the last look. */
    news: () => events.splice(0),
    close: Scope.close(scope, Exit.void)
  }
  const handle = (event: Port.MemberEvent) => {
    const labels = "partitions" in event ? event.partitions.map((of) => `${of.topic}/${of.partition}`) : []
    events.push([event._tag, ...labels].join(" ").replaceAll("orders/", ""))
    if (event._tag === "Lost") member.held.clear()
    if (event._tag === "Assigned") {
      for (const label of labels) member.held.add(label)
      port.progress?.settled(true)
    }
    if (event._tag !== "Revoked") return Effect.void
    member.release = Effect.suspend(() => {
      member.release = Effect.void
      for (const label of labels) member.held.delete(label)
      return event.release
    })
    return member.holding ? Effect.void : member.release
  }
  yield* port.next.pipe(
    Effect.flatMap(handle),
    Effect.forever,
    Effect.catch((error) => Effect.sync(() => (member.error = error))),
    Effect.forkIn(scope)
  )
  yield* settle
  return member
})

export const openReader = (options: Partial<Port.ReaderOptions> = {}) =>
  Kafka.use((kafka) =>
    kafka.reader({
      isolation: "read_committed",
      maxWaitMs: 500,
      minBytes: 1,
      partitionFetchBytes: 1 << 20,
      maxBufferBytes: 1 << 26,
      ...options
    })
  )

/** Reads from an offset until a batch is caught up at or after `until`. */
export const readAll = Effect.fnUntraced(function* (
  topic: string,
  from: number | Port.Place,
  options: Partial<Port.ReaderOptions> = {},
  until = 0
) {
  const reader = yield* openReader(options)
  const queue = yield* Queue.unbounded<Port.Batch>()
  const collect = Effect.gen(function* () {
    const batches = [yield* Queue.take(queue)]
    while (!batches.at(-1)!.caughtUp || batches.at(-1)!.next < until) batches.push(yield* Queue.take(queue))
    const messages = (yield* Effect.forEach(batches, (batch) => batch.messages)).flat()
    return { batches, messages, offsets: messages.map((message) => message.offset), next: batches.at(-1)!.next }
  })
  const reading = reader.read({ topic, partition: 0 }, typeof from === "number" ? { offset: from } : from, {
    deliver: (batch) => Queue.offerUnsafe(queue, batch)
  })
  return yield* Effect.raceFirst(reading, collect)
}, Effect.scoped)

export const openProducer = (options: Partial<Port.ProducerOptions> = {}) =>
  Kafka.use((kafka) =>
    kafka.producer({
      deliveryTimeoutMs: 20_000,
      lingerMs: 0,
      compression: "none",
      partitioner: "murmur2",
      maxRecordBytes: 1_000_000,
      transaction: undefined,
      ...options
    })
  )

export const openAdmin = Kafka.use((kafka) => kafka.admin)

export const record = (topic: string, value: string, more: Partial<Port.OutgoingRecord> = {}): Port.OutgoingRecord => ({
  topic,
  partition: undefined,
  timestamp: undefined,
  key: null,
  value: Buffer.from(value),
  headers: [],
  ...more
})

export const at = (offset: number, topic = "orders"): Port.Commit => ({ topic, partition: 0, offset, metadata: "" })

export const numbered = (count: number) =>
  Array.from({ length: count }, (_, index) => ({ key: `key-${index}`, value: String(index) }))
