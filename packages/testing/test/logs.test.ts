import { ConsumerGroup, Handler } from "@effect-sarama/consumer"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect, it } from "@effect/vitest"
import { Effect, Stream } from "effect"
import { TestClock } from "effect/testing"
import { at, numbered, reasonOf } from "./clients.ts"

const test = (title: string, body: (kafka: TestKafka.Service) => Effect.Effect<void, unknown, any>) =>
  it.effect(title, () =>
    TestKafka.TestKafka.use(body).pipe(Effect.scoped, Effect.provide(TestKafka.layer({ topics: { orders: 1 } })))
  )

const billing = { groupId: "billing", topics: ["orders"] }
const values = (...all: Array<string>) => all.map((value) => ({ value }))
const collecting = (seen: Array<string>) =>
  Handler.eachMessage(({ value }) => Effect.sync(() => seen.push(String(value))))

test("a group that comes back to a truncated log fails by default, or goes by outOfRange", (kafka) =>
  Effect.gen(function* () {
    const seen: Array<string> = []
    const options = { ...billing, handler: collecting(seen) }
    yield* kafka.produce("orders", values("a", "b"))
    yield* kafka.consumeAll(options)
    yield* kafka.truncate(at(1))
    yield* kafka.produce("orders", values("c"))
    expect(yield* reasonOf(kafka.consumeAll(options))).toBe("OutOfRange")
    yield* kafka.consumeAll({ ...options, outOfRange: "earliest" })
    expect(seen).toEqual(["a", "b", "a", "c"])
  }))

describe("a paused member that is reset to the earliest offset", () => {
  for (const [name, change, expected] of [
    ["goes on after a clean election", (kafka: TestKafka.Service) => kafka.electLeader(at(0)), "abcd"],
    ["reads a truncated log again", (kafka: TestKafka.Service) => kafka.truncate(at(1)), "abacd"],
    ["reads all of a topic that was made again", (kafka: TestKafka.Service) => kafka.recreateTopic("orders"), "abcd"]
  ] as const) {
    test(name, (kafka) =>
      Effect.gen(function* () {
        const seen: Array<string> = []
        const group = yield* ConsumerGroup.make({ groupId: "billing", outOfRange: "earliest" })
        yield* kafka.produce("orders", values("a", "b"))
        yield* Effect.forkScoped(group.consume("orders", collecting(seen)))
        yield* kafka.awaitCaughtUp("billing")
        yield* group.pauseAll
        yield* Effect.andThen(change(kafka), kafka.produce("orders", values("c", "d")))
        yield* group.resumeAll
        yield* kafka.awaitCaughtUp("billing")
        expect(seen.join("")).toBe(expected)
      })
    )
  }
})

test("a backlog that has not been fetched never reads as no lag", (kafka) =>
  Effect.gen(function* () {
    const group = yield* ConsumerGroup.make({ groupId: "billing" })
    const lag = Effect.map(group.status, ({ claims }) => claims[0]!.lag)
    yield* kafka.produce("orders", numbered(5))
    yield* kafka.delayNext("fetch", "1 second")
    yield* Effect.forkScoped(group.consume("orders", collecting([])))
    yield* kafka.awaitStable("billing")
    expect([undefined, 5]).toContain(yield* lag)
    yield* TestClock.adjust("1 second")
    yield* kafka.awaitCaughtUp("billing")
    expect(yield* lag).toBe(0)
  }))

test("a handler reads back the metadata that it committed, and nothing after it", (kafka) =>
  Effect.gen(function* () {
    const found: Array<string | undefined> = []
    const handler = Handler.make({
      consumeClaim: (session, claim) => {
        found.push(claim.metadata)
        return Stream.runForEach(claim.messages, (message) => session.markMessage(message, "note"))
      }
    })
    yield* kafka.produce("orders", numbered(1))
    expect(yield* kafka.consumeAll({ ...billing, handler })).toEqual([{ topic: "orders", partition: 0, offset: 1 }])
    yield* kafka.consumeAll({ ...billing, handler })
    expect(found.at(-1)).toBe("note")
  }))
