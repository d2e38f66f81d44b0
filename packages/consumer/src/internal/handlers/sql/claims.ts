/** The sessions of `SqlOffsets`: each follows its partition's row, and moves it with every batch. */
import * as Partition from "@effect-sarama/core/Partition"
import type { Place } from "@effect-sarama/core/Port"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import type * as Scope from "effect/Scope"
import { millis } from "../../time.ts"
import type { Batching } from "../batching.ts"
import type { Call } from "../calls.ts"
import type { Definition } from "../definition.ts"
import { forEachBatch } from "../inOrder.ts"
import type { Messages, OpenSession, Source, Watch } from "../source.ts"
import type { OffsetTable, TableError } from "./table.ts"

/** What a session knows of its row. */
interface Row<S = unknown> {
  readonly groupId: string
  readonly source: Source
  readonly watch: Watch
  stored: number | undefined
  /** The result of the last batch, for as long as the row is known to be as that batch left it. */
  kept: Option.Option<S>
  /** Whether that batch wrote the columns of a place, which a reset clears. */
  hasPlace?: boolean
  /** While the claim waits for messages: completing it makes the claim read its row again. */
  onMoved: Deferred.Deferred<void> | undefined
}

export interface Options<E, R, S = unknown> {
  readonly f: (messages: Messages, kept: Option.Option<S>) => Effect.Effect<S, E, R | Scope.Scope>
  readonly before: Call<Messages, E, R> | undefined
  readonly table: OffsetTable
  readonly batching: Batching
  readonly idleMs: number
  readonly retrying: <A, R2>(attempt: Effect.Effect<A, E | TableError, R2>) => Effect.Effect<A, E | TableError, R2>
}

const pollMs = 2000
const lockWarningMs = 5000
const evictionWaitMs = 3000

// The metadata of each Kafka commit. It says that no message lies between the stored offset and the committed one.
const metadataOf = (stored: number): string => `sql:${stored}`

/** Finds rows that were reset under idle claims, which have no compare-and-set to lose; one query for the member. */
const watchResets = (table: OffsetTable, rows: ReadonlySet<Row>): Effect.Effect<never> =>
  Effect.gen(function* () {
    yield* Effect.sleep(pollMs)
    const before = [...rows].filter((row) => row.onMoved !== undefined).map((row) => ({ row, stored: row.stored }))
    if (before.length === 0) return
    const found = yield* table.readAll(before[0]!.row.groupId)
    for (const { row, stored } of before) {
      const hasMoved = row.stored === stored && found.get(Partition.label(row.source)) !== stored
      if (hasMoved && row.onMoved !== undefined) yield* Deferred.succeed(row.onMoved, undefined)
    }
    // The next batch meets the same error, and has `retry` for it.
  }).pipe(Effect.ignore({ log: "Debug" }), Effect.forever)

