/** Offsets in the user's PostgreSQL or SQLite database, stored in the transaction that holds a batch's work. */
import * as Admin from "@effect-sarama/core/Admin"
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import type { PartitionOffset, Position, TopicPartition } from "@effect-sarama/core/Partition"
import type { NonEmptyReadonlyArray } from "effect/Array"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Schedule from "effect/Schedule"
import type * as Scope from "effect/Scope"
import type { SqlClient } from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import type * as Handler from "./Handler.ts"
import { batchingOf, batchOptionNames } from "./internal/handlers/batching.ts"
import { beforeOf } from "./internal/handlers/calls.ts"
import { checkFunction } from "./internal/handlers/checks.ts"
import { makeOffsetTable } from "./internal/handlers/sql/table.ts"
import { type Build, handlerOf } from "./internal/handlers/definition.ts"
import { type Options as StoredOptions, storedInSql } from "./internal/handlers/sql/claims.ts"

/** Where the offsets are. */
export interface TableOptions {
  /** `"name"` or `"schema.name"`, quoted as written; `"kafka_offsets"` by default. */
  readonly table?: string | undefined
}

/** What `Effect.retry` takes: a Schedule, or its options. */
export type Retry<E> =
  | Schedule.Schedule<unknown, E>
  | {
      readonly schedule?: Schedule.Schedule<unknown, E> | undefined
      readonly times?: number | undefined
      readonly while?: ((error: E) => boolean | Effect.Effect<boolean>) | undefined
      readonly until?: ((error: E) => boolean | Effect.Effect<boolean>) | undefined
    }

/** Settings of `eachBatch`. */
export interface Options<E = never, E2 = never, R2 = never> extends TableOptions, Handler.EachBatchOptions<E2, R2> {
  /** Repeats a failed transaction as a whole, and a failed look-up of an offset; by default nothing is repeated. */
  readonly retry?: Retry<E | SqlError | KafkaError> | undefined
  /** How long PostgreSQL lets a transaction sit between statements, as a frozen owner's does; 30 seconds by default. */
  readonly idleTimeout?: Duration.Input | undefined
}

const retryingOf = <E>(retry: Options<E>["retry"]): StoredOptions<E, never>["retrying"] => {
  if (retry === undefined) return (attempt) => attempt
  if (Schedule.isSchedule(retry)) return (attempt) => Effect.retry(attempt, retry as Schedule.Schedule<unknown>)
  Check.options("retry", retry, ["schedule", "times", "while", "until"])
  return (attempt) => Effect.retry(attempt, retry)
}

const idleMsOf = (idleTimeout: Duration.Input = "30 seconds"): number => {
  const ms = Check.millis("idleTimeout", idleTimeout, 1, Infinity)
  return ms === Infinity ? ms : Check.millis("idleTimeout", ms, 1)
}

const stored = <E, R, S>(
  options: Options<E, E, R>,
  ownNames: ReadonlyArray<string>,
  checkedCall: () => StoredOptions<E, R, S>["f"]
): Handler.Handler<E | SqlError | KafkaError, Exclude<R, Scope.Scope> | SqlClient | Kafka> =>
  handlerOf(
    Effect.gen(function* () {
      const settings = yield* Check.run(() => {
        const names = [...ownNames, "table", "retry", "idleTimeout", ...batchOptionNames, "before"]
        Check.options("SqlOffsets options", options, names)
        return {
          batching: batchingOf(options),
          f: checkedCall(),
          before: beforeOf(options.before),
          retrying: retryingOf<E>(options.retry),
          idleMs: idleMsOf(options.idleTimeout)
        }
      })
      const table = yield* makeOffsetTable(options.table)
      // Before joining, so that a missing table disturbs no group, and outside `retry`, which would hide it.
      yield* Effect.catchTag(table.probe, "SqlError", (error) => (options.retry ? Effect.void : Effect.fail(error)))
      return yield* storedInSql<E, R, S>({ ...settings, table })
    }) as Build<E | SqlError, Exclude<R, Scope.Scope> | SqlClient>
  )

/** Calls `f` for each batch in a transaction that also stores the next offset, so that its SQL takes effect once. */
export const eachBatch = <E, R, E2 = never, R2 = never>(
  f: (messages: NonEmptyReadonlyArray<Message>) => Effect.Effect<any, E, R>,
  options: Options<NoInfer<E>, E2, R2> = {}
): Handler.Handler<E | E2 | SqlError | KafkaError, Exclude<R | R2, Scope.Scope> | SqlClient | Kafka> =>
  stored<E | E2, R | R2, void>(options as Options<E | E2, E2, R2>, [], () => {
    const call = checkFunction("f", f)
    return (messages) => Effect.asVoid(call(messages))
  })

/** What `fold` takes: two functions, and the settings of `eachBatch`. */
export interface FoldOptions<S, E1 = never, R1 = never, E2 = never, R2 = never, E3 = never, R3 = never> extends Options<
  NoInfer<E1 | E2>,
  E3,
  R3
> {
  /** Reads a partition's state, in the transaction of its next batch, while its row is locked. */
  readonly load: (partition: TopicPartition) => Effect.Effect<S, E1, R1>
  /** Writes a batch's effects, and gives the next state, which counts once the transaction has committed. */
  readonly apply: (state: NoInfer<S>, messages: NonEmptyReadonlyArray<Message>) => Effect.Effect<NoInfer<S>, E2, R2>
}

/** `eachBatch` with a state for each partition, kept in memory and loaded again after any rollback, conflict or reset. */
export const fold = <S, E1 = never, R1 = never, E2 = never, R2 = never, E3 = never, R3 = never>(
  options: FoldOptions<S, E1, R1, E2, R2, E3, R3>
): Handler.Handler<E1 | E2 | E3 | SqlError | KafkaError, Exclude<R1 | R2 | R3, Scope.Scope> | SqlClient | Kafka> =>
  stored<E1 | E2 | E3, R1 | R2 | R3, S>(options as Options<E1 | E2 | E3, E3, R3>, ["load", "apply"], () => {
    const load = checkFunction("load", options.load, options)
    const apply = checkFunction("apply", options.apply, options)
    return (messages, kept) => {
      const { partition, topic } = messages[0]
      const state = Option.isSome(kept) ? Effect.succeed(kept.value) : load({ topic, partition })
      return Effect.flatMap(state, (current) => apply(current, messages))
    }
  })

const tableOf = (options: TableOptions): ReturnType<typeof makeOffsetTable> =>
  Effect.flatMap(
    Check.run(() => Check.options("table options", options, ["table"])),
    () => makeOffsetTable(options.table)
  )

/** Creates the table, or adds the columns that it lacks; several processes may run this at once. */
export const migrate = (options: TableOptions = {}): Effect.Effect<void, SqlError | KafkaError, SqlClient> =>
  Effect.flatMap(tableOf(options), (table) => table.migrate)

/** Moves a group's stored offsets in a topic or in some partitions, and gives them; running members follow. */
export const reset = (
  groupId: string,
  target: string | ReadonlyArray<TopicPartition>,
  position: Position,
  options: TableOptions = {}
): Effect.Effect<ReadonlyArray<PartitionOffset>, SqlError | KafkaError, SqlClient | Kafka> =>
  Effect.gen(function* () {
    yield* Check.run(() => Check.id("groupId", groupId))
    const table = yield* tableOf(options)
    const offsets = yield* Effect.scoped(Effect.flatMap(Admin.make, (admin) => admin.offsetsAt(target, position)))
    yield* table.overwrite(groupId, offsets)
    return offsets
  })
