/** The stored format of `SqlOffsets`, and the way to it from format 1. The cluster is in memory, where a log can be cut. */
import { SqlOffsets } from "@effect-sarama/consumer"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect } from "@effect/vitest"
import { Effect, Fiber, Schedule } from "effect"
import { readFileSync } from "node:fs"
import { range, Seen, unique, until, type World } from "../../support/harness.ts"
import { memory } from "../../support/memoryTarget.ts"
import { type Database, sqlTestsOn, type Store } from "./behaviour.ts"

const noPlace = { leader_epoch: null, topic_id: null, epoch_offset: null }

/** Loads a table that format 1 wrote, under a name of its own. */
const loadFormat1 = Effect.fnUntraced(function* ({ sql }: Store) {
  const dialect = sql.onDialectOrElse({ pg: () => "pg", orElse: () => "sqlite" })
  const table = unique("old").replaceAll("-", "_")
  const dump = readFileSync(new URL(`fixtures/format1.${dialect}.sql`, import.meta.url), "utf8")
  for (const statement of dump.replaceAll("kafka_offsets", table).split(";\n").slice(0, -1)) {
    yield* sql.unsafe(statement)
  }
  return table
})

const rowsOf = ({ sql }: Store, table: string) =>
  Effect.map(sql`SELECT * FROM ${sql(table)} ORDER BY group_id, partition_id`, (rows) =>
    rows.map((row) =>
      Object.fromEntries(
        Object.entries(row).map(([name, value]) => [
          name,
          name.endsWith("offset") && value !== null ? Number(value) : value
        ])
      )
    )
  )

const fixtureRows = (
  [
    ["billing", 0, 3],
    ["billing", 1, 5],
    ["l'équipe", 0, 0],
    ["l'équipe", 1, 0]
  ] as const
).map(([group_id, partition_id, next_offset]) => ({ group_id, topic: "orders", partition_id, next_offset }))

const billing = { groupId: "billing", topics: ["orders"] }
const fillOrders = (world: World) =>
  Effect.andThen(
    world.createTopic(2, "orders"),
    world.producer.sendAll(range(12).map((index) => ({ topic: "orders", partition: index % 2, value: "x" })))
  )

