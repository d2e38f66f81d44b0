import { type Handler, SqlOffsets } from "@effect-sarama/consumer"
import type { Kafka, KafkaError } from "@effect-sarama/core"
import { SqliteClient } from "@effect/sql-sqlite-node"
import { describe, expectTypeOf, it } from "@effect/vitest"
import { Effect } from "effect"
import type { SqlClient, SqlError } from "effect/sql"
import { memory } from "../../support/memoryTarget.ts"
import { behaviour } from "./behaviour.ts"

describe.concurrent("SqlOffsets on SQLite and TestKafka", () => {
  behaviour(memory, () => SqliteClient.layer({ filename: ":memory:" }))
})

it("infers the handler's errors, and offers them to retry", () => {
  type Failure = number | SqlError.SqlError | KafkaError.KafkaError
  const handler = SqlOffsets.eachBatch((messages) => Effect.fail(messages.length), {
    retry: { while: (error) => (expectTypeOf(error).toEqualTypeOf<Failure>(), false) }
  })
  expectTypeOf(handler).toEqualTypeOf<Handler.Handler<Failure, SqlClient.SqlClient | Kafka.Kafka>>()
})
