import { type Handler, SqlOffsets } from "@effect-sarama/consumer"
import type { Kafka, KafkaError } from "@effect-sarama/core"
import { temporaryFolder } from "@effect-sarama/tools/processes"
import { SqliteClient } from "@effect/sql-sqlite-node"
import { describe, expect, expectTypeOf, it } from "@effect/vitest"
import { Effect, Exit } from "effect"
import type { SqlClient, SqlError } from "effect/sql"
import { join } from "node:path"
import { DatabaseSync } from "node:sqlite"
import { memory } from "../../support/memoryTarget.ts"
import { behaviour } from "./behaviour.ts"
import { fold } from "./fold.ts"
import { format } from "./format.ts"

describe.concurrent("SqlOffsets on SQLite and TestKafka", () => {
  const sqlite = () => SqliteClient.layer({ filename: ":memory:" })
  behaviour(memory, sqlite)
  fold(memory, sqlite)
  format(sqlite)

  it.live("migrate takes no lock if nothing is missing", () =>
    Effect.gen(function* () {
      const filename = join(yield* temporaryFolder("sqlite"), "offsets.db")
      const migrate = Effect.provide(SqlOffsets.migrate(), SqliteClient.layer({ filename, busyTimeout: 0 }))
      yield* migrate
      const writer = new DatabaseSync(filename)
      yield* Effect.addFinalizer(() => Effect.sync(() => writer.close()))
      writer.exec("BEGIN IMMEDIATE")
      expect(yield* Effect.exit(migrate)).toEqual(Exit.void)
    })
  )
})

it("infers the handler's errors, and offers them to retry", () => {
  type Failure = number | SqlError.SqlError | KafkaError.KafkaError
  const handler = SqlOffsets.eachBatch((messages) => Effect.fail(messages.length), {
    retry: { while: (error) => (expectTypeOf(error).toEqualTypeOf<Failure>(), false) }
  })
  expectTypeOf(handler).toEqualTypeOf<Handler.Handler<Failure, SqlClient.SqlClient | Kafka.Kafka>>()
})
