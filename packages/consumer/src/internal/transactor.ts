/** The producer of `Handler.transactional`, which is replaced when the broker has fenced it for a timed-out transaction. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import { Kafka } from "@effect-sarama/core/Kafka"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Producer from "@effect-sarama/core/Producer"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import * as ScopedRef from "effect/ScopedRef"
import * as Semaphore from "effect/Semaphore"

type Failure = KafkaError.KafkaError

/** Runs one transaction at a time. */
export type Transact = <A, E, R>(
  body: (producer: Producer.Service) => Effect.Effect<A, E, R>
) => Effect.Effect<A, E | Failure, R>

const isFenced = (error: unknown): error is Failure => KafkaError.isKafkaError(error) && error.reason._tag === "Fenced"

/** The `Fenced` behind an error that only says that a transaction took too long. */
export const overrunOf = (error: Failure): Failure | undefined => (isFenced(error.cause) ? error.cause : undefined)

export const makeTransactor = Effect.fnUntraced(function* (
  options: Producer.Options
): Effect.fn.Return<Transact, Failure, Kafka | Scope.Scope> {
  const connect = Effect.provideService(Producer.make(options), Kafka, yield* Kafka)
  const current = yield* ScopedRef.fromAcquire(connect)
  const timeout = options.transactionTimeout ?? Producer.defaultTransactionTimeout
  const timeoutMs = Check.millis("transactionTimeout", timeout, 0)
  const turn = Semaphore.makeUnsafe(1)
  // When the last transaction began, unless it is known to have committed.
  let begunAt = Infinity
  let isSpent = false

  // The broker answers an overrun, as after a freeze or an outage, just as it does a second producer with this id.
  const excuse = Effect.fnUntraced(function* (fenced: Failure) {
    if ((yield* Clock.currentTimeMillis) - begunAt < timeoutMs) return yield* fenced
    isSpent = true
    const message = `A transaction outlasted its transactionTimeout of ${timeoutMs} ms, so a new producer takes over.`
    yield* Effect.logWarning(message)
    return yield* KafkaError.make({ _tag: "TransactionAborted", message }, fenced)
  })

  const transact = Effect.fnUntraced(function* <A, E, R>(body: (producer: Producer.Service) => Effect.Effect<A, E, R>) {
    if (isSpent) {
      yield* ScopedRef.set(current, Effect.interruptible(connect))
      isSpent = false
      begunAt = Infinity
    }
    const producer = yield* ScopedRef.get(current)
    const timed = Effect.flatMap(Clock.currentTimeMillis, (now) => ((begunAt = now), body(producer)))
    const result = yield* Effect.catch(producer.transaction(timed), (error) =>
      isFenced(error) ? excuse(error) : Effect.fail<E | Failure>(error)
    )
    begunAt = Infinity
    return result
  })

  return (body) => turn.withPermit(transact(body))
})
