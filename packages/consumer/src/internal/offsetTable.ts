/** The table of `SqlOffsets`, and all the SQL on it. Its columns are a stored format. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { PartitionOffset, TopicPartition } from "@effect-sarama/core/Partition"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import { SqlClient } from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"

export type TableError = SqlError | KafkaError.KafkaError

export interface OffsetTable {
  readonly name: string
  readonly create: Effect.Effect<void, SqlError>
  /** Fails unless the table is there, with its columns. */
  readonly probe: Effect.Effect<void, TableError>
  readonly read: (groupId: string, of: TopicPartition) => Effect.Effect<number | undefined, TableError>
  /** By `Partition.label`. */
  readonly readAll: (groupId: string) => Effect.Effect<ReadonlyMap<string, number>, TableError>
  /** Moves a row only if it is still at `from`, or still missing; it stays locked until the transaction ends. */
  readonly compareAndSet: (
    groupId: string,
    from: number | undefined,
    to: PartitionOffset
  ) => Effect.Effect<boolean, TableError>
  readonly overwrite: (groupId: string, offsets: ReadonlyArray<PartitionOffset>) => Effect.Effect<void, TableError>
  /** A transaction that PostgreSQL ends if its client says nothing for `idleMs`. */
  readonly transaction: <A, E, R>(idleMs: number, body: Effect.Effect<A, E, R>) => Effect.Effect<A, E | SqlError, R>
}

interface Row {
  readonly topic: string
  readonly partition_id: number | bigint
  readonly next_offset: number | bigint | string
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

const isMissingTable = ({ reason: { cause } }: SqlError): boolean =>
  (Predicate.hasProperty(cause, "code") && cause.code === "42P01") ||
  (cause instanceof Error && cause.message.startsWith("no such table"))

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

  const explained = <A>(statement: Effect.Effect<A, SqlError>): Effect.Effect<A, TableError> =>
    Effect.mapError(statement, (error) =>
      isMissingTable(error)
        ? Check.invalid("table", `${JSON.stringify(name)} does not exist. Run SqlOffsets.migrate to create it`)
        : error
    )
  const rowOf = (groupId: string, { partition, topic }: TopicPartition) =>
    sql`group_id = ${groupId} AND topic = ${topic} AND partition_id = ${partition}`
  const insert = (groupId: string, { offset, partition, topic }: PartitionOffset) =>
    sql`INSERT INTO ${table} (group_id, topic, partition_id, next_offset)
      VALUES (${groupId}, ${topic}, ${partition}, ${BigInt(offset)}) ON CONFLICT (group_id, topic, partition_id)`
  const select = sql`SELECT topic, partition_id, next_offset FROM ${table}`

  return {
    name,
    create: sql`CREATE TABLE IF NOT EXISTS ${table} (
      group_id TEXT NOT NULL,
      topic TEXT NOT NULL,
      partition_id INTEGER NOT NULL,
      next_offset BIGINT NOT NULL CHECK (next_offset >= 0),
      PRIMARY KEY (group_id, topic, partition_id)
    )`.pipe(
      sql.withTransaction,
      // When two create it at once, PostgreSQL fails one in spite of IF NOT EXISTS.
      Effect.retry({ times: 1 }),
      Effect.asVoid
    ),
    probe: Effect.asVoid(explained(sql`${select} WHERE group_id IS NULL`)),
    read: (groupId, of) =>
      Effect.map(explained(sql<Row>`${select} WHERE ${rowOf(groupId, of)}`), ([row]) => row && Number(row.next_offset)),
    readAll: (groupId) =>
      Effect.map(explained(sql<Row>`${select} WHERE group_id = ${groupId}`), (rows) => {
        const labelOf = (row: Row): string => Partition.label({ topic: row.topic, partition: Number(row.partition_id) })
        return new Map(rows.map((row) => [labelOf(row), Number(row.next_offset)]))
      }),
    compareAndSet: (groupId, from, to) =>
      explained(
        from === undefined
          ? sql`${insert(groupId, to)} DO NOTHING RETURNING partition_id`
          : sql`UPDATE ${table} SET next_offset = ${BigInt(to.offset)}
              WHERE ${rowOf(groupId, to)} AND next_offset = ${BigInt(from)} RETURNING partition_id`
      ).pipe(Effect.map((rows) => rows.length > 0)),
    overwrite: (groupId, offsets) =>
      Effect.forEach(
        // In one order, so that two resets cannot deadlock.
        offsets.toSorted(Partition.compare),
        (to) => sql`${insert(groupId, to)} DO UPDATE SET next_offset = excluded.next_offset`,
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
