/** Keeps the last value of each key of a topic in memory, with no group. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import { Kafka } from "@effect-sarama/core/Kafka"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import type * as Topic from "@effect-sarama/core/Topic"
import * as Cause from "effect/Cause"
import * as Deferred from "effect/Deferred"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Option from "effect/Option"
import type * as Scope from "effect/Scope"
import type * as Stream from "effect/Stream"
import { checkFunction } from "./internal/handlers/checks.ts"
import { fetchSettingsOf } from "./internal/partition/fetchSettings.ts"
import { offsetsAt, resolve } from "./internal/reading/range.ts"
import { open } from "./internal/reading/reading.ts"
import { type Change, Rows } from "./internal/reading/rows.ts"

/** A key's new value, or none if a tombstone has removed it. */
export type { Change } from "./internal/reading/rows.ts"

/** A table at one moment. */
export interface Status {
  readonly state: "following" | "disconnected" | "stale" | "failed" | "closed"
  readonly size: number
  /** When it last held all that the topic did, in milliseconds since the epoch: now, if it does. */
  readonly caughtUpAt: number
}

/** A topic in memory. Its calls fail with `E` once following has failed, and with `Unreachable` while it is stale. */
export interface TopicTable<K, V, E = Topic.DecodeError> {
  readonly get: (key: K) => Effect.Effect<Option.Option<V>, E | Topic.EncodeError | KafkaError.KafkaError>
  /** A snapshot. */
  readonly entries: Effect.Effect<ReadonlyArray<readonly [key: K, value: V]>, E | KafkaError.KafkaError>
  /** Changes from the moment that the stream runs; a subscriber 4,096 behind gets only the last of each key. */
  readonly changes: Stream.Stream<Change<K, V>, E | KafkaError.KafkaError>
  readonly status: Effect.Effect<Status>
}

/** Settings of a table. */
export interface Options<E = never, R = never> {
  /** If it succeeds the message is skipped, and its key keeps the value that it had. By default the table fails. */
  readonly onDecodeError?: ((error: Topic.DecodeError, message: Message) => Effect.Effect<any, E, R>) | undefined
  /** How long calls are still answered in an outage; 5 minutes by default, and may be infinite. */
  readonly maxStaleness?: Duration.Input | undefined
  /** What may be fetched and not yet applied; 64 MiB by default. */
  readonly maxBufferBytes?: number | undefined
}

/** Returns once it has read up to the end that it found, transactions that were open then included, and follows on. */
export const make = <K, V, E, R, E2 = Topic.DecodeError, R2 = never>(
  topic: Topic.Topic<K, V, E, R>,
  options: Options<E2, R2> = {}
): Effect.Effect<TopicTable<K, V, E | E2>, E | E2 | KafkaError.KafkaError, R | R2 | Kafka | Scope.Scope> =>
  Effect.gen(function* () {
    type Failure = E | E2 | KafkaError.KafkaError
    const { maxStaleMs, rows, settings } = yield* Check.run(() => {
      if (topic?.codecs === undefined) throw Check.expected("topic", "one from Topic.make", topic)
      Check.options("TopicTable options", options, ["onDecodeError", "maxStaleness", "maxBufferBytes"])
      return {
        rows: new Rows<K, V, E, R | R2>(
          topic,
          checkFunction<[Topic.DecodeError, Message], unknown, unknown, R2>(
            "onDecodeError",
            options.onDecodeError ?? Effect.fail
          )
        ),
        maxStaleMs: Check.millis("maxStaleness", options.maxStaleness ?? "5 minutes", 0, Infinity),
        settings: fetchSettingsOf(options)
      }
    })
    const context = yield* Effect.context<R | R2>()
    const { admin, reading } = yield* open(yield* Kafka, settings)
    const partitions = yield* resolve(admin, { topics: [topic.name] })
    const starts = yield* offsetsAt(admin, partitions, "from", "earliest", "read_uncommitted")
    const ends = yield* offsetsAt(admin, partitions, "to", "latest", "read_uncommitted")
    const startedAt = yield* Effect.clockWith((clock) => clock.currentTimeMillis)
    const loading = new Set(partitions.keys().filter((index) => starts[index]! < ends[index]!))
    const loaded = Deferred.makeUnsafe<void, Failure>()
    let ended: { readonly state: "failed" | "closed"; readonly cause: Cause.Cause<Failure> } | undefined

    partitions.forEach((of, index) => reading.add(of, { offset: starts[index]! }, Infinity))
    yield* reading.follow([topic.name])
    yield* reading.pull.pipe(
      Effect.flatMap(({ messages, of: { partition }, place }) =>
        Effect.map(rows.apply(messages), () => {
          if (place.offset >= ends[partition]! && loading.delete(partition) && loading.size === 0) {
            Deferred.doneUnsafe(loaded, Effect.void)
          }
        })
      ),
      (step) => Effect.forever(step, { disableYield: true }),
      Effect.onError((cause) =>
        Effect.suspend(() => {
          const isClosed = Cause.hasInterruptsOnly(cause)
          const closed = Check.invalidState("The table is closed. Use it only inside the Scope that made it.")
          ended = isClosed
            ? { state: "closed", cause: Cause.fail(closed) }
            : { state: "failed", cause: cause as Cause.Cause<Failure> }
          reading.close()
          rows.changes.end(isClosed ? undefined : cause)
          const isHeard = Deferred.doneUnsafe(loaded, Effect.failCause(ended.cause)) || isClosed
          return isHeard ? Effect.void : Effect.logError(`The table of ${topic.name} has failed.`, cause)
        })
      ),
      Effect.forkScoped({ startImmediately: true })
    )
    if (loading.size === 0) yield* Deferred.succeed(loaded, undefined)
    yield* Deferred.await(loaded)

    const whileFresh = <A, E3>(answer: () => Effect.Effect<A, E3>): Effect.Effect<A, E3 | Failure> =>
      Effect.suspend((): Effect.Effect<A, E3 | Failure> => {
        if (ended !== undefined) return Effect.failCause(ended.cause)
        const { outage } = reading
        if (outage === undefined || outage.forMs < maxStaleMs) return answer()
        const message = `The table of ${topic.name} has had no contact for ${outage.forMs} ms, which is past maxStaleness. ${outage.error.message}`
        return Effect.fail(KafkaError.make({ _tag: "Unreachable", message }, outage.error))
      })

    return {
      get: (key) => whileFresh(() => Effect.provideContext(rows.get(key), context)),
      entries: whileFresh(() => Effect.succeed(rows.entries)),
      changes: rows.changes.stream as TopicTable<K, V, E | E2>["changes"],
      status: Effect.sync((): Status => {
        const { caughtUpAt = startedAt, outage } = reading
        const state = outage === undefined ? "following" : outage.forMs < maxStaleMs ? "disconnected" : "stale"
        return { state: ended?.state ?? state, size: rows.size, caughtUpAt }
      })
    }
  })
