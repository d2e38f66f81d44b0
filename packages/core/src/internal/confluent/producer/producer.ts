import * as Effect from "effect/Effect"
import * as Check from "../../shared/check.ts"
import * as KafkaError from "../../../KafkaError.ts"
import type * as Port from "../../../Port.ts"
import type { Done, Failure, ProducerHandle } from "../native/binding.ts"
import * as Client from "../native/client.ts"
import { toRaw } from "../native/commits.ts"
import { Code } from "../native/errors.ts"
import { memberships } from "../member/member.ts"
import * as Outbox from "./outbox.ts"
import * as Pool from "../native/pool.ts"
import * as Properties from "../native/properties.ts"
import { persist, within } from "../native/time.ts"

// librdkafka resumes these calls where they timed out, so a short wait only frees the thread sooner.
const resumableMs = 2000
const endMs = 5000
const sendOffsetsMs = 10_000
// For records whose senders were interrupted; those with a sender are waited for above the port.
const flushMs = 2000

// A new transaction would fail the same way, so these keep their own reason.
const lasting: ReadonlySet<KafkaError.Tag> = new Set<KafkaError.Tag>([
  "NotOwner",
  "Fenced",
  "NotAuthorized",
  "UnknownTopic",
  "InvalidRecord",
  "InvalidConfig"
])

const timedOut = (failure: Failure): boolean => failure.code === Code.timedOut && !failure.isTxnRequiresAbort

/** Connects a producer. */
export const make = (driver: Client.Driver, options: Port.ProducerOptions): Port.Client<Port.Producer> =>
  Effect.gen(function* () {
    const client = yield* Client.open<ProducerHandle>(driver, {
      properties: Properties.producer(options),
      create: (all) => new driver.binding.Producer(all, undefined),
      callbacks: {
        event: { delivery_cb: (code: number | null, report: Outbox.Report) => outbox.report(code, report) }
      },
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
    const { handle } = client
    const outbox: Outbox.Outbox = Outbox.make(client, options)
    yield* Effect.addFinalizer(() =>
      within(Effect.interruptible(outbox.flushed), flushMs, () =>
        Effect.logWarning("The producer closed before the records of interrupted sends were acknowledged.")
      )
    )

    const explain =
      (action: string) =>
      (failure: Failure): KafkaError.KafkaError => {
        const error = client.explain(failure, { action })
        if (!failure.isTxnRequiresAbort || lasting.has(error.reason._tag)) return error
        return KafkaError.make({ _tag: "TransactionAborted", message: error.message })
      }

    const resumable = (action: string, ms: number, start: (timeoutMs: number, done: Done) => void): Port.Io<void> =>
      persist(
        client.call("transaction", (done) => start(resumableMs, done)),
        ms - resumableMs,
        timedOut
      ).pipe(Effect.asVoid, Effect.mapError(explain(action)))

    if (options.transaction !== undefined) {
      yield* resumable(
        `take over transactionalId ${options.transaction.id}`,
        driver.settings.connectTimeoutMs,
        (ms, done) => handle.initTransactions(ms, done)
      )
    }

    return {
      send: outbox.send,
      begin: client
        .call("transaction", (done) => handle.beginTransaction(done))
        .pipe(Effect.asVoid, Effect.mapError(explain("begin a transaction"))),
      commit: resumable("commit the transaction", endMs, (ms, done) => handle.commitTransaction(ms, done)),
      abort: resumable("abort the transaction", endMs, (ms, done) => handle.abortTransaction(ms, done)),
      sendOffsets: (membership, offsets) =>
        Effect.suspend(() => {
          const member = memberships.get(membership)
          if (member === undefined)
            return Effect.fail(Check.invalid("membership", "must be that of a member on Kafka.layer"))
          let refusal: KafkaError.KafkaError | undefined
          return client
            .call("transaction", (done) => {
              // The call reads the member's generation as it is now, so nothing may come between it and this check.
              refusal = member.refusal()
              if (refusal !== undefined) return done(refusal)
              const consumer = member.consumer()
              consumer.busy.enter()
              handle.sendOffsetsToTransaction(toRaw(offsets), consumer.handle, sendOffsetsMs, (failure) => {
                consumer.busy.leave()
                done(failure)
              })
            })
            .pipe(Effect.mapError((failure) => refusal ?? explain("add offsets to the transaction")(failure)))
        })
    } satisfies Port.Producer
  }).pipe(Client.allOrNothing)
