/** The table of `SqlOffsets`, and all the SQL on it. Its columns are a stored format. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { PartitionOffset, TopicPartition } from "@effect-sarama/core/Partition"
import type { Place } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { SqlClient } from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"

export type TableError = SqlError | KafkaError.KafkaError

export interface OffsetTable {
  readonly name: string
  /** Creates the table or adds the columns that it lacks, and otherwise only reads. */
  readonly migrate: Effect.Effect<void, TableError>
  /** Fails unless the table is there, with its columns. */
  readonly probe: Effect.Effect<void, TableError>
  readonly read: (groupId: string, of: TopicPartition) => Effect.Effect<Place | undefined, TableError>
  /** By `Partition.label`. */
  readonly readAll: (groupId: string) => Effect.Effect<ReadonlyMap<string, number>, TableError>
  /**
   * Moves a row only if it is still at `from`, or still missing; it stays locked until the transaction ends. With
   * `hasPlace`, it also notices a reset to the same offset.
   */
  readonly compareAndSet: (
    groupId: string,
    of: TopicPartition,
    from: { readonly offset: number; readonly hasPlace: boolean } | undefined,
    to: Place
  ) => Effect.Effect<boolean, TableError>
  readonly overwrite: (groupId: string, offsets: ReadonlyArray<PartitionOffset>) => Effect.Effect<void, TableError>
  /** A transaction that PostgreSQL ends if its client says nothing for `idleMs`. */
  readonly transaction: <A, E, R>(idleMs: number, body: Effect.Effect<A, E, R>) => Effect.Effect<A, E | SqlError, R>
}

type Integer = number | bigint | string

interface Row {
  readonly topic: string
  readonly partition_id: Integer
  readonly next_offset: Integer
  readonly leader_epoch: Integer | null
  readonly topic_id: string | null
  readonly epoch_offset: Integer | null
}

// Format 2. `epoch_offset` is the `next_offset` that the other two were written with.
const placeColumns = { leader_epoch: "INTEGER", topic_id: "TEXT", epoch_offset: "BIGINT" }

/** A member that knows only format 1 moves `next_offset` alone, which leaves the other columns untrue. */
const placeOf = ({ epoch_offset, leader_epoch, next_offset, topic_id }: Row): Place => {
  const offset = Number(next_offset)
  if (epoch_offset === null || Number(epoch_offset) !== offset) return { offset }
  const previous = leader_epoch === null ? undefined : { offset: offset - 1, leaderEpoch: Number(leader_epoch) }
  return { offset, previous, topicId: topic_id ?? undefined }
}

// PostgreSQL cuts a longer name short, so that two names could mean one table.
const longestName = 63

const nameOf = (table: unknown = "kafka_offsets"): string => {
  const parts = typeof table === "string" ? table.split(".").map((part) => part.trim()) : []
  const isName = (part: string): boolean =>
    /^\P{Cc}+$/u.test(part) && part.isWellFormed() && Buffer.byteLength(part) <= longestName
  if ((parts.length === 1 || parts.length === 2) && parts.every(isName)) return parts.join(".")
  throw Check.expected("table", `"name" or "schema.name", each of 1 to ${longestName} bytes`, table)
}

const unsupported = (driver: string): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "Unsupported",
    message: `SqlOffsets works on PostgreSQL and SQLite, but the SqlClient's driver is ${driver}.`
  })

