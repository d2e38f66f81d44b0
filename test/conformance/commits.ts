import { Handler, type Session } from "@effect-sarama/consumer"
import { KafkaError, Producer } from "@effect-sarama/core"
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

/** Where the group's next owner starts, and the metadata that it is given. */
const nextOwnerOf = Effect.fnUntraced(function* (world: World) {
  const found = yield* Deferred.make<unknown>()
  const member = yield* world.join(
    Handler.make({
      consumeClaim: (next, claim) =>
        Effect.andThen(Deferred.succeed(found, [claim.initialOffset, claim.metadata]), next.done)
    })
  )
  return yield* Effect.tap(Deferred.await(found), member.stop)
})

const unknownTopic = (topic: string) => KafkaError.make({ _tag: "UnknownTopic", topic, message: `No ${topic}.` })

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

    for (const [what, text] of [
      ["metadata", `{"file":"ü/7"}`],
      ["no metadata", ""],
      ["4,000 bytes of metadata", "ü".repeat(2000)],
      ["metadata that looks like a marker", "x\x1e1,7@0,;"]
    ] as const) {
      test(`keep ${what} whole for the next owner, and hide the marker after it`, 1, function* (world) {
        yield* world.produce(1)
        const { member, seen, session } = yield* joinByHand(world)
        yield* seen.count(1)
        yield* session.markMessage(seen.messages[0]!, text)
        yield* member.stop
        expect((yield* world.storedMetadata).slice(0, text.length + 3)).toBe(`${text}\x1e1,`)
        expect(yield* world.admin.committedOffsets(world.groupId)).toEqual([{ ...world.at(0), offset: 1 }])
        expect(yield* nextOwnerOf(world)).toEqual([1, text])
      })
    }

    test("that have no marker open whole, and move on with the longest metadata", 1, function* (world) {
      const text = `\x1e${"x".repeat(4094)}`
      yield* world.produce(2)
      yield* world.commitAsAnotherClient(2, text)
      expect(yield* nextOwnerOf(world)).toEqual([2, text])

      // The mark passes an aborted transaction by itself, and keeps its metadata.
      const producer = yield* Producer.make({ transactionalId: unique("writer") })
      yield* Effect.flip(
        producer.transaction(Effect.andThen(producer.send({ topic: world.topic, value: "x" }), Effect.fail("abort")))
      )
      const member = yield* world.join(new Seen().handler, { autoCommit: 50 })
      yield* world.committedReaches({ 0: 4 })
      yield* member.stop
      expect(yield* nextOwnerOf(world)).toEqual([4, text])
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
        ["metadata", session.markMessage(seen.messages[1]!, "x".repeat(4001))],
        ["metadata", session.markOffset(world.at(0), 2, "ü".repeat(2001))],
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

    test("hold a mark that was refused once as an unknown topic's", 1, function* (world) {
      let calls = 0
      const via = withMember((member) => ({
        commit: (offsets) =>
          Effect.suspend(() => (++calls === 1 ? Effect.fail(unknownTopic(world.topic)) : member.commit(offsets)))
      }))
      yield* world.produce(1)
      const { member, seen, session } = yield* joinByHand(world, { via })
      yield* seen.count(1)
      yield* Effect.andThen(session.markMessage(seen.messages[0]!), session.commitAsync)
      yield* until("the refusal", () => calls > 0)
      yield* session.commit
      expect(yield* world.committed).toEqual({ 0: 1 })
      expect(yield* member.claims).toMatchObject([{ committed: 1 }])
    })

    test("fail, and the hand-over is not clean, while their topic stays unknown", 1, function* (world) {
      const via = withMember(() => ({ commit: () => Effect.fail(unknownTopic(world.topic)) }))
      yield* world.produce(1)
      const { member, seen, session } = yield* joinByHand(world, { via, commitTimeout: 200 })
      yield* seen.count(1)
      yield* session.markMessage(seen.messages[0]!)
      for (const _ of range(2)) expect((yield* Effect.flip(session.commit)).message).toContain(world.topic)
      yield* member.stop
      expect(member.events("SessionEnded")).toMatchObject([{ committed: false, clean: false }])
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
      expect(sent).toEqual([1, 9, 9])
    })

    test("are not undone by one that timed out and reaches the broker after its retry", 1, function* (world) {
      let late: Effect.Effect<unknown, KafkaError.KafkaError> | undefined
      const via = withMember((member) => ({
        commit: (offsets) =>
          Effect.gen(function* () {
            if (offsets[0]!.offset === 1) {
              late = member.commit(offsets)
              return yield* Effect.fail(timedOut())
            }
            yield* member.commit(offsets)
            if (late !== undefined) yield* late
            late = undefined
          })
      }))
      yield* world.produce(5)
      const { member, seen, session } = yield* joinByHand(world, { via })
      yield* seen.count(5)
      yield* session.markOffset(world.at(0), 1)
      yield* session.commitAsync
      yield* until("a failed commit", () => member.events("CommitFailed").length > 0)
      yield* session.markOffset(world.at(0), 5)
      yield* session.commit
      expect(yield* world.committed).toEqual({ 0: 5 })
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
