/** `Handler.transactional`, whose claims take turns on one producer. */
import { Kafka } from "@effect-sarama/core/Kafka"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { Io } from "@effect-sarama/core/Port"
import * as Producer from "@effect-sarama/core/Producer"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { beforeRetry, persist } from "../retry.ts"
import type { Batching } from "./batching.ts"
import type { Call } from "./calls.ts"
import type { Definition } from "./definition.ts"
import { forEachBatch } from "./inOrder.ts"
import type { Messages, OpenSession, Source } from "./source.ts"
import { makeTransactor, overrunOf } from "./transactor.ts"

type Failure = KafkaError.KafkaError

const isTransient = (error: unknown): boolean => KafkaError.isKafkaError(error) && error.isRetryable

export const transactional = Effect.fnUntraced(function* <E, R, R2>(
  f: (messages: Messages, producer: Producer.Service) => Effect.Effect<unknown, E, R>,
  before: Call<Messages, E, R2> | undefined,
  batching: Batching,
  options: Producer.Options
): Effect.fn.Return<
  Definition<E, Exclude<Exclude<R, Scope.Scope>, Producer.Producer> | R2>,
  Failure,
  Kafka | Scope.Scope
> {
  const transact = yield* makeTransactor(options)
  const admin = yield* Kafka.use((kafka) => kafka.admin)

  // A commit that timed out may have happened, and only the broker knows. An empty transaction ends the open one.
  const wasCommitted = (groupId: string, { partition, topic }: Source, offset: number): Io<boolean> =>
    persist(
      `end a transaction for ${Partition.label({ topic, partition })}`,
      transact(() => Effect.void).pipe(
        Effect.andThen(admin.committed(groupId, [{ topic, partition }])),
        Effect.map(([commit]) => commit?.offset === offset)
      )
    )

  const consumeClaim = Effect.fnUntraced(function* (open: OpenSession, source: Source) {
    const { session } = open
    const watch = source.watchCalls()
    let failures = 0
    let overruns = 0

    /** False if the batch must be read again. */
    const apply = Effect.fnUntraced(function* (messages: Messages) {
      const next = messages.at(-1)!.offset + 1
      let sent: number | undefined
      const body = Effect.fnUntraced(function* (producer: Producer.Service) {
        // The pause came while the batch waited for its turn.
        if (source.isPaused) return false
        const call = Effect.scoped(Effect.suspend(() => f(messages, producer)))
        yield* watch(messages[0].offset, Effect.provideService(call, Producer.Producer, producer))
        const place = source.placeAt(next)
        sent = place.offset
        yield* open.sendOffsets(producer, source, place)
        return true
      })
      const recover = Effect.fnUntraced(function* (error: Failure) {
        const fenced = overrunOf(error)
        // Once may be a pause of the process; twice is a batch that will never fit in the time.
        if (fenced !== undefined && ++overruns > 1) return yield* fenced
        source.retrying(error)
        yield* beforeRetry(`commit a transaction for ${Partition.label(source)}`, ++failures, error)
        return sent !== undefined && (yield* wasCommitted(session.groupId, source, sent))
      })
      // A reset is committed outside any transaction. That comes first, or it could overwrite this one's offset.
      const isCommitted = yield* Effect.andThen(session.commit, transact(body)).pipe(
        Effect.catchIf(isTransient, (error) => recover(error as Failure))
      )
      if (!isCommitted) return false
      failures = overruns = 0
      source.finish(next)
    })

    while (!(yield* forEachBatch(source, batching, before, apply)));
  })

  return { isTransactional: true, consumeClaim }
})
