import * as Check from "@effect-sarama/core/internal/shared/check"
import { Kafka } from "@effect-sarama/core/Kafka"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import * as Partition from "@effect-sarama/core/Partition"
import type { Io } from "@effect-sarama/core/Port"
import * as Producer from "@effect-sarama/core/Producer"
import type { NonEmptyReadonlyArray } from "effect/Array"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import type { Claim } from "../Claim.ts"
import type { TransactionalOptions } from "../Handler.ts"
import type { Session } from "../Session.ts"
import { batchingOf } from "./batching.ts"
import { beforeRetry, persist } from "./retry.ts"
import { makeTransactor, overrunOf } from "./transactor.ts"

type Failure = KafkaError.KafkaError

/** Makes the `consumeClaim` of `Handler.transactional`, whose claims take turns on one producer. */
export const makeRelay = <E, R>(
  f: (messages: NonEmptyReadonlyArray<Message>, producer: Producer.Service) => Effect.Effect<unknown, E, R>,
  options: TransactionalOptions
): Effect.Effect<
  (session: Session, claim: Claim) => Effect.Effect<void, E | Failure, Exclude<R, Producer.Producer>>,
  Failure,
  Kafka | Scope.Scope
> =>
  Effect.gen(function* () {
    const { maxSize, maxWait, ...producerOptions } = yield* Check.run(() => {
      Check.id("transactionalId", options?.transactionalId)
      batchingOf(options)
      return options
    })
    const transact = yield* makeTransactor(producerOptions)
    const admin = yield* Kafka.use((kafka) => kafka.admin)

    // A commit that timed out may have happened, and only the broker knows. An empty transaction ends the open one.
    const wasCommitted = (groupId: string, { offset, partition, topic }: Message): Io<boolean> =>
      persist(
        `end a transaction for ${Partition.label({ topic, partition })}`,
        transact(() => Effect.void).pipe(
          Effect.andThen(admin.committed(groupId, [{ topic, partition }])),
          Effect.map(([commit]) => commit !== undefined && commit.offset > offset)
        )
      )

    return Effect.fnUntraced(function* (session: Session, claim: Claim) {
      const watch = yield* claim.watchCalls
      let failures = 0
      let overruns = 0
      let mustReadAgain = true

      const recover = Effect.fnUntraced(function* (error: Failure, last: Message) {
        const fenced = overrunOf(error)
        // Once may be a pause of the process; twice is a batch that will never fit in the time.
        if (fenced !== undefined && ++overruns > 1) return yield* fenced
        yield* beforeRetry(`commit a transaction for ${Partition.label(claim)}`, ++failures, error)
        mustReadAgain = !(yield* wasCommitted(session.groupId, last))
      })

      const relay = Effect.fnUntraced(function* (messages: NonEmptyReadonlyArray<Message>) {
        const last = messages.at(-1)!
        const body = (producer: Producer.Service) =>
          watch(
            messages[0],
            Effect.suspend(() => f(messages, producer))
          ).pipe(
            Effect.provideService(Producer.Producer, producer),
            Effect.andThen(session.addToTransaction(producer, last))
          )
        yield* Effect.catchIf(transact(body), isTransient, (error) => recover(error as Failure, last))
        if (mustReadAgain) return false
        failures = overruns = 0
        yield* session.markMessage(last)
        return true
      })

      while (mustReadAgain) {
        mustReadAgain = false
        yield* Stream.runForEachWhile(claim.batchesOf({ maxSize, maxWait }), relay)
      }
    })
  })

const isTransient = (error: unknown): boolean => KafkaError.isKafkaError(error) && error.isRetryable
