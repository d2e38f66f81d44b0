// Balances and offsets change in one SQL transaction, so each deposit counts once, even when a batch fails half-way.
import { SqlOffsets } from "@effect-sarama/consumer"
import { SqliteClient } from "@effect/sql-sqlite-node"
import { Console, Effect, Schedule } from "effect"
import { SqlClient } from "effect/sql"
import { consumeToEnd, fill, run, temporaryTopic, unique } from "./support/demo.ts"

let attempts = 0

const deposit = SqlOffsets.eachBatch(
  Effect.fnUntraced(function* (messages) {
    const sql = yield* SqlClient.SqlClient
    for (const { key, value } of messages) {
      yield* sql`INSERT INTO balances VALUES (${String(key)}, ${Number(String(value))})
        ON CONFLICT (account) DO UPDATE SET cents = balances.cents + excluded.cents`
    }
    if (++attempts === 1) yield* Effect.fail("The first attempt fails after its writes.")
  }),
  { retry: Schedule.recurs(3) }
)

run(
  Effect.gen(function* () {
    const sql = yield* SqlClient.SqlClient
    yield* sql`CREATE TABLE balances (account TEXT PRIMARY KEY, cents INTEGER NOT NULL)`
    yield* SqlOffsets.migrate()
    const topic = yield* temporaryTopic(unique("deposits"))
    yield* fill(
      topic,
      ["ann", "bob", "ann"].map((key) => ({ key, value: "100" }))
    )
    yield* consumeToEnd(topic, deposit)
    yield* Console.table(yield* sql`SELECT * FROM balances`)
    yield* Console.table(yield* sql`SELECT * FROM kafka_offsets`)
  }).pipe(Effect.provide(SqliteClient.layer({ filename: ":memory:" })))
)
