import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import * as Sink from "effect/Sink"
import * as Check from "./internal/shared/check.ts"
import { defaultTransactionTimeout, SendOffsets, type SendsOffsets } from "./internal/shared/sendOffsets.ts"
import * as InFlight from "./internal/inFlight.ts"
import * as Records from "./internal/records.ts"
import * as SendSpans from "./internal/sendSpans.ts"
import * as Transactions from "./internal/transactions.ts"
import { Kafka } from "./Kafka.ts"
import type * as KafkaError from "./KafkaError.ts"
import type { PartitionOffset } from "./Partition.ts"
import type * as Port from "./Port.ts"

/** A record to send, and the bytes or text in it. */
export type { Data, ProducerRecord } from "./internal/records.ts"

/** Writes records in the order of the calls, once each, to all in-sync replicas. */
export interface Service {
  /** Gives the record's place once it is acknowledged. */
  readonly send: (record: Records.ProducerRecord) => Port.Io<PartitionOffset>
  /**
   * Validates every record before it sends any, and gives their places in the same order. If the broker refuses some, it
   * writes the others, and fails with an `InvalidRecord` whose `refused` lists them.
   */
  readonly sendAll: (records: Iterable<Records.ProducerRecord>) => Port.Io<ReadonlyArray<PartitionOffset>>
  /** Sends a stream, one `sendAll` for each of its arrays. */
  readonly sink: Sink.Sink<void, Records.ProducerRecord, never, KafkaError.KafkaError>
  /**
   * Commits what `body` writes if it succeeds, and otherwise aborts; it needs a `transactionalId`. Callers take turns,
   * and a nested call joins the transaction around it. After `TimedOut` or `Unreachable` the commit may have happened.
   */
  readonly transaction: <A, E, R>(body: Effect.Effect<A, E, R>) => Effect.Effect<A, E | KafkaError.KafkaError, R>
}

/** The producer that `layer` provides. */
export class Producer extends Context.Service<Producer, Service>()(
  "@effect-sarama/core/Producer (provide it with Producer.layer)"
) {}

/** How keys map to partitions: as Java's client, as Sarama, or as librdkafka by default. */
export type Partitioner = Port.Partitioner

/** How record batches are compressed. */
export type Compression = Port.ProducerOptions["compression"]

/** Settings of a producer. */
export interface Options {
  /** How long a record is retried; 30 seconds by default, or `transactionTimeout` if that is less. */
  readonly deliveryTimeout?: Duration.Input | undefined
  /** How long a record waits for others to share a request; 1 ms by default. */
  readonly linger?: Duration.Input | undefined
  /** `"none"` by default. */
  readonly compression?: Compression | undefined
  /** `"murmur2"` by default. */
  readonly partitioner?: Partitioner | undefined
  /** The most that a record's key, value and headers may take; 1 MiB by default, as in Java and Sarama. */
  readonly maxRecordBytes?: number | undefined
  /** Makes the producer transactional, and fences any other with this id. */
  readonly transactionalId?: string | undefined
  /** How long the broker lets a transaction stay open; 1 minute by default. */
  readonly transactionTimeout?: Duration.Input | undefined
  /** Makes each send a span, and names it in the records' `traceparent` header; false by default. */
  readonly tracing?: boolean | undefined
}

const resolveTransaction = (options: Options): Port.ProducerOptions["transaction"] => {
  if (options.transactionalId === undefined) {
    if (options.transactionTimeout === undefined) return undefined
    throw Check.invalid("transactionTimeout", "needs a transactionalId")
  }
  return {
    id: Check.id("transactionalId", options.transactionalId),
    timeoutMs: Check.millis("transactionTimeout", options.transactionTimeout ?? defaultTransactionTimeout, 1000)
  }
}

const resolve = (options: Options): Port.ProducerOptions => {
  Check.options("producer options", options, [
    "deliveryTimeout",
    "linger",
    "compression",
    "partitioner",
    "maxRecordBytes",
    "transactionalId",
    "transactionTimeout",
    "tracing"
  ])
  Check.flag("tracing", options.tracing ?? false)
  const transaction = resolveTransaction(options)
  const longest = transaction?.timeoutMs ?? Check.maxInt32
  const deliveryTimeoutMs = Check.millis("deliveryTimeout", options.deliveryTimeout ?? Math.min(30_000, longest), 10)
  if (deliveryTimeoutMs > longest) throw Check.invalid("deliveryTimeout", "must not exceed transactionTimeout")
  const lingerMs = Check.millis("linger", options.linger ?? 1, 0, 900_000)
  if (lingerMs >= deliveryTimeoutMs) throw Check.invalid("linger", "must be shorter than deliveryTimeout")
  return {
    deliveryTimeoutMs,
    lingerMs,
    compression: Check.oneOf("compression", options.compression ?? "none", ["none", "gzip", "snappy", "lz4", "zstd"]),
    partitioner: Check.oneOf("partitioner", options.partitioner ?? "murmur2", ["murmur2", "fnv1a", "crc32"]),
    maxRecordBytes: Check.integer("maxRecordBytes", options.maxRecordBytes ?? 2 ** 20, 1, 900_000_000),
    transaction
  }
}

/** Connects a producer; closing its Scope waits for the sends in flight. */
export const make = (options: Options = {}): Effect.Effect<Service, KafkaError.KafkaError, Kafka | Scope.Scope> =>
  Effect.gen(function* () {
    const settings = yield* Check.run(() => resolve(options))
    const port = yield* Kafka.use((kafka) => kafka.producer(settings))
    const send = options.tracing ? SendSpans.traced((records) => port.send(records)) : port.send
    const validate = Records.validator(settings.maxRecordBytes)
    const transactions = settings.transaction && Transactions.make(port, settings.transaction.timeoutMs)
    const calls = InFlight.make()
    let closed: KafkaError.KafkaError | undefined

    yield* Effect.addFinalizer(() => {
      closed = Check.invalidState("The producer is closed. Use it only inside the Scope or Layer that made it.")
      return calls.idle
    })

    const write = <A>(io: Port.Io<A>): Port.Io<A> => calls.track(() => closed, transactions?.write(io) ?? io)
    const notTransactional = Effect.failSync(() =>
      Check.invalidState("The producer has no transactions. Give it a transactionalId.")
    )

    const sendAll: Service["sendAll"] = (records) =>
      Effect.flatMap(
        Check.run(() => validate(records)),
        (valid) => write(valid.length === 0 ? Effect.succeed([]) : send(valid))
      )

    const service: Service & SendsOffsets = {
      [SendOffsets]: (membership, offsets) =>
        transactions === undefined ? notTransactional : write(port.sendOffsets(membership, offsets)),
      send: (record) => Effect.map(sendAll([record]), (places) => places[0]!),
      sendAll,
      sink: Sink.forEachArray(sendAll),
      transaction: (body) =>
        Effect.suspend(() => (closed ? Effect.fail(closed) : (transactions?.run(body) ?? notTransactional)))
    }
    return service
  })

/** Provides `Producer`. */
export const layer = (options?: Options): Layer.Layer<Producer, KafkaError.KafkaError, Kafka> =>
  Layer.effect(Producer, make(options))
