/** One native producer, and the records that it has not reported on yet. */
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import * as KafkaError from "../../../KafkaError.ts"
import type { Header } from "../../../Message.ts"
import type { PartitionOffset } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import * as InFlight from "../../inFlight.ts"
import { nullHeaderValue } from "../../shared/nullHeaderValue.ts"
import type { Done, Failure, ProducerHandle } from "../native/binding.ts"
import * as Client from "../native/client.ts"
import { Code } from "../native/errors.ts"
import * as Pool from "../native/pool.ts"
import * as Properties from "../native/properties.ts"
import { persist, within } from "../native/time.ts"

/** A record on its way to the broker. */
export interface Delivery {
  readonly record: Port.OutgoingRecord
  readonly partition: number | undefined
  /** Called once for each time that `produce` took it, with the code 0 if it was written. */
  report(code: number, partition: number, offset: number): void
}

/** A connected native producer. */
export interface Connection {
  readonly client: Client.Client<ProducerHandle>
  /** Gives 0, or the code with which librdkafka turned the record down. */
  readonly produce: (delivery: Delivery) => number
  readonly explain: (code: number, record: Port.OutgoingRecord) => KafkaError.KafkaError
  /** A native call with a deadline, which covers the wait for its turn. The call itself may run on. */
  readonly call: <A = void>(lane: Pool.Lane, ms: number, start: (done: Done<A>) => void) => Effect.Effect<A, Failure>
  /** A call of a transaction that librdkafka resumes where it timed out, repeated for about `ms`. */
  readonly resumable: (ms: number, start: (timeoutMs: number, done: Done) => void) => Effect.Effect<void, Failure>
}

const flushMs = 2000
// A short wait frees the thread sooner.
const resumableMs = 2000

// Without a timer of its own, sendOffsetsToTransaction waits for a group coordinator that librdkafka has dropped from its
// list of brokers, until any connection opens or closes. The transaction coordinator's is idle meanwhile, so this ends it.
const transactional = { "connections.max.idle.ms": 10_000 }

// OUT_OF_ORDER_SEQUENCE_NUMBER, UNKNOWN_PRODUCER_ID, and the codes of records that were caught up in such a failure.
const lostSequence: ReadonlySet<number> = new Set([45, 59, Code.invalidProducerEpoch, Code.purged, Code.purgedInFlight])

// The binding writes an empty Buffer as a null value.
const toRawHeader = ([name, value]: Header): Record<string, Buffer | string> => ({
  [name]: value.length === 0 && value !== nullHeaderValue ? "" : value
})

/** Connects. Closing gives the records in flight a moment, and then reports them as purged. */
export const open = Effect.fnUntraced(function* (
  driver: Client.Driver,
  options: Port.ProducerOptions
): Effect.fn.Return<Connection, KafkaError.KafkaError, Scope.Scope> {
  // A record's opaque is its index here; a small integer costs the binding least.
  const deliveries: Array<Delivery | undefined> = []
  const free: Array<number> = []
  const unreported = InFlight.make()

  const report = (code: number | null, { opaque, partition, offset }: PartitionOffset & { opaque: number }): void => {
    const delivery = deliveries[opaque]
    if (delivery === undefined) return
    deliveries[opaque] = undefined
    free.push(opaque)
    if (code === null) client.answered()
    delivery.report(code ?? 0, partition, offset)
    unreported.leave()
  }

  const client: Client.Client<ProducerHandle> = yield* Client.open<ProducerHandle>(driver, {
    properties: { ...Properties.producer(options), ...(options.transaction && transactional) },
    create: (all) => new driver.binding.Producer(all, undefined),
    callbacks: { event: { delivery_cb: report } },
    connect: (made) =>
      Effect.map(
        Pool.native((done) => made.connect(done)),
        () => made.setPollInBackground(true)
      ),
    disconnect: (made) =>
      Pool.limited(
        "close",
        Pool.native((done) => made.disconnect(done))
      )
  })

  let isClosing = false
  yield* Effect.addFinalizer(() => {
    isClosing = true
    return within(Effect.interruptible(unreported.idle), flushMs, () => {
      deliveries.forEach((_, opaque) => report(Code.purgedInFlight, { opaque, topic: "", partition: -1, offset: -1 }))
      return Effect.logWarning("A producer closed before all its records were acknowledged.")
    })
  })

  const connection: Connection = {
    client,
    produce: (delivery) => {
      if (isClosing) return Code.destroyed
      const { topic, value, key, timestamp, headers } = delivery.record
      const opaque = free.pop() ?? deliveries.length
      const raw = headers.length === 0 ? undefined : headers.map(toRawHeader)
      const code = client.handle.produce(topic, delivery.partition, value, key, timestamp, opaque, raw)
      deliveries[opaque] = code === 0 ? delivery : undefined
      if (code === 0) unreported.enter()
      else free.push(opaque)
      return code
    },
    explain: (code, { topic, partition }) => {
      const attempt = { action: `send to ${topic}${partition === undefined ? "" : `/${partition}`}`, topic }
      // A transaction in which something has failed takes no more records.
      if (options.transaction) return client.explain(code === Code.state ? Code.purged : code, attempt)
      const error = client.explain(code, attempt)
      const { _tag } = error.reason
      if (!lostSequence.has(code) || _tag === "NotAuthorized" || _tag === "Unsupported") return error
      const message = `Could not ${attempt.action}: the producer lost track of what the broker has written. It may still have taken effect.`
      return KafkaError.make({ _tag: "TimedOut", message }, error.message)
    },
    call: (lane, ms, start) =>
      within(client.call(lane, start), ms, () =>
        Effect.fail<Failure>({ code: Code.timedOut, message: `no answer came within ${ms} ms` })
      ),
    resumable: (ms, start) =>
      persist(
        connection.call("transaction", 2 * resumableMs, (done) => start(resumableMs, done)),
        ms - resumableMs,
        // initTransactions reports its timeout as the last error that it met, marked as retriable.
        (failure) => (failure.code === Code.timedOut || failure.isRetriable === true) && !failure.isTxnRequiresAbort
      )
  }

  if (options.transaction !== undefined) {
    const action = `take over transactionalId ${options.transaction.id}`
    yield* connection
      .resumable(driver.settings.connectTimeoutMs, (ms, done) => client.handle.initTransactions(ms, done))
      .pipe(Effect.mapError((failure) => client.explain(failure, { action })))
  }
  return connection
}, Client.allOrNothing)
