/** The producer of `Handler.transactional`, which is replaced when the broker has fenced it for a timed-out transaction. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import { defaultTransactionTimeout } from "@effect-sarama/core/internal/shared/sendOffsets"
import { Kafka } from "@effect-sarama/core/Kafka"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Producer from "@effect-sarama/core/Producer"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"
import * as ScopedRef from "effect/ScopedRef"
import * as Semaphore from "effect/Semaphore"
import { millis } from "../time.ts"

type Failure = KafkaError.KafkaError

/** Runs one transaction at a time. An interruption waits for the body to stop, but not for the abort. */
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
  const timeout = options.transactionTimeout ?? defaultTransactionTimeout
  const timeoutMs = Check.millis("transactionTimeout", timeout, 0)
  const scope = yield* Effect.scope
  const turn = Semaphore.makeUnsafe(1)
  // When the last transaction began, unless it is known to have committed.
  let begunAt = Infinity
  let isSpent = false

  // The broker answers an overrun, as after a freeze or an outage, just as it does a second producer with this id.
  const explain = Effect.fnUntraced(function* (fenced: Failure) {
    if ((yield* millis) - begunAt < timeoutMs) return yield* fenced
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
    const timed = Effect.flatMap(millis, (now) => ((begunAt = now), body(producer)))
    const result = yield* Effect.catch(producer.transaction(timed), (error) =>
      isFenced(error) ? explain(error) : Effect.fail<E | Failure>(error)
    )
    begunAt = Infinity
    return result
  })

  // A commit or an abort cannot be interrupted, and in an outage it takes longer than a session has to end.
  return (body) => {
    const isOutsideBody = Latch.makeUnsafe(true)
    const watched = (producer: Producer.Service) =>
      Effect.acquireUseRelease(
        isOutsideBody.close,
        () => body(producer),
        () => isOutsideBody.open
      )
    return Effect.acquireUseRelease(
      Effect.forkIn(Effect.interruptible(turn.withPermit(transact(watched))), scope),
      Fiber.join,
      (fiber) => Effect.suspend(() => (fiber.interruptUnsafe(), isOutsideBody.await))
    )
  }
})
