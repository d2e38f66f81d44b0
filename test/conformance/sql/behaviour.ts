/** What `SqlOffsets` promises on any database and any cluster. */
import { SqlOffsets } from "@effect-sarama/consumer"
import { KafkaError, type Message, Producer } from "@effect-sarama/core"
import { expect } from "@effect/vitest"
import { Array, Cause, Deferred, Effect, Exit, Fiber, Layer, Schedule } from "effect"
import { SqlClient, SqlError } from "effect/sql"
import { range, type Target, testsOn, unique, until, type World } from "../../support/harness.ts"

export type Database = () => Layer.Layer<SqlClient.SqlClient, unknown>
type Messages = Array.NonEmptyReadonlyArray<Message.Message>

const makeStore = Effect.fnUntraced(function* (world: World) {
  const sql = yield* SqlClient.SqlClient
  const table = unique("offsets")
  const copies = sql(unique("copies"))
  yield* sql`CREATE TABLE ${copies} (part INTEGER, place INTEGER)`
  yield* SqlOffsets.migrate({ table })
  const copy = (messages: Messages) =>
    sql`INSERT INTO ${copies} ${sql.insert(Array.map(messages, ({ offset, partition }) => ({ part: partition, place: offset })))}`
  const copied = (partition = 0) =>
    Effect.map(sql<{ place: number }>`SELECT place FROM ${copies} WHERE part = ${partition} ORDER BY place`, (rows) =>
      rows.map((row) => row.place)
    )
  const stored = Effect.map(sql`SELECT * FROM ${sql(table)} WHERE group_id = ${world.groupId}`, (rows) =>
    Object.fromEntries(rows.map((row) => [row["partition_id"], Number(row["next_offset"])]))
  )
  return {
    sql,
    table,
    copy,
    copied,
    clear: sql`DELETE FROM ${copies}`,
    stored,
    /** A handler that copies each batch, and then runs `after`. */
    handler: <E = never>(
      options: SqlOffsets.Options<E> = {},
      after: (messages: Messages) => Effect.Effect<unknown, E> = () => Effect.void
    ) =>
      SqlOffsets.eachBatch<E | SqlError.SqlError, never>(
        (messages) => Effect.andThen(copy(messages), after(messages)),
        { table, ...options }
      ),
    reset: (position: Parameters<typeof SqlOffsets.reset>[2]) =>
      SqlOffsets.reset(world.groupId, world.topic, position, { table }),
    storedReaches: (offset: number) =>
      until(
        `${offset} in the table`,
        Effect.map(stored, (offsets) => offsets[0] === offset)
      )
  }
})

export type Store = Effect.Success<ReturnType<typeof makeStore>>

/** Declares tests, each with a topic, a group, a client and tables of its own. */
export const sqlTestsOn =
  (target: Target, database: Database) =>
  (
    name: string,
    partitions: number,
    body: (world: World, store: Store) => Generator<Effect.Effect<any, any, any>, void>
  ) =>
    testsOn(target).test(name, partitions, function* (world) {
      const run = Effect.flatMap(makeStore(world), (store) => Effect.gen(() => body(world, store)))
      yield* Effect.provide(Effect.scoped(run), database()) as Effect.Effect<void, unknown>
    })

export const failureOf = (member: { readonly fiber: Fiber.Fiber<unknown, unknown> }) =>
  Effect.map(Fiber.await(member.fiber), (exit) => Exit.isFailure(exit) && Cause.squash(exit.cause))

const connectionLost = () => new SqlError.SqlError({ reason: new SqlError.ConnectionError({ cause: "lost" }) })