export const storedInSql = Effect.fnUntraced(function* <E, R, S>(
  options: Options<E, R, S>
): Effect.fn.Return<Definition<E | TableError, R, Row<S>>, never, Scope.Scope> {
  const { batching, before, f, idleMs, retrying, table } = options
  const rows = new Set<Row>()
  yield* Effect.forkScoped(watchResets(table, rows))

  const goToStored = Effect.fnUntraced(function* (open: OpenSession, row: Row) {
    const { groupId, source } = row
    const place = yield* retrying(table.read(groupId, source))
    row.stored = place?.offset
    row.kept = Option.none()
    if (place === undefined) return
    const metadata = metadataOf(place.offset)
    // Retention may have deleted transaction markers past the stored offset, which must not pass for lost messages.
    const offset = source.metadata === metadata ? Math.max(place.offset, source.mark) : place.offset
    yield* open.seek(source, { ...place, offset })
    source.finish(place.offset, metadata)
  })

  const warnOfLock = ({ source }: Row): Effect.Effect<never> =>
    Effect.logWarning(
      `${Partition.label(source)} is waiting for its row in ${table.name}. Another transaction holds it, ` +
        `perhaps that of a frozen owner, which the database ends after idleTimeout.`
    ).pipe(Effect.delay(Math.min(lockWarningMs, idleMs / 2)), Effect.andThen(Effect.never))

  /** One transaction; false if the row is no longer where the claim left it. */
  const attempt = Effect.fnUntraced(function* <R2>(row: Row, to: Place, work: Effect.Effect<unknown, E, R2>) {
    const { groupId, source } = row
    const hasPlace = Option.isSome(row.kept) && row.hasPlace === true
    const from = row.stored === undefined ? undefined : { offset: row.stored, hasPlace }
    const startedAt = yield* millis
    // The row comes first, so that `f` never sees a batch that another owner has applied or is applying.
    const body = Effect.raceFirst(table.compareAndSet(groupId, source, from, to), warnOfLock(row)).pipe(
      Effect.tap((won) => (won ? work : Effect.void))
    )
    return yield* Effect.catch(
      table.transaction(idleMs, body),
      Effect.fnUntraced(function* (error) {
        // A commit whose answer was lost, or an owner that took over meanwhile, leaves nothing to fail for.
        const found = Effect.map(table.read(groupId, source), (place) => place?.offset)
        if ((yield* Effect.orElseSucceed(found, () => row.stored)) !== row.stored) return false
        // After a freeze the database's error comes just before the eviction, which interrupts this and rejoins.
        if ((yield* millis) - startedAt >= idleMs) yield* Effect.sleep(evictionWaitMs)
        return yield* Effect.fail(error)
      })
    )
  })

  const move = Effect.fnUntraced(function* <R2>(
    row: Row,
    from: number,
    to: Place,
    work: Effect.Effect<unknown, E, R2>
  ) {
    const { onMoved } = row
    row.onMoved = undefined
    const won = yield* row.watch(from, retrying(attempt(row, to, work)))
    if (won) row.stored = to.offset
    row.onMoved = onMoved
    return won
  })

  const consumeClaim = Effect.fnUntraced(function* (open: OpenSession, source: Source, row: Row<S>) {
    const apply = (messages: Messages) => {
      const offset = messages.at(-1)!.offset + 1
      let result: Option.Option<S> = Option.none()
      const work = Effect.suspend(() => {
        // `f` may change it in place, so it does not outlast a rollback.
        const { kept } = row
        row.kept = Option.none()
        return Effect.map(Effect.scoped(f([...messages], kept)), (value) => (result = Option.some(value)))
      })
      const to = { ...source.placeAt(offset), offset }
      return Effect.map(move(row, messages[0].offset, to, work), (won) => {
        if (!won) return false
        row.kept = result
        row.hasPlace = (to.previous ?? to.topicId) !== undefined
        source.finish(offset, metadataOf(offset))
      })
    }

    while (true) {
      const moved = (row.onMoved = Deferred.makeUnsafe<void>())
      if (
        yield* Effect.raceFirst(forEachBatch(source, batching, before, apply), Effect.as(Deferred.await(moved), false))
      )
        return
      row.onMoved = undefined
      yield* row.watch(source.mark, goToStored(open, row))
      yield* Effect.logInfo(
        `The row of ${Partition.label(source)} in ${table.name} has moved: ` +
          `going on from ${row.stored === undefined ? "the mark" : `offset ${row.stored}`}.`
      )
    }
  })

  const setup = Effect.fnUntraced(function* (open: OpenSession) {
    const source = open.sources[0]!
    const { groupId } = open.session
    const watch = source.watchCalls()
    const row: Row<S> = { groupId, source, watch, stored: undefined, kept: Option.none(), onMoved: undefined }
    // If the row has moved meanwhile, `watchResets` or the next batch finds that out.
    source.aroundReset = Effect.tap((offset: number) => {
      row.kept = Option.none()
      return move(row, source.mark, { offset }, Effect.void)
    })
    yield* Effect.acquireRelease(
      Effect.sync(() => rows.add(row)),
      () => Effect.sync(() => rows.delete(row))
    )
    yield* goToStored(open, row)
    return row
  })

  return { setup, consumeClaim }
})