export const makeOffsetTable = Effect.fnUntraced(function* (
  given: string | undefined
): Effect.fn.Return<OffsetTable, KafkaError.KafkaError, SqlClient> {
  const name = yield* Check.run(() => nameOf(given))
  // The user's client may rename columns.
  const sql = (yield* SqlClient).withoutTransforms()
  const dialect = sql.onDialectOrElse({ pg: () => "pg", sqlite: () => "sqlite", orElse: () => undefined })
  if (dialect === undefined) return yield* unsupported(sql.driver)
  const table = sql(name)

  // From the catalogue, since a statement that fails would abort a transaction that the caller has open.
  const quoted = sql`${table}`.compile()[0]
  const [tableName, schema = null] = name.split(".").toReversed()
  const columns = Effect.map(
    dialect === "pg"
      ? sql<{ name: string }>`SELECT attname::text AS name FROM pg_attribute WHERE attrelid = to_regclass(${quoted})`
      : sql<{ name: string }>`SELECT name FROM pragma_table_info(${tableName}, ${schema})`,
    (rows) => rows.map((row) => row.name)
  )
  const additionsTo = (present: ReadonlyArray<string>): Array<string> =>
    Object.entries(placeColumns)
      .filter(([column]) => !present.includes(column))
      .map(([column, type]) => `ALTER TABLE ${quoted} ADD COLUMN ${column} ${type}`)
  const create = sql`CREATE TABLE IF NOT EXISTS ${table} (
    group_id TEXT NOT NULL,
    topic TEXT NOT NULL,
    partition_id INTEGER NOT NULL,
    next_offset BIGINT NOT NULL CHECK (next_offset >= 0),
    PRIMARY KEY (group_id, topic, partition_id)
  )`
  const upgrade = Effect.gen(function* () {
    const present = yield* columns
    if (present.length === 0) yield* sql.withTransaction(create)
    const additions = additionsTo(present).map((statement) => sql.unsafe(statement))
    if (additions.length > 0) yield* sql.withTransaction(Effect.all(additions))
  })

  const select = sql`SELECT topic, partition_id, next_offset, leader_epoch, topic_id, epoch_offset FROM ${table}`
  const probe = Effect.gen(function* () {
    const present = yield* columns
    const additions = additionsTo(present)
    if (additions.length === 0) return yield* Effect.asVoid(sql`${select} WHERE group_id IS NULL`)
    const rule =
      present.length === 0
        ? "does not exist. Run SqlOffsets.migrate to create it"
        : `lacks columns. Run ${additions.join("; ")}; or SqlOffsets.migrate, which does that`
    return yield* Check.invalid("table", `${JSON.stringify(name)} ${rule}`)
  })
  /** Prefers what `probe` has to say about the table to the database's own error. */
  const explained = <A>(statement: Effect.Effect<A, SqlError>): Effect.Effect<A, TableError> =>
    Effect.tapError(statement, () => Effect.catchTag(probe, "SqlError", () => Effect.void))

  const rowOf = (groupId: string, { partition, topic }: TopicPartition) =>
    sql`group_id = ${groupId} AND topic = ${topic} AND partition_id = ${partition}`
  const valuesOf = ({ offset, previous, topicId }: Place) => ({
    next_offset: BigInt(offset),
    leader_epoch: previous?.offset === offset - 1 ? previous.leaderEpoch : null,
    topic_id: topicId ?? null,
    epoch_offset: previous === undefined && topicId === undefined ? null : BigInt(offset)
  })
  const insert = (groupId: string, { partition, topic }: TopicPartition, to: Place) =>
    sql`INSERT INTO ${table} ${sql.insert({ group_id: groupId, topic, partition_id: partition, ...valuesOf(to) })}
      ON CONFLICT (group_id, topic, partition_id)`

  return {
    name,
    // When two run at once, one may fail to create the table, and then to add a column. It finds them there next time.
    migrate: Effect.andThen(Effect.retry(upgrade, { times: 2 }), probe),
    probe,
    read: (groupId, of) =>
      Effect.map(explained(sql<Row>`${select} WHERE ${rowOf(groupId, of)}`), ([row]) => row && placeOf(row)),
    readAll: (groupId) =>
      Effect.map(sql<Row>`${select} WHERE group_id = ${groupId}`, (rows) => {
        const labelOf = (row: Row): string => Partition.label({ topic: row.topic, partition: Number(row.partition_id) })
        return new Map(rows.map((row) => [labelOf(row), Number(row.next_offset)]))
      }),
    compareAndSet: (groupId, of, from, to) =>
      explained(
        from === undefined
          ? sql`${insert(groupId, of, to)} DO NOTHING RETURNING partition_id`
          : sql`UPDATE ${table} SET ${sql.update(valuesOf(to))}
              WHERE ${rowOf(groupId, of)} AND next_offset = ${BigInt(from.offset)}
              ${from.hasPlace ? sql`AND epoch_offset = next_offset` : sql``} RETURNING partition_id`
      ).pipe(Effect.map((rows) => rows.length > 0)),
    overwrite: (groupId, offsets) =>
      Effect.forEach(
        // In one order, so that two resets cannot deadlock.
        offsets.toSorted(Partition.compare),
        (to) => sql`${insert(groupId, to, to)} DO UPDATE SET ${sql.update(valuesOf(to))}`,
        { discard: true }
      ).pipe(sql.withTransaction, explained),
    transaction: <A, E, R>(idleMs: number, body: Effect.Effect<A, E, R>) =>
      Effect.uninterruptibleMask((restore) => {
        const limit =
          dialect === "pg" && idleMs !== Infinity
            ? sql`SELECT set_config('idle_in_transaction_session_timeout', ${String(idleMs)}, true)`
            : Effect.void
        let outcome: Exit.Exit<A, E | SqlError> | undefined
        const observed = Effect.onExit(Effect.andThen(limit, body), (exit) => Effect.sync(() => (outcome = exit)))
        // A ROLLBACK on a broken connection is a defect, which would hide the failure or interruption that led to it.
        return Effect.catchCause(restore(sql.withTransaction(observed)), (cause) =>
          outcome !== undefined && Exit.isFailure(outcome) ? outcome : Effect.failCause(cause)
        )
      })
  }
})
