import type { TopicSpec } from "@effect-sarama/core/Admin"
import { Kafka, type KafkaError, type Partition } from "@effect-sarama/core"
import type * as Connection from "@effect-sarama/core/Connection"
import type { Demand } from "@effect-sarama/core/internal/shared/demand"
import type * as Port from "@effect-sarama/core/Port"
import { DirectFetch } from "@effect-sarama/fetch"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import * as Schedule from "effect/Schedule"
import { randomUUID } from "node:crypto"

export const readerOptions: Port.ReaderOptions = {
  isolation: "read_committed",
  maxWaitMs: 500,
  minBytes: 1,
  partitionFetchBytes: 1 << 20,
  maxBufferBytes: 16 << 20
}

export const portOf = (layer: Layer.Layer<Kafka.Kafka, KafkaError.KafkaError>) =>
  Effect.map(Layer.build(layer), (context) => Context.get(context, Kafka.Kafka))

export const openReader = (connection: Connection.Options, options: Partial<Port.ReaderOptions> = {}) =>
  Effect.flatMap(portOf(DirectFetch.layer(connection)), (port) => port.reader({ ...readerOptions, ...options }))

export const until = (holds: () => boolean) =>
  Effect.repeat(Effect.sync(holds), { until: (held) => held, schedule: Schedule.spaced(2) })

/** Starts a read that keeps what it is given. */
export const follow = (
  reader: Port.Reader,
  of: Partition.TopicPartition,
  from: number | Port.Place = 0,
  demand?: Demand
) =>
  Effect.gen(function* () {
    const batches: Array<Port.Batch> = []
    const fiber = yield* Effect.forkScoped(
      reader.read(of, typeof from === "number" ? { offset: from } : from, {
        deliver: (batch) => batches.push(batch),
        demand
      })
    )
    const messages = Effect.suspend(() => Effect.forEach(batches, (batch) => batch.messages)).pipe(
      Effect.map((lists) => lists.flat())
    )
    const when = (holds: (last: Port.Batch) => boolean) =>
      Effect.raceFirst(
        Fiber.join(fiber),
        until(() => batches.length > 0 && holds(batches.at(-1)!))
      )
    return {
      batches,
      messages,
      offsets: Effect.map(messages, (all) => all.map(({ offset }) => offset)),
      caughtUp: when((last) => last.caughtUp),
      reaches: (offset: number) => when((last) => last.next >= offset),
      failure: Effect.flip(Fiber.join(fiber)),
      stop: Fiber.interrupt(fiber)
    }
  })

/** The messages up to the end of the log. */
export const readAll = (reader: Port.Reader, of: Partition.TopicPartition, from: number | Port.Place = 0) =>
  Effect.scoped(Effect.flatMap(follow(reader, of, from), (read) => Effect.andThen(read.caughtUp, read.messages)))

/** Whole numbers below a bound, the same ones for the same seed. */
export const seeded = (seed: number) => {
  let state = seed
  const below = (bound: number) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0
    return Math.floor((state / 2 ** 32) * bound)
  }
  const bytes = () => Buffer.from(Array.from({ length: below([2, 70, 70, 300, 9000][below(5)]!) }, () => below(256)))
  const names = ["a", "b", "trace-id", "trace-no", "__proto__", "größe", "é", "Ã©", "0"]
  const content = () => ({
    timestamp: 1_700_000_000_000 - below([1, 100, 2 ** 40][below(3)]!),
    key: below(4) === 0 ? null : bytes(),
    value: below(8) === 0 ? null : bytes(),
    headers: Array.from({ length: below(5) }, () => [names[below(names.length)]!, bytes()] as const)
  })
  return { below, content }
}

const producerOptions: Port.ProducerOptions = {
  deliveryTimeoutMs: 60_000,
  lingerMs: 5,
  compression: "none",
  partitioner: "murmur2",
  maxRecordBytes: 8 << 20,
  transaction: undefined
}

/** A new topic on a real cluster, with the default clients to write it. */
export const newTopic = (brokers: ReadonlyArray<string>, spec: Partial<TopicSpec> = {}) =>
  Effect.gen(function* () {
    const port = yield* portOf(Kafka.layer({ brokers }))
    const admin = yield* port.admin
    const topic = `fetch-${randomUUID()}`
    // Timestamps from the past must not count as expired.
    const create = admin.createTopic({
      partitions: 1,
      ...spec,
      name: topic,
      config: { "retention.ms": "-1", ...spec.config }
    })
    yield* create
    const producer = (options: Partial<Port.ProducerOptions> = {}) =>
      Effect.map(port.producer({ ...producerOptions, ...options }), (client) => ({
        ...client,
        write: (...records: ReadonlyArray<string | Partial<Port.OutgoingRecord>>) =>
          client.send(
            records.map((record) => ({
              topic,
              partition: 0,
              timestamp: undefined,
              key: null,
              value: null,
              headers: [],
              ...(typeof record === "string" ? { value: Buffer.from(record) } : record)
            }))
          )
      }))
    return { of: { topic, partition: 0 }, port, admin, create, producer }
  })
