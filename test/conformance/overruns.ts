import { Handler } from "@effect-sarama/consumer"
import { describe, expect } from "@effect/vitest"
import { Effect, Schedule } from "effect"
import { Seen, type Target, testsOn, unique, type World } from "../support/harness.ts"

/** Copies each batch; its first `slowCalls` calls keep writing until the broker has ended their transaction. */
const slowRelay = (world: World, topic: string, slowCalls: number) => {
  let calls = 0
  return Handler.transactional(
    (_, producer) =>
      ++calls <= slowCalls
        ? Effect.repeat(producer.send({ topic, value: "late" }), Schedule.spaced(100))
        : producer.send({ topic, value: "in time" }),
    { transactionalId: world.groupId, transactionTimeout: "2 seconds" }
  )
}

export const overruns = (target: Target) => {
  const { test } = testsOn(target)

  describe("a transaction that outlasts transactionTimeout", () => {
    test("is done again by a new producer", 1, function* (world) {
      const output = yield* world.createTopic(1)
      const seen = new Seen()
      yield* world.produce(1)
      yield* world.join(seen.handler, { groupId: unique("reader"), topics: [output] })
      const member = yield* world.join(slowRelay(world, output, 1))
      yield* world.committedReaches({ 0: 1 })
      yield* seen.count(1)
      yield* member.stop
      expect(seen.messages.map((message) => String(message.value))).toEqual(["in time"])
    })

    test("stops the consumer if it does so every time", 1, function* (world) {
      yield* world.produce(1)
      const member = yield* world.join(slowRelay(world, yield* world.createTopic(1), Infinity))
      expect((yield* member.error).reason._tag).toBe("Fenced")
      expect(yield* world.committed).toEqual({})
    })
  })
}
