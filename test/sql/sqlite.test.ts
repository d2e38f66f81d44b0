import { SqliteClient } from "@effect/sql-sqlite-node"
import { describe } from "@effect/vitest"
import { memory } from "../conformance/memoryTarget.ts"
import { behaviour } from "./behaviour.ts"

describe.concurrent("SqlOffsets on SQLite and TestKafka", () => {
  behaviour(memory, () => SqliteClient.layer({ filename: ":memory:" }))
})
