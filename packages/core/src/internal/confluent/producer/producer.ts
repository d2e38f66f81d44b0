/** The port's Producer: sends, and the calls of a transaction. */
import * as Effect from "effect/Effect"
import * as KafkaError from "../../../KafkaError.ts"
import type * as Port from "../../../Port.ts"
import * as Check from "../../shared/check.ts"
import { memberships } from "../member/member.ts"
import type { Done, Failure, ProducerHandle } from "../native/binding.ts"
import * as Client from "../native/client.ts"
import { toRaw } from "../native/commits.ts"
import * as Outbox from "./outbox.ts"

const stepMs = 5000
const sendOffsetsMs = 10_000
// librdkafka does not always keep to that timeout, and may need an idle connection to close first.
const sendOffsetsDeadlineMs = 15_000

// The coordinator knows this producer's epoch, so it is not fenced, but has no open transaction to abort.
const invalidTxnState = 48

// A new transaction would fail the same way, so these keep their own reason.
const lasting: ReadonlySet<KafkaError.Tag> = new Set<KafkaError.Tag>([
  "NotOwner",
  "Fenced",
  "NotAuthorized",
  "UnknownTopic",
  "InvalidRecord",
  "InvalidConfig"
])

/** Connects a producer. */
export const make = (driver: Client.Driver, options: Port.ProducerOptions): Port.Client<Port.Producer> =>
  Effect.gen(function* () {
    const { connection, replace, send } = yield* Outbox.make(driver, options)
    let isOpen = false
    let mustReplace = false
    let failedCommit: Failure | undefined

    const explain =
      (action: string) =>
      (failure: Failure): KafkaError.KafkaError => {
        const error = connection().client.explain(failure, { action })
        if (!failure.isTxnRequiresAbort || lasting.has(error.reason._tag)) return error
        return KafkaError.make({ _tag: "TransactionAborted", message: error.message })
      }

    // A call may succeed after its deadline, and librdkafka would refuse to do the same again.
    const step = (opens: boolean, start: (handle: ProducerHandle, timeoutMs: number, done: Done) => void) =>
      Effect.suspend(() =>
        connection().resumable(stepMs, (ms, done) => {
          if (isOpen === opens) return done(null)
          start(connection().client.handle, ms, (failure) => {
            if (!failure) isOpen = opens
            done(failure)
          })
        })
      )

    const replaceIfNeeded = Effect.suspend(() =>
      mustReplace ? Effect.map(replace, () => void (mustReplace = false)) : Effect.void
    )

    /** Gives false if there was nothing to abort, an answer after which librdkafka cannot go on. */
    const abort = step(false, (handle, ms, done) => handle.abortTransaction(ms, done)).pipe(
      Effect.as(true),
      Effect.catch((failure) => {
        if (failure.code !== invalidTxnState) return Effect.fail(failure)
        isOpen = false
        mustReplace = true
        return Effect.as(Effect.ignore(replaceIfNeeded), false)
      })
    )

    // librdkafka asks for an abort after any answer that it does not know, though the commit may have happened.
    const commit: Port.Io<void> = Effect.suspend(() => {
      const failure = failedCommit
      const toError = explain("commit the transaction")
      if (failure === undefined) {
        return Effect.catch(
          step(false, (handle, ms, done) => handle.commitTransaction(ms, done)),
          (cause) => (cause.isTxnRequiresAbort ? ((failedCommit = cause), commit) : Effect.fail(toError(cause)))
        )
      }
      return Effect.matchEffect(abort, {
        onSuccess: (wasOpen) => (wasOpen ? Effect.fail(toError(failure)) : Effect.void),
        onFailure: (cause) => Effect.fail(toError({ code: cause.code, message: cause.message }))
      })
    })

    return {
      send,
      begin: Effect.flatMap(replaceIfNeeded, () => {
        failedCommit = undefined
        const begin = step(true, (handle, _, done) => handle.beginTransaction(done))
        return Effect.mapError(begin, explain("begin a transaction"))
      }),
      commit,
      abort: Effect.mapError(Effect.asVoid(abort), explain("abort the transaction")),
      sendOffsets: (membership, offsets) =>
        Effect.suspend(() => {
          const member = memberships.get(membership)
          if (member === undefined)
            return Effect.fail(Check.invalid("membership", "must be that of a member on Kafka.layer"))
          const { call, client } = connection()
          let refusal: KafkaError.KafkaError | undefined
          return call("transaction", sendOffsetsDeadlineMs, (done) => {
            // The call reads the member's generation as it is now, so nothing may come between it and this check.
            refusal = member.refusal()
            if (refusal !== undefined) return done(refusal)
            const consumer = member.consumer()
            consumer.busy.enter()
            client.handle.sendOffsetsToTransaction(toRaw(offsets), consumer.handle, sendOffsetsMs, (failure) => {
              consumer.busy.leave()
              done(failure)
            })
          }).pipe(Effect.mapError((failure) => refusal ?? explain("add offsets to the transaction")(failure)))
        })
    } satisfies Port.Producer
  }).pipe(Client.allOrNothing)