export const behaviour = (target: Target, database: Database) => {
  const test = sqlTestsOn(target, database)

  test("stores each partition's offset with its work, and mirrors it to Kafka", 2, function* (world, store) {
    yield* world.produce(7)
    const member = yield* world.join(store.handler({ maxSize: 3 }))
    yield* world.committedReaches({ 0: 7, 1: 7 })
    yield* member.stop
    expect(yield* store.stored).toEqual({ 0: 7, 1: 7 })
    expect([yield* store.copied(0), yield* store.copied(1)]).toEqual([range(7), range(7)])
  })

  test("starts at the stored offset, ahead of Kafka's or behind it, and else at Kafka's", 3, function* (world, store) {
    yield* world.produce(6)
    yield* world.admin.resetOffsets(world.groupId, world.topic, 3)
    yield* SqlOffsets.reset(world.groupId, [world.at(0)], 1, { table: store.table })
    yield* SqlOffsets.reset(world.groupId, [world.at(1)], 5, { table: store.table })
    yield* SqlOffsets.reset("another group", world.topic, "latest", { table: store.table })
    yield* world.join(store.handler())
    yield* world.committedReaches({ 0: 6, 1: 6, 2: 6 })
    expect(yield* Effect.forEach(range(3), (at) => store.copied(at))).toEqual([range(5, 1), [5], range(3, 3)])
  })

  test("rolls back a failed batch and stops, with nothing skipped", 1, function* (world, store) {
    yield* world.produce(4)
    const refuse = (messages: Messages) => (messages[0].offset === 2 ? Effect.fail("no") : Effect.void)
    expect(yield* failureOf(yield* world.join(store.handler({ maxSize: 1 }, refuse)))).toBe("no")
    expect([yield* store.copied(), yield* store.stored, yield* world.committed]).toEqual([[0, 1], { 0: 2 }, { 0: 2 }])
  })

  for (const [form, retry] of [
    ["a Schedule", Schedule.recurs(2)],
    ["options", { times: 2, while: (error: unknown) => error === "again" }]
  ] as const) {
    test(`repeats the whole transaction when retry is ${form}`, 1, function* (world, store) {
      let calls = 0
      const flaky = (messages: Messages) => {
        ;(messages as unknown as { length: number }).length = 0
        return ++calls < 3 ? Effect.fail("again") : Effect.void
      }
      yield* world.produce(1)
      yield* world.join(store.handler({ retry }, flaky))
      yield* world.committedReaches({ 0: 1 })
      expect([calls, yield* store.copied()]).toEqual([3, [0]])
    })
  }

  for (const lookUp of ["works", "fails too"]) {
    test(`applies once a commit whose answer was lost, when the look-up ${lookUp}`, 1, function* (world, store) {
      const real = store.sql.withoutTransforms()
      let isDown = false
      const withTransaction = <A, E, R>(body: Effect.Effect<A, E, R>) =>
        Effect.suspend(() => {
          isDown = false
          return Effect.flatMap(real.withTransaction(body), (won) => {
            if (won !== true) return Effect.succeed(won)
            isDown = lookUp === "fails too"
            return Effect.fail(connectionLost())
          })
        })
      const lossy: SqlClient.SqlClient = new Proxy(real, {
        get: (_, key) => ({ withTransaction, withoutTransforms: () => lossy })[key as string] ?? Reflect.get(real, key),
        apply: (_, self, args) => (isDown ? Effect.fail(connectionLost()) : Reflect.apply(real, self, args))
      })
      yield* world.produce(3)
      const retry = lookUp === "works" ? undefined : Schedule.recurs(1)
      const join = world.join(store.handler({ maxSize: 1, retry }))
      const member = yield* Effect.provideService(join, SqlClient.SqlClient, lossy)
      yield* world.committedReaches({ 0: 3 })
      yield* member.stop
      expect(yield* store.copied()).toEqual(range(3))
    })
  }

  for (const [row, before] of [
    ["the first row", 0],
    ["a later offset", 2]
  ] as const) {
    test(`goes on from the stored offset after losing ${row} to another owner`, 1, function* (world, store) {
      yield* world.produce(before)
      const member = yield* world.join(store.handler(), { autoCommit: 50 })
      yield* world.settle([member])
      if (before > 0) yield* store.storedReaches(before)
      // The other owner has applied two messages that this one is about to read.
      yield* member.group.pauseAll
      yield* world.produce(5)
      yield* store.reset(before + 2)
      yield* member.group.resumeAll
      yield* world.committedReaches({ 0: before + 5 })
      yield* member.stop
      expect(yield* store.copied()).toEqual([...range(before), ...range(3, before + 2)])
    })
  }

  test("follows a reset while it has no messages", 1, function* (world, store) {
    yield* world.produce(3)
    yield* world.join(store.handler())
    yield* store.storedReaches(3)
    expect(yield* store.reset(1)).toEqual([{ ...world.at(0), offset: 1 }])
    yield* store.storedReaches(3)
    expect(yield* store.copied()).toEqual([0, 1, 1, 2, 2])
  })

  test("rolls back the batch of an evicted owner, which rejoins", 1, function* (world, store) {
    const entered = yield* Deferred.make<void>()
    const hangOnce = () =>
      Effect.flatMap(Deferred.succeed(entered, undefined), (first) => (first ? Effect.never : Effect.void))
    yield* world.produce(2)
    const member = yield* world.join(store.handler({}, hangOnce))
    yield* Deferred.await(entered)
    yield* world.evict
    yield* world.committedReaches({ 0: 2 })
    yield* member.stop
    expect(yield* store.copied()).toEqual([0, 1])
  })

  test("tells deleted transaction markers from deleted messages", 1, function* (world, store) {
    const writer = yield* Producer.make({ transactionalId: unique("writer") })
    yield* writer.transaction(writer.send({ topic: world.topic, value: "x" }))
    const first = yield* world.join(store.handler())
    yield* world.committedReaches({ 0: 2 })
    yield* first.stop
    yield* world.admin.deleteRecords([{ ...world.at(0), offset: 2 }])
    yield* world.produce(1)

    const second = yield* world.join(store.handler())
    yield* store.storedReaches(3)
    yield* second.stop
    expect(yield* store.copied()).toEqual([0, 2])

    // As after restoring the database from a backup.
    yield* store.sql`UPDATE ${store.sql(store.table)} SET next_offset = 0`
    expect((yield* (yield* world.join(store.handler())).error).reason._tag).toBe("OutOfRange")
  })

  test("keeps offsets beyond 32 bits exact", 1, function* (world, store) {
    const offset = 2 ** 53 - 1
    yield* world.produce(1)
    yield* store.reset(0)
    yield* store.sql`UPDATE ${store.sql(store.table)} SET next_offset = ${BigInt(offset)}`
    expect((yield* (yield* world.join(store.handler())).error).reason).toMatchObject({ _tag: "OutOfRange", offset })

    yield* world.join(store.handler(), { outOfRange: "earliest" })
    yield* store.storedReaches(1)
    expect(yield* store.copied()).toEqual([0])
  })

  test("says to migrate when the table is missing, in spite of retry", 1, function* (world) {
    const handler = SqlOffsets.eachBatch(() => Effect.void, { table: "absent", retry: Schedule.forever })
    const errors = [
      yield* (yield* world.join(handler)).error,
      yield* Effect.flip(SqlOffsets.reset(world.groupId, world.topic, 0, { table: "absent" }))
    ]
    for (const error of errors) expect(error.message).toMatch(/"absent" does not exist. Run SqlOffsets.migrate/)
  })

  test("takes a table's name and a group's id as text", 1, function* (world, store) {
    const table = `${unique("T")}"; DROP TABLE x; -- ? $1 é`
    const groupId = `${world.groupId}'); --`
    yield* Effect.all(
      range(4).map(() => SqlOffsets.migrate({ table: ` ${table} ` })),
      { concurrency: 4 }
    )
    yield* world.produce(1)
    yield* world.join(store.handler({ table }), { groupId })
    const rows = store.sql`SELECT group_id FROM ${store.sql(table)}`
    expect(
      yield* until(
        "a row",
        Effect.map(rows, ([row]) => row)
      )
    ).toEqual({ group_id: groupId })
  })

  test("refuses bad arguments by name", 1, function* (world, store) {
    const fieldOf = (error: unknown) => KafkaError.isKafkaError(error) && (error.reason as { field?: string }).field
    const bad = { table: "x".repeat(64), maxSize: 0, idleTimeout: "soon", retry: 3, tabel: "x" }
    for (const [field, value] of Object.entries(bad)) {
      expect(fieldOf(yield* (yield* world.join(store.handler({ [field]: value }))).error)).toBe(field)
    }
    for (const table of ["", "a.", "a.b.c", "a\0"]) {
      expect(fieldOf(yield* Effect.flip(SqlOffsets.migrate({ table })))).toBe("table")
    }
    expect(yield* Effect.flip(store.reset(1))).toMatchObject({ reason: { _tag: "OutOfRange" } })
    expect(yield* store.stored).toEqual({})

    const mysql: SqlClient.SqlClient = {
      driver: "mysql",
      withoutTransforms: () => mysql,
      onDialectOrElse: () => undefined
    } as never
    const elsewhere = Effect.provideService(SqlOffsets.migrate(), SqlClient.SqlClient, mysql)
    expect(yield* Effect.flip(elsewhere)).toMatchObject({ reason: { _tag: "Unsupported" } })
  })
}
