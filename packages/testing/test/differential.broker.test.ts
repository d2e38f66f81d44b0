import { Kafka } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { brokers } from "@effect-sarama/tools/testBroker"
import { describe, expect, it } from "@effect/vitest"
import { Effect, Random } from "effect"
import { randomUUID } from "node:crypto"
import { generate, perform } from "./operations.ts"

// DIFFERENTIAL_SEEDS=100 makes a long search of it.
const seeds = Array.from({ length: Number(process.env["DIFFERENTIAL_SEEDS"] ?? 6) }, (_, index) => index + 1)

describe.concurrent("TestKafka gives a broker's results and errors", () => {
  it.live.each(seeds)(
    "for the operations of seed %i",
    (seed) =>
      Effect.gen(function* () {
        const operations = yield* Random.withSeed(generate(`${randomUUID().slice(0, 8)}-`, 60), seed)
        const inMemory = yield* Effect.provide(perform(operations), TestKafka.layer({ minSessionTimeout: "1 second" }))
        const real = yield* Effect.provide(perform(operations), Kafka.layer({ brokers }))
        // One by one, since all that follows a difference may differ.
        for (const [index, expected] of real.entries()) expect(inMemory[index], `operation ${index}`).toEqual(expected)
      }),
    120_000
  )
})
