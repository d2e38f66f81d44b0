import { Handler, type Session } from "@effect-sarama/consumer"
import { Producer } from "@effect-sarama/core"
import { describe, expect } from "@effect/vitest"
import { Deferred, Effect, Stream } from "effect"
import {
  kafkaErrorOf,
  marking,
  range,
  Seen,
  type Target,
  testsOn,
  timedOut,
  unique,
  until,
  withMember,
  type World
} from "../support/harness.ts"

/** Joins with a handler that marks nothing, and gives the test its session. */
const joinByHand = Effect.fnUntraced(function* (world: World, options: Parameters<World["join"]>[1] = {}) {
  const seen = new Seen()
  const started = yield* Deferred.make<Session.Session>()
  const handler = Handler.make({
    setup: (session) => Deferred.succeed(started, session),
    consumeClaim: (_, claim) => Stream.runForEach(claim.messages, seen.record)
  })
  const member = yield* world.join(handler, { autoCommit: false, ...options })
  return { member, seen, session: yield* Deferred.await(started) }
})

export const commits = (target: Target) => {
  const { test, underEach } = testsOn(target)

  describe("commits", () => {
    test("carry marks at an interval, and never what was only delivered", 1, function* (world) {
      yield* world.produce(5)
      const { member, seen, session } = yield* joinByHand(world, { autoCommit: 50 })
      yield* seen.count(5)
      yield* session.markMessage(seen.messages[2]!)
      yield* session.markMessage(seen.messages[0]!)
      yield* world.committedReaches({ 0: 3 })
      yield* member.stop
      expect(yield* world.committed).toEqual({ 0: 3 })
      expect(member.events("Committed")).toHaveLength(1)
    })

    test("are acknowledged when commit returns, and are events after commitAsync", 1, function* (world) {
      yield* world.produce(5)
      const { member, seen, session } = yield* joinByHand(world)
      yield* seen.count(5)
      yield* session.markOffset(world.at(0), 2)
      expect(yield* world.committed).toEqual({})
      yield* session.commit
      expect(yield* world.committed).toEqual({ 0: 2 })

      yield* session.markOffset(world.at(0), 4)
      yield* session.commitAsync
      const event = yield* until("the second commit", () => member.events("Committed")[1])
      expect(event.offsets).toEqual([{ ...world.at(0), offset: 4 }])
      expect(yield* world.committed).toEqual({ 0: 4 })
    })

    test("keep metadata whole for the next owner", 1, function* (world) {
      yield* world.produce(1)
      const { member, seen, session } = yield* joinByHand(world)
      yield* seen.count(1)
      yield* session.markMessage(seen.messages[0]!, `{"file":"ü/7"}`)
      yield* member.stop
      const found = yield* Deferred.make<unknown>()
      yield* world.join(
        Handler.make({
          consumeClaim: (next, claim) =>
            Effect.andThen(Deferred.succeed(found, [claim.initialOffset, claim.metadata]), next.done)
        })
      )
      expect(yield* Deferred.await(found)).toEqual([1, `{"file":"ü/7"}`])
    })

    test("refuse a bad mark by name, and lose no good one", 1, function* (world) {
      yield* world.produce(2)
      const { seen, session } = yield* joinByHand(world)
      yield* seen.count(2)
      yield* session.markMessage(seen.messages[0]!)
      for (const [field, call] of [
        ["next", session.markOffset(world.at(0), NaN)],
        ["next", session.markOffset(world.at(0), "2" as never)],
        ["topicPartition.partition", session.markOffset({ topic: world.topic } as never, 2)],
        ["metadata", session.markMessage(seen.messages[1]!, "x".repeat(5000))],
        ["position", session.seek(world.at(0), -1)],
        ["position.timestamp", session.seek(world.at(0), { timestamp: NaN })]
      ] as const) {
        expect(kafkaErrorOf(yield* Effect.exit(call)).reason).toMatchObject({ _tag: "InvalidConfig", field })
      }
      yield* session.markOffset(world.at(7), 1)
      expect(world.logs.join()).toContain("does not claim it")
      yield* session.commit
      expect(yield* world.committed).toEqual({ 0: 1 })
    })

    test("go one at a time, and a retry carries the newest mark", 1, function* (world) {
      const sent: Array<number> = []
      const answer = yield* Deferred.make<void>()
      const via = withMember((member) => ({
        commit: (offsets) =>
          Effect.suspend(() =>
            sent.push(offsets[0]!.offset) === 1
              ? Effect.andThen(Deferred.await(answer), Effect.fail(timedOut()))
              : member.commit(offsets)
          )
      }))
      yield* world.produce(9)
      const { seen, session } = yield* joinByHand(world, { via })
      yield* seen.count(9)
      for (const next of [1, 5, 9]) {
        yield* session.markOffset(world.at(0), next)
        yield* session.commitAsync
        yield* until("a commit in flight", () => sent.length > 0)
      }
      yield* Effect.all([session.commit, Deferred.succeed(answer, undefined)], { concurrency: 2 })
      expect(sent).toEqual([1, 9])
    })

    test("fail within commitTimeout, naming the offsets, when no answer comes", 1, function* (world) {
      yield* world.produce(1)
      const via = withMember(() => ({ commit: () => Effect.never }))
      const { seen, session } = yield* joinByHand(world, { via, commitTimeout: 200 })
      yield* seen.count(1)
      yield* session.markMessage(seen.messages[0]!)
      const error = yield* Effect.flip(session.commit)
      expect(error.reason._tag).toBe("TimedOut")
      expect(error.message).toContain(`${world.topic}/0 at 1`)
    })

    test("are not taken for acknowledged when the broker refuses one topic of two", 1, function* (world) {
      const gone = `${world.topic}-gone`
      const via = withMember((member) => ({
        commit: (offsets) => member.commit([...offsets, { topic: gone, partition: 0, offset: 1, metadata: "" }])
      }))
      yield* world.produce(1)
      const { member, seen, session } = yield* joinByHand(world, { via, commitTimeout: 200 })
      yield* seen.count(1)
      yield* Effect.andThen(session.markMessage(seen.messages[0]!), session.commitAsync)
      const outcome = yield* until("an outcome", () => member.log.find(({ _tag }) => _tag.startsWith("Commit")))
      expect(outcome).toMatchObject({ _tag: "CommitFailed", error: { reason: { _tag: "UnknownTopic", topic: gone } } })
    })

    underEach("never go down when sixteen claims commit each message and members come and go", 16, function* (world) {
      const seen = new Seen()
      const acknowledged = new Map<number, number>()
      const via = withMember((member) => ({
        commit: (offsets) =>
          Effect.map(member.commit(offsets), () => {
            for (const { offset, partition } of offsets) {
              expect(offset).toBeGreaterThanOrEqual(acknowledged.get(partition) ?? 0)
              acknowledged.set(partition, offset)
            }
          })
      }))
      const handler = Handler.make({
        consumeClaim: (session, claim) =>
          Stream.runForEach(claim.messages, (message) =>
            Effect.all([seen.record(message), session.markMessage(message), session.commit])
          )
      })
      const join = world.join(handler, { autoCommit: false, via })
      let rounds = 0
      let isFeeding = true
      const feed = Effect.whileLoop({
        while: () => isFeeding,
        body: () => Effect.delay(world.produce(1), 40),
        step: () => rounds++
      })
      const churn = Effect.gen(function* () {
        const members = [yield* join]
        for (const change of ["join", "join", "leave", "join", "leave"]) {
          yield* world.settle(members)
          if (change === "join") members.push(yield* join)
          else yield* members.shift()!.stop
        }
        yield* world.settle(members)
        isFeeding = false
      })
      yield* Effect.all([feed, churn], { concurrency: 2 })
      yield* world.committedReaches(Object.fromEntries(range(16).map((partition) => [partition, rounds])))
      for (const partition of range(16)) expect(seen.offsets(partition)).toEqual(range(rounds))
    })

    test("pass transaction markers, and hand over no aborted message", 1, function* (world) {
      const producer = yield* Producer.make({ transactionalId: unique("writer") })
      const send = (value: string) => producer.send({ topic: world.topic, value })
      const seen = new Seen()
      yield* producer.transaction(send("kept"))
      const member = yield* world.join(seen.handler, { autoCommit: 50 })
      yield* world.committedReaches({ 0: 2 })
      yield* Effect.ignore(producer.transaction(Effect.andThen(send("dropped"), Effect.fail("abort"))))
      yield* world.committedReaches({ 0: 4 })
      expect(seen.messages.map((message) => String(message.value))).toEqual(["kept"])
      expect(yield* member.claims).toMatchObject([{ lag: 0, state: "idle" }])
    })
  })

  describe("a claim's stream", () => {
    for (const kind of ["messages", "batches"] as const) {
      test(`of ${kind} starts again at the mark under Effect.retry`, 1, function* (world) {
        const seen = new Seen()
        const failing = new Set([2, 6])
        const handler = Handler.make({
          consumeClaim: (session, claim) => {
            const messages = kind === "messages" ? claim.messages : Stream.flattenIterable(claim.batches)
            const work = marking((message) =>
              failing.delete(message.offset) ? Effect.fail("flaky") : seen.record(message)
            )
            return Effect.retry(work(session, { messages }), { times: 2 })
          }
        })
        yield* world.produce(10)
        yield* world.join(handler, { maxBatchSize: 4, autoCommit: 50 })
        yield* world.committedReaches({ 0: 10 })
        expect(seen.offsets()).toEqual(range(10))
      })
    }

    test("reads again what an earlier run took but did not mark", 1, function* (world) {
      const seen = new Seen()
      const handler = Handler.make({
        consumeClaim: (session, claim) =>
          Effect.andThen(
            Stream.runForEach(Stream.take(claim.messages, 3), seen.record),
            marking(seen.record)(session, claim)
          )
      })
      yield* world.join(handler)
      for (const count of [1, 2, 6]) yield* Effect.andThen(world.produce(1), seen.count(count))
      expect(seen.offsets()).toEqual([0, 1, 2, 0, 1, 2])
    })
  })
}
