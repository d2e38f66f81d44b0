// How long a whole `consumeAll` test takes: building the cluster, producing, consuming and shutting down.
import { Handler } from "@effect-sarama/consumer"
import { TestKafka } from "@effect-sarama/testing"
import * as Effect from "effect/Effect"
import * as TestClock from "effect/testing/TestClock"
import { strict as assert } from "node:assert"
import { loadavg } from "node:os"

const timeTest = async (messages: number, partitions: number): Promise<number> => {
  const records = Array.from({ length: messages }, (_, index) => ({ key: `key-${index}`, value: "x".repeat(100) }))
  let handled = 0
  const test = Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    yield* kafka.produce("orders", records)
    const handler = Handler.eachMessage(() => Effect.sync(() => handled++))
    yield* kafka.consumeAll({ groupId: "billing", topics: ["orders"], handler })
  }).pipe(Effect.provide(TestKafka.layer({ topics: { orders: partitions } })), Effect.provide(TestClock.layer()))
  const start = performance.now()
  await Effect.runPromise(test)
  const elapsed = performance.now() - start
  assert.equal(handled, messages)
  return elapsed
}

const median = async (messages: number, partitions: number): Promise<number> => {
  const times: Array<number> = []
  for (let run = 0; run < 15; run++) times.push(await timeTest(messages, partitions))
  return times.toSorted((a, b) => a - b)[7]!
}

const series = async (sizes: ReadonlyArray<readonly [messages: number, partitions: number]>): Promise<void> => {
  const rows: Array<Record<string, number | string>> = []
  let previous: number | undefined
  for (const [messages, partitions] of sizes) {
    const ms = await median(messages, partitions)
    const ratio = previous === undefined ? "" : Number((ms / previous).toFixed(1))
    rows.push({ messages, partitions, "median ms": Number(ms.toFixed(2)), "times the row above": ratio })
    previous = ms
  }
  console.table(rows)
}

console.log(`First test in the process, 100 messages: ${(await timeTest(100, 3)).toFixed(1)} ms`)
await series([100, 1000, 10_000, 100_000].map((messages) => [messages, 3]))
await series([3, 30, 300, 3000].map((partitions) => [100, partitions]))
console.log(`Load average: ${loadavg()[0]!.toFixed(1)}`)
