/** The sessions of `SqlOffsets.eachBatch`: each follows its partition's row, and moves it with every batch. */
import { Kafka } from "@effect-sarama/core/Kafka"
import type { Message } from "@effect-sarama/core/Message"
import * as Partition from "@effect-sarama/core/Partition"
import type { PartitionOffset, TopicPartition } from "@effect-sarama/core/Partition"
import type { Io } from "@effect-sarama/core/Port"
import type { NonEmptyReadonlyArray } from "effect/Array"
import * as Clock from "effect/Clock"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import type { BatchOptions, Claim } from "../Claim.ts"
import type { Lifecycle } from "../Handler.ts"
import type { Session } from "../Session.ts"
import type { OffsetTable, TableError } from "./offsetTable.ts"
import { persist } from "./retry.ts"

type Messages = NonEmptyReadonlyArray<Message>

/** What a session knows of its row. */
export interface Row {
  readonly groupId: string
  readonly of: TopicPartition
  stored: number | undefined
  /** While the claim waits for messages: completing it makes the claim read its row again. */
  onMoved: Deferred.Deferred<void> | undefined
}

export interface StoredOptions<E, R> {
  readonly f: (messages: Messages) => Effect.Effect<unknown, E, R>
  readonly table: OffsetTable
  readonly batches: BatchOptions
  readonly idleMs: number
  readonly retrying: <A, R2>(attempt: Effect.Effect<A, E | TableError, R2>) => Effect.Effect<A, E | TableError, R | R2>
}

const pollMs = 2000
const lockPatienceMs = 5000
const evictionNewsMs = 3000

// The text of each Kafka commit. It says that no message lies between the stored offset and the committed one.
const mirrorNote = (stored: number): string => `sql:${stored}`

/** Finds rows that were reset under idle claims, which have no compare-and-set to lose; one query for the member. */
const watchResets = (table: OffsetTable, rows: ReadonlySet<Row>): Effect.Effect<never> =>
  Effect.gen(function* () {
    yield* Effect.sleep(pollMs)
    const before = [...rows].filter((row) => row.onMoved !== undefined).map((row) => ({ row, stored: row.stored }))
    if (before.length === 0) return
    const found = yield* table.readAll(before[0]!.row.groupId)
    for (const { row, stored } of before) {
      const hasMoved = row.stored === stored && found.get(Partition.label(row.of)) !== stored
      if (hasMoved && row.onMoved !== undefined) yield* Deferred.succeed(row.onMoved, undefined)
    }
    // The next batch meets the same error, and has `retry` for it.
  }).pipe(Effect.ignore({ log: "Debug" }), Effect.forever)

export const makeStoredClaims = Effect.fnUntraced(function* <E, R>(
  options: StoredOptions<E, R>
): Effect.fn.Return<Lifecycle<Row, E | TableError, R>, TableError, Kafka | Scope.Scope> {
  const { batches, f, idleMs, retrying, table } = options
  const admin = yield* Kafka.use((kafka) => kafka.admin)
  const rows = new Set<Row>()
  yield* Effect.forkScoped(watchResets(table, rows))

  // Retention may have deleted transaction markers past the stored offset, which must not pass for lost messages.
  const pastMarkers = ({ groupId, of }: Row, stored: number): Io<number> =>
    Effect.map(persist(`look up the commit of ${Partition.label(of)}`, admin.committed(groupId, [of])), ([commit]) =>
      commit?.metadata === mirrorNote(stored) ? Math.max(stored, commit.offset) : stored
    )

  const goToStored = Effect.fnUntraced(function* (session: Session, row: Row) {
    const stored = (row.stored = yield* retrying(table.read(row.groupId, row.of)))
    if (stored === undefined) return
    yield* session.seek(row.of, yield* pastMarkers(row, stored))
    yield* session.markOffset(row.of, stored, mirrorNote(stored))
  })

  const warnOfLock = ({ of }: Row): Effect.Effect<never> =>
    Effect.logWarning(
      `${Partition.label(of)} is waiting for its row in ${table.name}. Another transaction holds it, ` +
        `perhaps that of a frozen owner, which the database ends after idleTimeout.`
    ).pipe(Effect.delay(Math.min(lockPatienceMs, idleMs / 2)), Effect.andThen(Effect.never))

  /** One transaction; false if the row is no longer where the claim left it. */
  const attempt = Effect.fnUntraced(function* (row: Row, messages: Messages, to: PartitionOffset) {
    const startedAt = yield* Clock.currentTimeMillis
    // The row comes first, so that `f` never sees a batch that another owner has applied or is applying.
    const body = Effect.raceFirst(table.compareAndSet(row.groupId, row.stored, to), warnOfLock(row)).pipe(
      Effect.tap((won) => (won ? f([...messages]) : Effect.void))
    )
    return yield* Effect.catch(
      table.transaction(idleMs, body),
      Effect.fnUntraced(function* (error) {
        // A commit whose answer was lost, or an owner that took over meanwhile, leaves nothing to fail for.
        const stored = yield* Effect.orElseSucceed(table.read(row.groupId, row.of), () => row.stored)
        if (stored !== row.stored) return false
        // After a freeze the database's error comes just before the eviction, which interrupts this and rejoins.
        if ((yield* Clock.currentTimeMillis) - startedAt >= idleMs) yield* Effect.sleep(evictionNewsMs)
        return yield* Effect.fail(error)
      })
    )
  })

  const consumeClaim = Effect.fnUntraced(function* (session: Session, claim: Claim, row: Row) {
    const watch = yield* claim.watchCalls

    /** Applies batches until the session ends, or with true until something else moves the row. */
    const follow = Effect.suspend(() => {
      const moved = (row.onMoved = Deferred.makeUnsafe<void>())
      let won = true
      const apply = Effect.fnUntraced(function* (messages: Messages) {
        const last = messages.at(-1)!
        const to = { ...row.of, offset: last.offset + 1 }
        row.onMoved = undefined
        won = yield* watch(messages[0], retrying(attempt(row, messages, to)))
        if (!won) return false
        row.stored = to.offset
        row.onMoved = moved
        yield* session.markMessage(last, mirrorNote(to.offset))
        return true
      })
      return Effect.raceFirst(
        Effect.map(Stream.runForEachWhile(claim.batchesOf(batches), apply), () => !won),
        Effect.as(Deferred.await(moved), true)
      )
    })

    while (yield* follow) {
      row.onMoved = undefined
      const here = { ...row.of, offset: row.stored ?? claim.initialOffset } as Message
      yield* watch(here, goToStored(session, row))
      yield* Effect.logInfo(
        `The row of ${Partition.label(claim)} in ${table.name} has moved: ` +
          `going on from ${row.stored === undefined ? "the mark" : `offset ${row.stored}`}.`
      )
    }
  })

  const setup = Effect.fnUntraced(function* (session: Session) {
    const row: Row = { groupId: session.groupId, of: session.claims[0]!, stored: undefined, onMoved: undefined }
    yield* Effect.acquireRelease(
      Effect.sync(() => rows.add(row)),
      () => Effect.sync(() => rows.delete(row))
    )
    yield* goToStored(session, row)
    return row
  })

  return { setup, consumeClaim }
})