export const format = (database: Database) => {
  const test = sqlTestsOn(memory, database)

  describe("a table of format 1", () => {
    test("opens whole, and its rows are checked from their next write on", 1, function* (world, store) {
      const kafka = yield* TestKafka.TestKafka
      const table = yield* loadFormat1(store)
      yield* SqlOffsets.migrate({ table })
      expect(yield* rowsOf(store, table)).toEqual(fixtureRows.map((row) => ({ ...row, ...noPlace })))

      yield* fillOrders(world)
      const handler = store.handler({ table })
      yield* kafka.consumeAll({ ...billing, handler })
      expect([yield* store.copied(0), yield* store.copied(1)]).toEqual([[3, 4, 5], [5]])
      const place = {
        leader_epoch: 0,
        topic_id: expect.stringMatching(/^[\w-]{22}$/),
        epoch_offset: expect.any(Number)
      }
      expect(yield* rowsOf(store, table)).toEqual(
        fixtureRows.map((row) => ({ ...row, ...(row.group_id === "billing" ? { ...place, next_offset: 6 } : noPlace) }))
      )

      yield* Effect.andThen(kafka.recreateTopic("orders"), fillOrders(world))
      expect((yield* (yield* world.join(handler, billing)).error).reason._tag).toBe("OutOfRange")
    })

    test("is migrated by several members at once", 1, function* (_, store) {
      const table = yield* loadFormat1(store)
      yield* Effect.forEach(range(6), () => SqlOffsets.migrate({ table }), { concurrency: "unbounded" })
      expect(yield* rowsOf(store, table)).toEqual(fixtureRows.map((row) => ({ ...row, ...noPlace })))
    })

    test("gains only the columns that it lacks", 1, function* (_, store) {
      const table = yield* loadFormat1(store)
      yield* store.sql`ALTER TABLE ${store.sql(table)} ADD COLUMN topic_id TEXT`
      yield* SqlOffsets.migrate({ table })
      expect(yield* rowsOf(store, table)).toEqual(fixtureRows.map((row) => ({ ...row, ...noPlace })))
    })

    for (const retry of [undefined, Schedule.forever]) {
      const name = `fails consume before it joins${retry ? ", in spite of retry" : ""}, with statements that mend it`
      test(name, 1, function* (world, store) {
        const table = yield* loadFormat1(store)
        yield* fillOrders(world)
        const handler = store.handler({ table, retry })
        const member = yield* world.join(handler, billing)
        yield* Effect.raceFirst(
          Fiber.await(member.fiber),
          until("a join", () => member.events("Joined").length > 0)
        )
        expect(member.events("Joined")).toEqual([])
        const { message } = yield* member.error
        expect(message).toContain("SqlOffsets.migrate")
        for (const [statement] of message.matchAll(/ALTER TABLE [^;]+/g)) yield* store.sql.unsafe(statement)
        expect(yield* rowsOf(store, table)).toEqual(fixtureRows.map((row) => ({ ...row, ...noPlace })))
        yield* (yield* TestKafka.TestKafka).consumeAll({ ...billing, handler })
        expect(yield* store.copied()).toEqual([3, 4, 5])
      })
    }
  })

  describe("the place in a row", () => {
    const consumeAll = (world: World, store: Store) =>
      TestKafka.TestKafka.use((kafka) =>
        kafka.consumeAll({ groupId: world.groupId, topics: [world.topic], handler: store.handler() })
      )

    test("is cleared by a reset, which so mends a topic that was made again", 1, function* (world, store) {
      yield* Effect.andThen(world.produce(3), consumeAll(world, store))
      expect(yield* rowsOf(store, store.table)).toMatchObject([{ leader_epoch: 0, topic_id: expect.any(String) }])
      yield* Effect.andThen((yield* TestKafka.TestKafka).recreateTopic(world.topic), world.produce(5))
      yield* store.reset(3)
      expect(yield* rowsOf(store, store.table)).toMatchObject([{ next_offset: 3, ...noPlace }])
      yield* consumeAll(world, store)
      expect(yield* store.copied()).toEqual(range(5))
    })

    test(
      "is mended by a reset to the same offset after a cut, whatever Kafka's commit says",
      1,
      function* (world, store) {
        yield* Effect.andThen(world.produce(3), consumeAll(world, store))
        yield* Effect.andThen((yield* TestKafka.TestKafka).truncate({ ...world.at(0), offset: 1 }), world.produce(4))
        yield* Effect.andThen(store.reset(3), consumeAll(world, store))
        expect(yield* store.copied()).toEqual(range(5))
      }
    )

    for (const moved of [2, 7]) {
      test(
        `counts for nothing once a member of format 1 has moved next_offset to ${moved}`,
        1,
        function* (world, store) {
          const kafka = yield* TestKafka.TestKafka
          const grow = Effect.andThen(kafka.electLeader(world.at(0)), world.produce(2))
          yield* Effect.all([grow, grow, consumeAll(world, store), grow, grow, grow])
          expect(yield* rowsOf(store, store.table)).toMatchObject([{ next_offset: 4, leader_epoch: 2 }])
          yield* store.sql`UPDATE ${store.sql(store.table)} SET next_offset = ${moved}`
          yield* world.commitAsAnotherClient(moved, `sql:${moved}`)
          const seen = new Seen()
          const handler = store.handler({}, (messages) => Effect.forEach(messages, seen.record))
          yield* kafka.consumeAll({ groupId: world.groupId, topics: [world.topic], handler })
          expect(seen.offsets()).toEqual(range(10 - moved, moved))
        }
      )
    }
  })
}
