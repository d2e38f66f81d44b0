import { Handler } from "@effect-sarama/consumer"
import type { Message, Partition } from "@effect-sarama/core"
import { describe, expect } from "@effect/vitest"
import { Effect, Stream } from "effect"
import {
  kafkaErrorOf,
  marking,
  range,
  Seen,
  type Target,
  testsOn,
  timedOut,
  until,
  withAdmin,
  withMember
} from "../support/harness.ts"
import { kinds } from "../support/handlerKinds.ts"

export const positions = (target: Target) => {
  const { test, underEach } = testsOn(target)

  describe("the start of a claim", () => {
    test(`at "latest" skips history, but neither what a restart nor what growth would miss`, 2, function* (world) {
      const seen = new Seen()
      yield* world.produce(3, [0])
      const first = yield* world.join(seen.handler, { initialOffset: "latest", autoCommit: false })
      yield* world.settle([first])
      expect(yield* world.committed).toEqual({ 0: 3, 1: 0 })
      yield* first.stop

      yield* world.admin.growTopic(world.topic, 3)
      yield* world.produce(1, [0, 1, 2])
      yield* world.join(seen.handler, { initialOffset: "latest" })
      yield* seen.count(3)
      expect(range(3).map((partition) => seen.offsets(partition))).toEqual([[3], [0], [0]])
    })

    underEach(`at "latest" replays no history when five members start together`, 6, function* (world) {
      const seen = new Seen()
      yield* world.produce(5)
      yield* world.settle(yield* Effect.forEach(range(5), () => world.join(seen.handler, { initialOffset: "latest" })))
      yield* world.produce(1)
      yield* seen.count(6)
      expect(seen.messages.map((message) => message.offset)).toEqual(Array(6).fill(5))
    })

    test(`at "latest" looks again after a commit whose answer was lost`, 1, function* (world) {
      const seen = new Seen()
      let isFirst = true
      const via = withMember((member) => ({
        commit: (offsets) =>
          Effect.andThen(member.commit(offsets), () =>
            isFirst ? ((isFirst = false), Effect.andThen(world.produce(1), Effect.fail(timedOut()))) : Effect.void
          )
      }))
      yield* world.produce(2)
      yield* world.join(seen.handler, { initialOffset: "latest", via })
      yield* seen.count(1)
      expect(seen.offsets()).toEqual([2])
    })

    test(`under "fail" needs a committed offset or a seek`, 1, function* (world) {
      const seen = new Seen()
      yield* world.produce(3)
      const refused = yield* world.join(seen.handler, { initialOffset: "fail" })
      expect((yield* refused.error).reason).toMatchObject({ _tag: "NoOffset", ...world.at(0) })
      const handler = Handler.make({
        setup: (session) => session.seek(world.at(0), 1),
        consumeClaim: marking(seen.record)
      })
      yield* world.join(handler, { initialOffset: "fail" })
      yield* seen.count(2)
      expect(seen.offsets()).toEqual([1, 2])
    })

    test("is the commit even when its look-up fails or is slow", 1, function* (world) {
      const seen = new Seen()
      yield* world.produce(5)
      yield* world.admin.resetOffsets(world.groupId, world.topic, 3)
      let attempts = 0
      const via = withAdmin((admin) => ({
        committed: (...args) =>
          Effect.suspend(() =>
            ++attempts <= 3 ? Effect.fail(timedOut()) : Effect.delay(admin.committed(...args), 300)
          )
      }))
      yield* world.join(seen.handler, { via })
      yield* seen.count(2)
      expect(seen.offsets()).toEqual([3, 4])
      expect(world.logs).toEqual([expect.stringContaining("Still trying to look up")])
    })

    for (const lookUp of ["listOffsets", "committed"] as const) {
      test(`does not wait for another partition, whose ${lookUp} fails`, 3, function* (world) {
        const seen = new Seen()
        let isBroken = true
        const check = (partitions: ReadonlyArray<Partition.TopicPartition> = []) =>
          Effect.suspend(() =>
            isBroken && partitions.some(({ partition }) => partition === 1) ? Effect.fail(timedOut()) : Effect.void
          )
        const via = withAdmin((admin) =>
          lookUp === "committed"
            ? { committed: (...args) => Effect.andThen(check(args[1]), admin.committed(...args)) }
            : { listOffsets: (...args) => Effect.andThen(check(args[0]), admin.listOffsets(...args)) }
        )
        yield* world.produce(2)
        const member = yield* world.join(seen.handler, { via })
        yield* world.committedReaches({ 0: 2, 2: 2 })
        expect(seen.offsets(1)).toEqual([])
        expect((yield* member.group.status).state).not.toBe("running")
        isBroken = false
        yield* world.settle([member])
        yield* seen.count(6)
        expect(seen.offsets(1)).toEqual([0, 1])
      })
    }
  })

  describe("seek", () => {
    test("in setup, forwards, backwards and to a time gives the message asked for", 1, function* (world) {
      const seen = new Seen()
      const start = Date.now() - 100_000
      const jumps = new Map([
        [4, 12],
        [12, 1],
        [1, { timestamp: start + 7500 }],
        [8, "earliest"],
        [0, "latest"]
      ] as Array<[number, any]>)
      const handler = Handler.make({
        setup: (session) => session.seek(world.at(0), 4),
        consumeClaim: (session, claim) =>
          marking((message) =>
            Effect.andThen(
              jumps.has(message.offset) ? session.seek(claim, jumps.get(message.offset)) : Effect.void,
              seen.record(message)
            )
          )(session, claim)
      })
      yield* world.producer.sendAll(
        range(20).map((index) => ({ topic: world.topic, value: "x", timestamp: start + index * 1000 }))
      )
      const member = yield* world.join(handler)
      yield* seen.count(5)
      yield* world.produce(1)
      yield* seen.count(6)
      yield* member.stop
      expect(seen.offsets()).toEqual([4, 12, 1, 8, 0, 20])
      expect(yield* world.committed).toEqual({ 0: 21 })
    })

    test("moves the commit back, and ignores marks for earlier deliveries", 1, function* (world) {
      const marks: Array<number> = []
      const handler = Handler.make({
        consumeClaim: (session, claim) =>
          Effect.gen(function* () {
            const pull = yield* Stream.toPull(claim.messages)
            const take = (count: number) => Effect.forEach(range(count), () => Effect.map(pull, ([message]) => message))
            const report = Effect.flatMap(Effect.andThen(session.commit, world.committed), (offsets) =>
              Effect.sync(() => marks.push(offsets[0]!))
            )
            const old: Array<Message.Message> = yield* take(6)
            yield* Effect.andThen(session.markMessage(old[3]!), report)
            yield* Effect.andThen(session.seek(claim, 1), report)
            const fresh = yield* take(4)
            yield* Effect.all([session.markMessage(old[2]!), session.markOffset(claim, 6), report])
            yield* Effect.andThen(session.markMessage({ ...fresh[1]!, value: null }), report)
            yield* session.done
          })
      })
      yield* world.produce(8)
      yield* world.join(handler, { autoCommit: false })
      yield* until("four reports", () => marks.length === 4)
      expect(marks).toEqual([4, 1, 1, 3])
    })

    test("counts the mark of a rebuilt message once its offset has been delivered again", 1, function* (world) {
      const marks: Array<number | undefined> = []
      const handler = Handler.make({
        consumeClaim: (session, claim) =>
          Effect.gen(function* () {
            const pull = yield* Stream.toPull(claim.messages)
            const take = (count: number) => Effect.forEach(range(count), () => Effect.map(pull, ([message]) => message))
            const mark = (message: Message.Message) =>
              Effect.all([session.markMessage(message), session.commit]).pipe(
                Effect.andThen(world.committed),
                Effect.map((offsets) => marks.push(offsets[0]))
              )
            const rebuilt = (message: Message.Message) => Object.fromEntries(Object.entries(message)) as Message.Message
            const old = yield* take(6)
            yield* session.seek(claim, 1)
            yield* mark(rebuilt(old[2]!))
            const fresh = yield* take(3)
            yield* mark(rebuilt(fresh[0]!))
            yield* mark(old[3]!)
            yield* mark(rebuilt(old[5]!))
            yield* mark(rebuilt(fresh[2]!))
            yield* session.done
          })
      })
      yield* world.produce(8)
      yield* world.join(handler, { autoCommit: false })
      yield* until("five marks", () => marks.length === 5)
      expect(marks).toEqual([1, 2, 2, 2, 4])
    })

    test("past the end of the log fails, and commits nothing", 1, function* (world) {
      const seen = new Seen()
      const handler = Handler.make({
        setup: (session) =>
          Effect.map(Effect.exit(session.seek(world.at(0), 50)), (exit) =>
            expect(kafkaErrorOf(exit).reason._tag).toBe("OutOfRange")
          ),
        consumeClaim: marking(seen.record)
      })
      yield* world.produce(2)
      const member = yield* world.join(handler)
      yield* seen.count(2)
      yield* member.stop
      expect(yield* world.committed).toEqual({ 0: 2 })
    })
  })

  describe("when unread messages were deleted", () => {
    for (const outOfRange of [undefined, "earliest", "latest"] as const) {
      test(
        outOfRange ? `"${outOfRange}" goes on, says so, and commits again` : "consume fails and names the gap",
        1,
        function* (world) {
          const seen = new Seen()
          yield* world.produce(10)
          yield* world.admin.resetOffsets(world.groupId, world.topic, 2)
          yield* world.admin.deleteRecords([{ ...world.at(0), offset: 6 }])
          const member = yield* world.join(seen.handler, { outOfRange, autoCommit: 50 })
          if (outOfRange === undefined) {
            const error = yield* member.error
            expect(error.reason).toMatchObject({ _tag: "OutOfRange", ...world.at(0), offset: 2 })
            expect(error.message).toContain("offsets 2 to 5 were deleted")
            expect(yield* world.committed).toEqual({ 0: 2 })
            return
          }
          const to = outOfRange === "earliest" ? 6 : 10
          yield* world.committedReaches({ 0: 10 })
          yield* world.produce(1)
          yield* world.committedReaches({ 0: 11 })
          expect(seen.offsets()).toEqual(range(11 - to, to))
          expect(member.events("OffsetReset")).toEqual([{ _tag: "OffsetReset", ...world.at(0), from: 2, to }])
          expect(world.logs.join()).toContain("out of range")
        }
      )
    }

    for (const kind of [kinds.eachMessage, kinds.transactional, kinds.sql]) {
      test(`a reset to "latest" under ${kind.name} is kept, so a restart skips no more`, 1, function* (world) {
        const seen = new Seen()
        const join = yield* kind.on(world)
        yield* world.produce(2)
        const first = yield* join(seen.record, { autoCommit: 50 })
        yield* world.committedReaches({ 0: 2 })
        yield* first.stop
        yield* world.produce(8)
        yield* world.admin.deleteRecords([{ ...world.at(0), offset: 6 }])
        const second = yield* join(seen.record, { outOfRange: "latest" })
        yield* until("the reset", () => second.events("OffsetReset").length > 0)
        yield* world.committedReaches({ 0: 10 })
        yield* second.stop
        yield* world.produce(2)
        const third = yield* join(seen.record, { outOfRange: "latest", autoCommit: 50 })
        yield* world.committedReaches({ 0: 12 })
        expect([seen.offsets(), third.events("OffsetReset")]).toEqual([[0, 1, 10, 11], []])
      })
    }

    test("under a paused claim, the gap is found on resuming", 1, function* (world) {
      const member = yield* world.join(new Seen().handler)
      yield* member.group.pauseAll
      yield* world.settle([member])
      yield* world.produce(5)
      yield* world.admin.deleteRecords([{ ...world.at(0), offset: 3 }])
      yield* member.group.resumeAll
      expect((yield* member.error).message).toContain("offsets 0 to 2 were deleted")
    })
  })
}
