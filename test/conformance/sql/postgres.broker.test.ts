import { SqlOffsets } from "@effect-sarama/consumer"
import { startPostgres } from "@effect-sarama/tools/postgres"
import { PgClient } from "@effect/sql-pg"
import { afterAll, beforeAll, describe, expect } from "@effect/vitest"
import { Deferred, Effect, Exit, Fiber, Redacted, Schedule, Scope, String } from "effect"
import { SqlClient, SqlError } from "effect/sql"
import { broker } from "../../support/brokerTarget.ts"
import { range, unique, until } from "../../support/harness.ts"
import { behaviour, failureOf, sqlTestsOn, type Store } from "./behaviour.ts"
import { fold } from "./fold.ts"
import { format } from "./format.ts"

const scope = Scope.makeUnsafe()
let url: Redacted.Redacted
beforeAll(async () => {
  url = Redacted.make((await Effect.runPromise(Scope.provide(startPostgres, scope))).url)
})
afterAll(() => Effect.runPromise(Scope.close(scope, Exit.void)))

const postgres = () => PgClient.layer({ url })

const someoneWaits = ({ sql, table }: Store) =>
  until(
    "a statement that waits for the row",
    Effect.map(
      sql`SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND strpos(query, ${table}) > 0`,
      (rows) => rows.length > 0
    )
  )

describe.concurrent("SqlOffsets on PostgreSQL and a broker", () => {
  behaviour(broker, postgres)
  fold(broker, postgres)
  format(postgres)
  const test = sqlTestsOn(broker, postgres)

  test("keeps the stored format", 1, function* (world, { sql }) {
    yield* SqlOffsets.migrate()
    const columns = yield* sql`SELECT column_name::text, data_type::text, is_nullable::text
      FROM information_schema.columns WHERE table_name = 'kafka_offsets' ORDER BY ordinal_position`.values
    expect(columns).toEqual([
      ["group_id", "text", "NO"],
      ["topic", "text", "NO"],
      ["partition_id", "integer", "NO"],
      ["next_offset", "bigint", "NO"],
      ["leader_epoch", "integer", "YES"],
      ["topic_id", "text", "YES"],
      ["epoch_offset", "bigint", "YES"]
    ])
    yield* world.produce(3)
    yield* sql`INSERT INTO kafka_offsets VALUES (${world.groupId}, ${world.topic}, 0, 2)`
    const first = yield* Deferred.make<number>()
    yield* world.join(SqlOffsets.eachBatch(([message]) => Deferred.succeed(first, message.offset)))
    expect(yield* Deferred.await(first)).toBe(2)
  })

  test("migrate takes no lock if nothing is missing", 1, function* (_, { sql, table }) {
    const locked = yield* Deferred.make<void>()
    // This mode lets others read, and no more.
    const hold = Effect.all([
      sql`LOCK ${sql(table)} IN EXCLUSIVE MODE`,
      Deferred.succeed(locked, undefined),
      Effect.never
    ])
    yield* Effect.forkScoped(sql.withTransaction(hold))
    yield* Deferred.await(locked)
    expect(yield* Effect.exit(Effect.timeout(SqlOffsets.migrate({ table }), "30 seconds"))).toEqual(Exit.void)
  })

  test("works in a schema, through a client that renames columns", 1, function* (world, { sql }) {
    const schema = unique("mySchema")
    const table = `${schema}.myOffsets`
    yield* sql`CREATE SCHEMA ${sql(schema)}`
    yield* world.produce(2)
    yield* Effect.gen(function* () {
      yield* SqlOffsets.migrate({ table })
      yield* SqlOffsets.reset(world.groupId, world.topic, 1, { table })
      const member = yield* world.join(SqlOffsets.eachBatch(() => Effect.void, { table }))
      yield* world.committedReaches({ 0: 2 })
      yield* member.stop
    }).pipe(
      Effect.provide(
        PgClient.layer({ url, transformQueryNames: String.camelToSnake, transformResultNames: String.snakeToCamel })
      )
    )
    expect(yield* sql`SELECT next_offset::int FROM ${sql(table)}`.values).toEqual([[2]])
  })

  for (const level of ["READ COMMITTED", "SERIALIZABLE"]) {
    test(`warns of a held row, then goes on from what its holder stores (${level})`, 1, function* (world, store) {
      yield* world.produce(5)
      const [locked, release] = [yield* Deferred.make<void>(), yield* Deferred.make<void>()]
      const hold = Effect.all([store.reset(3), Deferred.succeed(locked, undefined), Deferred.await(release)])
      yield* Effect.forkScoped(store.sql.withTransaction(hold))
      yield* Deferred.await(locked)
      const member = yield* world
        .join(store.handler({ idleTimeout: "2 seconds" }))
        .pipe(Effect.provideService(SqlClient.BeginTransaction, `BEGIN ISOLATION LEVEL ${level}`))
      yield* until("a warning", () => world.logs.some((line) => /^Warn .*\/0 is waiting for its row/.test(line)))
      yield* Deferred.succeed(release, undefined)
      yield* world.committedReaches({ 0: 5 })
      yield* member.stop
      expect(yield* store.copied()).toEqual([3, 4])
    })
  }

  test("fails with Stalled when the row is never released", 1, function* (world, store) {
    yield* world.produce(1)
    const locked = yield* Deferred.make<void>()
    const hold = Effect.all([store.reset(0), Deferred.succeed(locked, undefined), Effect.never])
    yield* Effect.forkScoped(store.sql.withTransaction(hold))
    yield* Deferred.await(locked)
    const member = yield* world.join(store.handler(), { stallTimeout: "3 seconds", drainTimeout: 0 })
    expect((yield* member.error).reason).toMatchObject({ _tag: "Stalled", ...world.at(0), offset: 0 })
  })

  test("lets a reset wait for the running batch, and then follows it", 1, function* (world, store) {
    const [entered, release] = [yield* Deferred.make<void>(), yield* Deferred.make<void>()]
    yield* world.produce(3)
    const pause = () => Effect.andThen(Deferred.succeed(entered, undefined), Deferred.await(release))
    const member = yield* world.join(store.handler({ maxSize: 1 }, pause))
    yield* Deferred.await(entered)
    yield* member.group.pauseAll
    const reset = yield* Effect.forkScoped(store.reset(0))
    yield* someoneWaits(store)
    yield* Deferred.succeed(release, undefined)
    yield* Fiber.join(reset)
    yield* member.group.resumeAll
    yield* store.storedReaches(3)
    expect(yield* store.copied()).toEqual([0, 0, 1, 2])
  })

  test("retries on a new connection when the server ends its own", 1, function* (world, store) {
    let calls = 0
    const hangUp = () => (++calls === 1 ? store.sql`SELECT pg_terminate_backend(pg_backend_pid())` : Effect.void)
    yield* world.produce(3)
    yield* world.join(store.handler({ retry: Schedule.recurs(1) }, hangUp))
    yield* world.committedReaches({ 0: 3 })
    expect(yield* store.copied()).toEqual(range(3))
  })

  test("marks nothing when the handler hides a statement that aborted the transaction", 1, function* (world, store) {
    yield* world.produce(1)
    const member = yield* world.join(store.handler({}, () => Effect.ignore(store.sql`SELECT 1 / 0`)))
    expect(SqlError.isSqlError(yield* failureOf(member))).toBe(true)
    expect([yield* store.copied(), yield* store.stored, yield* world.committed]).toEqual([[], {}, {}])
  })
})
