import { TestKafka } from "@effect-sarama/testing"
import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { handler } from "./handler.ts"

it.effect("handles a message", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    yield* kafka.produce("orders", [{ value: "one" }])
    const committed = yield* kafka.consumeAll({ groupId: "billing", topics: ["orders"], handler })
    expect(committed).toEqual([{ topic: "orders", partition: 0, offset: 1 }])
  }).pipe(Effect.provide(TestKafka.layer({ topics: { orders: 1 } })))
)
