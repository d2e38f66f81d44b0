import { Handler } from "@effect-sarama/consumer"
import { Codec, Topic } from "@effect-sarama/core"
import { describe, expect } from "@effect/vitest"
import { Cause, Effect, Exit, Fiber, Schema, Stream } from "effect"
import { type Target, testsOn, until } from "../support/harness.ts"

export const ordersIn = (name: string) =>
  Topic.make(name, { key: Codec.text, value: Codec.nullable(Codec.json(Schema.Struct({ cents: Schema.Int }))) })

export const typed = (target: Target) => {
  const { test } = testsOn(target)

  describe("typed messages", () => {
    test("arrive as they were encoded, and can be marked, after a seek too", 1, function* (world) {
      const orders = ordersIn(world.topic)
      const records = [
        { key: "é", value: { cents: 5 }, headers: [["trace", Buffer.from("t")]] as const, timestamp: Date.now() },
        { key: "", value: null }
      ]
      yield* world.producer.sendAll(yield* Effect.forEach(records, orders.encode))
      const seen: Array<unknown> = []
      const member = yield* world.join(
        Handler.make({
          consumeClaim: (session, claim) =>
            Stream.runForEach(Stream.mapEffect(claim.messages, orders.decode), (order) =>
              seen.push(order) === 2 ? session.seek(claim, 0) : session.markMessage(order)
            )
        })
      )
      yield* until("each message twice", () => seen.length === 4)
      yield* member.stop
      expect(seen).toMatchObject([...records, ...records])
      expect(yield* world.committed).toEqual({ 0: 2 })
    })

    test("stop the consumer at one that does not decode, with nothing skipped", 1, function* (world) {
      const values = ['{"cents":1}', '{"cents":"s3cret"}', '{"cents":3}']
      yield* world.producer.sendAll(values.map((value) => ({ topic: world.topic, key: "k", value })))
      const exit = yield* Fiber.await((yield* world.join(Handler.eachMessage(ordersIn(world.topic).decode))).fiber)
      const cause = Exit.isFailure(exit) ? exit.cause : Cause.empty
      expect(Cause.squash(cause)).toMatchObject({ _tag: "DecodeError", ...world.at(0), offset: 1 })
      expect(Cause.pretty(cause) + world.logs.join()).not.toContain("s3cret")
      expect(yield* world.committed).toEqual({ 0: 1 })
    })
  })
}
