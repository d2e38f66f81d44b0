import { Handler } from "@effect-sarama/consumer"
import { describe, expect } from "@effect/vitest"
import { Effect } from "effect"
import { marking, range, Seen, type Target, testsOn, unique, until } from "../support/harness.ts"

export const byTopic = (target: Target) => {
  const { test } = testsOn(target)

  describe("byTopic", () => {
    test("gives each topic its own kind of handler, and commits them all", 2, function* (world) {
      const [batched, relayed, alsoRelayed, manual] = yield* Effect.forEach(range(4), () => world.createTopic(1))
      const topics = [world.topic, batched!, relayed!, alsoRelayed!, manual!]
      const seen = new Map<string, Array<string>>()
      const note = (kind: string, { topic }: { topic: string }) =>
        Effect.sync(() => seen.getOrInsert(kind, []).push(topic))
      // One value under two topics is one producer, which would otherwise fence itself.
      const relay = Handler.transactional(([first]) => note("relay", first), { transactionalId: unique("relay") })
      const handler = Handler.byTopic({
        [world.topic]: Handler.eachMessage((message) => note("each", message)),
        [batched!]: Handler.eachBatch(([first]) => note("batch", first)),
        [relayed!]: relay,
        [alsoRelayed!]: relay,
        [manual!]: Handler.byTopic({
          [manual!]: Handler.perPartition({ consumeClaim: marking((message) => note("manual", message)) })
        })
      })
      yield* world.producer.sendAll(topics.map((topic) => ({ topic, value: "x" })))
      const member = yield* world.join(handler, { topics, autoCommit: 50 })
      yield* until(
        "a commit in each topic",
        Effect.map(world.admin.committedOffsets(world.groupId), (all) => all.filter((it) => it.offset > 0).length === 5)
      )
      yield* member.stop
      expect(Object.fromEntries(seen.entries().map(([kind, all]) => [kind, all.toSorted()]))).toEqual({
        each: [world.topic],
        batch: [batched],
        relay: [relayed!, alsoRelayed!].toSorted(),
        manual: [manual]
      })
    })

    test("refuses, before joining, Handler.make and a named topic with no handler", 1, function* (world) {
      const { handler } = new Seen()
      for (const [handlers, field, text] of [
        [{ [world.topic]: Handler.make({ consumeClaim: marking() }) }, `handlers.${world.topic}`, "perPartition"],
        [{ other: handler }, "handler", world.topic],
        [{ [world.topic]: () => Effect.void }, `handlers.${world.topic}`, "must come from"],
        [{ "a b": handler }, "handlers", "topic name"],
        [{}, "handlers", "a handler for each topic"]
      ] as const) {
        const member = yield* world.join(Handler.byTopic(handlers as Record<string, Handler.Handler>))
        const message = expect.stringContaining(text)
        expect((yield* member.error).reason).toEqual({ _tag: "InvalidConfig", field, message })
        expect(member.log).toEqual([])
      }
    })

    test("fails for a topic that a pattern finds, and commits nothing there", 1, function* (world) {
      const found = yield* world.createTopic(1, `${world.topic}-found`)
      yield* world.producer.sendAll(range(2).map(() => ({ topic: found, value: "x" })))
      const handler = Handler.byTopic({ [world.topic]: new Seen().handler })
      const member = yield* world.join(handler, { topics: new RegExp(`^${world.topic}`), initialOffset: "latest" })
      expect((yield* member.error).reason).toMatchObject({
        _tag: "InvalidConfig",
        message: expect.stringContaining(found)
      })
      expect((yield* world.admin.committedOffsets(world.groupId)).map(({ topic }) => topic)).not.toContain(found)
    })
  })
}
