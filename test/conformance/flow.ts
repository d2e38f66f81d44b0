import { Handler } from "@effect-sarama/consumer"
import { describe, expect } from "@effect/vitest"
import { Deferred, Effect, Latch } from "effect"
import { marking, range, Seen, type Target, testsOn, until } from "../support/harness.ts"

const kibibyte = Buffer.alloc(1024)
const small = { maxBufferBytes: 256 * 1024, partitionFetchBytes: 32 * 1024 }

export const flow = (target: Target) => {
  const { test, underEach } = testsOn(target)

  describe("a blocked claim", () => {
    test("slows no other, holds a bounded buffer, and shows in status", 3, function* (world) {
      const seen = new Seen()
      const unblocked = yield* Latch.make()
      const handler = Handler.eachMessage((message) =>
        Effect.andThen(
          message.partition === 0 && message.offset === 1 ? unblocked.await : Effect.void,
          seen.record(message)
        )
      )
      const member = yield* world.join(handler, { ...small, autoCommit: 50 })
      for (const round of range(20, 1)) {
        yield* world.produce(50, [0, 1], kibibyte)
        yield* until("partition 1 to keep up", () => seen.offsets(1).length === round * 50)
      }
      yield* world.committedReaches({ 0: 1, 1: 1000 })
      yield* until(
        "the true lag",
        Effect.map(member.claims, ([blocked]) => blocked!.lag === 999)
      )
      const claims = yield* member.claims
      expect(claims).toMatchObject([
        { state: "working", position: 2, mark: 1, committed: 1, highWaterMark: 1000, held: { offset: 1 } },
        { state: "idle", position: 1000, mark: 1000, committed: 1000, lag: 0, bufferedBytes: 0, held: undefined },
        { state: "idle", position: 0, mark: 0, committed: undefined, lag: 0 }
      ])
      expect(claims[0]!.bufferedBytes).toBeGreaterThan(0)
      expect(claims[0]!.bufferedBytes).toBeLessThan(small.maxBufferBytes)

      yield* unblocked.open
      yield* world.committedReaches({ 0: 1000 })
      expect(seen.offsets(0)).toEqual(range(1000))
    })

    underEach("that moves away and comes back flows from the commit", 2, function* (world) {
      const seen = new Seen()
      let isBlocked = true
      const handler = Handler.make({
        consumeClaim: marking((message) => (isBlocked && message.offset === 5 ? Effect.never : seen.record(message)))
      })
      for (const _ of range(10)) yield* world.produce(40, [0, 1], kibibyte)
      const first = yield* world.join(handler, { ...small, drainTimeout: 0 })
      yield* seen.count(10)
      const second = yield* world.join(handler, { ...small, drainTimeout: 0 })
      yield* world.settle([first, second])
      isBlocked = false
      yield* second.stop
      yield* world.committedReaches({ 0: 400, 1: 400 })
      expect([seen.offsets(0), seen.offsets(1)]).toEqual([range(400), range(400)])
    })

    test("takes a message larger than the whole buffer", 1, function* (world) {
      const seen = new Seen()
      yield* world.produce(3, [0], Buffer.alloc(600_000, 1))
      yield* world.join(seen.handler, small)
      yield* seen.count(3)
      expect(seen.messages.map((message) => message.value!.length)).toEqual(Array(3).fill(600_000))
    })
  })

  test("busy claims let timers run between their messages", 4, function* (world) {
    let handled = 0
    const counts = new Set<number>()
    const handler = Handler.eachMessage(() =>
      Effect.sync(() => {
        for (const end = performance.now() + 1; performance.now() < end;);
        handled++
      })
    )
    yield* world.produce(100)
    yield* world.join(handler)
    yield* until("all messages", () => counts.add(handled).has(400))
    expect(counts.size).toBeGreaterThan(20)
  })

  describe("pause", () => {
    test("holds back buffered messages at once, and only of its partitions", 2, function* (world) {
      const seen = new Seen()
      const pause = yield* Deferred.make<Effect.Effect<void, unknown>>()
      const handler = Handler.eachMessage((message) =>
        Effect.andThen(
          message.partition === 0 && message.offset === 2 ? Effect.flatten(Deferred.await(pause)) : Effect.void,
          seen.record(message)
        )
      )
      yield* world.produce(10)
      const member = yield* world.join(handler)
      yield* Deferred.succeed(pause, member.group.pause([world.at(0)]))
      yield* world.committedReaches({ 0: 3, 1: 10 })
      expect(seen.offsets(0)).toEqual([0, 1, 2])
      expect((yield* member.claims).map((claim) => claim.state)).toEqual(["paused", "idle"])
      yield* member.group.resume([world.at(0)])
      yield* seen.count(20)
      expect(seen.offsets(0)).toEqual(range(10))
    })

    test("hundreds of times on a full buffer skips and repeats nothing", 2, function* (world) {
      const seen = new Seen()
      for (const _ of range(25)) yield* world.produce(40, [0, 1], kibibyte)
      let allowance = 0
      const gate = yield* Latch.make()
      const handler = Handler.eachMessage((message) =>
        Effect.andThen(
          Effect.suspend(() => (--allowance < 0 && gate.closeUnsafe(), gate.await)),
          seen.record(message)
        )
      )
      const member = yield* world.join(handler, small)
      yield* world.settle([member])
      for (const round of range(300)) {
        yield* round % 2 ? member.group.pauseAll : member.group.pause([world.at(0)])
        allowance = 3
        yield* gate.open
        yield* Effect.sleep(1)
        yield* member.group.resumeAll
        yield* Effect.sleep(1)
      }
      allowance = Infinity
      yield* gate.open
      yield* world.committedReaches({ 0: 1000, 1: 1000 })
      expect([seen.offsets(0), seen.offsets(1)]).toEqual([range(1000), range(1000)])
    })

    underEach("survives rebalances, and pauseAll covers partitions gained later", 2, function* (world) {
      const seen = new Seen()
      const other = yield* world.join(new Seen().handler)
      const member = yield* world.join(seen.handler)
      yield* member.group.pauseAll
      yield* world.settle([member, other])
      yield* other.stop
      yield* world.settle([member])
      yield* world.produce(2)
      yield* member.group.resume([world.at(1)])
      yield* world.committedReaches({ 1: 2 })
      expect(seen.offsets(0)).toEqual([])
      yield* member.group.resumeAll
      yield* seen.count(4)
    })
  })

  describe("stallTimeout", () => {
    const hangAt = (offset: number) => (message: { offset: number }) =>
      message.offset === offset ? Effect.never : Effect.void
    for (const [kind, handler] of [
      ["a claim", Handler.make({ consumeClaim: marking(hangAt(2)) })],
      ["eachMessage", Handler.eachMessage(hangAt(2))],
      ["a concurrent eachMessage", Handler.eachMessage(hangAt(2), { ordering: "none" })],
      ["eachBatch", Handler.eachBatch(([first]) => hangAt(2)(first), { maxSize: 1 })]
    ] as const) {
      test(`fails consume when ${kind} holds a message, and names it`, 2, function* (world) {
        yield* world.produce(5, [1])
        const member = yield* world.join(handler, { stallTimeout: 1000, drainTimeout: 500 })
        yield* until(
          "the stall in status",
          Effect.map(member.claims, (claims) =>
            claims.some(({ partition, state }) => partition === 1 && state === "stalled")
          )
        )
        const error = yield* member.error
        expect(error.reason).toMatchObject({ _tag: "Stalled", ...world.at(1), offset: 2 })
        expect(error.message).toContain(`${world.topic}/1 has held offset 2`)
        expect(yield* world.committed).toEqual({ 1: 2 })
      })
    }

    for (const [kind, handler] of [
      ["a claim that never pulls", Handler.make({ consumeClaim: () => Effect.never })],
      ["a setup that never returns", Handler.make({ setup: () => Effect.never, consumeClaim: marking() })]
    ] as const) {
      test(`fails consume for ${kind}`, 1, function* (world) {
        yield* world.produce(1)
        const member = yield* world.join(handler, { stallTimeout: 300, drainTimeout: 0 })
        expect((yield* member.error).reason._tag).toBe("Stalled")
      })
    }

    test("spares claims that are idle, paused, or slow but moving", 3, function* (world) {
      const seen = new Seen()
      const handler = Handler.eachMessage((message) => Effect.delay(seen.record(message), 100))
      const member = yield* world.join(handler, { stallTimeout: 1500 })
      yield* member.group.pause([world.at(0)])
      yield* world.produce(35, [1])
      yield* world.produce(1, [0])
      yield* seen.count(35)
      yield* member.group.resumeAll
      yield* seen.count(36)
      yield* member.stop
    })
  })
}
