import { Handler } from "@effect-sarama/consumer"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect } from "@effect/vitest"
import { Cause, Clock, Effect, Exit, Fiber, Latch, Layer } from "effect"
import { RateLimiter } from "effect/persistence"
import { callingKinds } from "../../support/handlerKinds.ts"
import { range, Seen, seriesOf, testsOn } from "../../support/harness.ts"
import { virtual } from "../../support/memoryTarget.ts"

const { test } = testsOn(virtual)
const aWhile = Effect.sleep("2 seconds")

describe.each(callingKinds)("before, under $name,", (kind) => {
  test("waits out a dependency for ten minutes, as a gauge shows", 1, function* (world) {
    const seen = new Seen()
    const isUp = yield* Latch.make(false)
    const waited = Effect.map(seriesOf(world.groupId), (series) => series["waiting_seconds partition=0"]?.["value"])
    yield* world.produce(3)
    const member = yield* (yield* kind.on(world))(seen.record, { before: () => isUp.await })
    expect(yield* Effect.delay(waited, "601 seconds")).toBeCloseTo(600, -1)
    yield* Effect.andThen(isUp.open, Effect.sleep("6 seconds"))
    expect([seen.offsets(), yield* waited]).toEqual([range(3), 0])
    yield* member.stop
    expect(yield* waited).toBeUndefined()
  })

  test("runs in offset order, one at a time, and holds up no other partition", 2, function* (world) {
    const seen = new Seen()
    const steps: Array<string> = []
    const before = (offset: number, partition: number) =>
      partition === 1
        ? Effect.never
        : Effect.suspend(() => (steps.push(`from ${offset}`), Effect.sleep(100 - 30 * offset))).pipe(
            Effect.map(() => steps.push(`to ${offset}`))
          )
    yield* world.produce(3, [1, 0])
    yield* Effect.andThen((yield* kind.on(world))(seen.record, { before, maxSize: 1 }), aWhile)
    expect(steps).toEqual(range(3).flatMap((offset) => [`from ${offset}`, `to ${offset}`]))
    expect([seen.offsets(0), seen.offsets(1)]).toEqual([range(3), []])
  })

  test("fails the handler at its message", 1, function* (world) {
    const seen = new Seen()
    yield* world.produce(4)
    const before = (offset: number) => (offset === 2 ? Effect.fail("refused") : Effect.void)
    const member = yield* (yield* kind.on(world))(seen.record, { before, maxSize: 1 })
    const exit = yield* Fiber.await(member.fiber)
    expect(Exit.isFailure(exit) && Cause.squash(exit.cause)).toBe("refused")
    expect([seen.offsets(), yield* world.committed]).toEqual([[0, 1], { 0: 2 }])
    expect(world.logs.join()).toContain("/0 at offset 2")
  })

  test("is interrupted at once by a rebalance, and its resources are released", 1, function* (world) {
    let open = 0
    const before = () =>
      Effect.acquireRelease(
        Effect.sync(() => open++),
        () => Effect.sync(() => open--)
      ).pipe(Effect.andThen(Effect.never))
    yield* world.produce(1)
    const member = yield* Effect.tap((yield* kind.on(world))(new Seen().record, { before }), aWhile)
    yield* Effect.andThen((yield* TestKafka.TestKafka).rebalance(world.groupId), Effect.sleep(10))
    expect(member.events("SessionEnded")).toMatchObject([{ clean: true }])
    expect(open).toBe(1)
  })

  test("starts no call in a pause that came while it waited", 1, function* (world) {
    const seen = new Seen()
    yield* world.produce(1)
    const member = yield* (yield* kind.on(world))(seen.record, { before: () => Effect.sleep(5000) })
    yield* Effect.all([aWhile, member.group.pauseAll, Effect.sleep("1 minute")])
    expect(seen.offsets()).toEqual([])
    yield* Effect.andThen(member.group.resumeAll, aWhile)
    expect(seen.offsets()).toEqual([0])
  })

  test("does not excuse the call that follows it", 1, function* (world) {
    yield* world.produce(1)
    const member = yield* (yield* kind.on(world))(() => Effect.never, { before: () => Effect.sleep("4 minutes") })
    expect((yield* Effect.delay(member.group.status, "8 minutes")).state).toBe("running")
    expect((yield* member.error).reason).toMatchObject({ _tag: "Stalled", offset: 0 })
  })
})

test("before limits the rate of calls with Effect's RateLimiter", 3, function* (world) {
  const context = yield* Layer.build(Layer.provide(RateLimiter.layer, RateLimiter.layerStoreMemory))
  const limiter = yield* Effect.provide(RateLimiter.RateLimiter, context)
  const times: Array<number> = []
  const limit = { key: "api", limit: 10, window: "1 second", algorithm: "token-bucket" } as const
  yield* world.produce(20)
  const handler = Handler.eachMessage(() => Effect.map(Clock.currentTimeMillis, (now) => times.push(now)), {
    before: () => RateLimiter.sleep(limiter, limit)
  })
  yield* Effect.andThen(world.join(handler), Effect.sleep("10 seconds"))
  expect(times).toHaveLength(60)
  expect(times.at(-1)! - times[0]!).toBeCloseTo(5000, -3)
})

test("a partial batch is still handed over at a clean end, if before does not wait", 1, function* (world) {
  const sizes: Array<number> = []
  yield* world.produce(3)
  const handler = Handler.eachBatch(({ length }) => Effect.sync(() => sizes.push(length)), {
    maxWait: "1 hour",
    before: () => Effect.sync(() => {})
  })
  yield* Effect.delay((yield* world.join(handler)).stop, 1000)
  expect([sizes, yield* world.committed]).toEqual([[3], { 0: 3 }])
})
