import { Handler, WakeUp } from "@effect-sarama/consumer"
import { Kafka, Producer } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect } from "@effect/vitest"
import { Clock, Context, Effect, Fiber, Layer } from "effect"
import { kinds } from "../../support/handlerKinds.ts"
import {
  marking,
  type Member,
  range,
  Seen,
  seriesOf,
  testsOn,
  timedOut,
  withProducer,
  type World
} from "../../support/harness.ts"
import { virtual } from "../../support/memoryTarget.ts"

const { test } = testsOn(virtual)

const minutes = 60_000
const stateOf = (member: Member) => Effect.map(member.group.status, ({ state }) => state)

/** Expects the stall five minutes after `since`, give or take the drain and a retry's pause. */
const expectStall = Effect.fnUntraced(function* (member: Member, since: number, where: object) {
  const error = yield* Effect.timeout(member.error, "6 minutes")
  expect(error.reason).toMatchObject({ _tag: "Stalled", ...where })
  expect((yield* Clock.currentTimeMillis) - since).toSatisfy((ms) => ms >= 5 * minutes && ms < 5.5 * minutes)
  return error
})

const writeOneKey = (world: World, count: number) =>
  world.producer.sendAll(range(count).map(() => ({ topic: world.topic, key: "k", value: "x" })))

for (const kind of Object.values(kinds)) {
  describe(`a pause under ${kind.name}`, () => {
    for (const how of ["stays", "comes and goes"]) {
      test(`that ${how} does not hide a call that hangs`, 1, function* (world) {
        yield* world.produce(1)
        const since = yield* Clock.currentTimeMillis
        const member = yield* (yield* kind.on(world))(() => Effect.never)
        const pause = Effect.delay(member.group.pauseAll, "1 minute")
        const resume = Effect.delay(member.group.resumeAll, "1 minute")
        yield* Effect.forkScoped(how === "stays" ? pause : Effect.forever(Effect.andThen(pause, resume)))
        yield* expectStall(member, since, { ...world.at(0), offset: 0 })
      })
    }

    test("is no stall for the messages that it holds back", 1, function* (world) {
      const seen = new Seen()
      yield* writeOneKey(world, 5)
      const member = yield* (yield* kind.on(world))((message) => Effect.delay(seen.record(message), 1000), {
        maxSize: 1
      })
      yield* Effect.all([Effect.delay(member.group.pauseAll, 1500), Effect.sleep("6 minutes")])
      expect(seen.offsets()).toEqual([0, 1])
      expect(yield* member.claims).toMatchObject([{ state: "paused", mark: 2, held: undefined }])
      yield* Effect.all([member.group.resumeAll, Effect.sleep("5 seconds"), member.stop])
      expect(seen.offsets()).toEqual(range(5))
    })
  })
}

describe("a transaction that fails with a retryable error", () => {
  const failingIn = (step: "the call" | "sendOffsets", isBroken: () => boolean) => {
    const fail = Effect.suspend(() => (isBroken() ? Effect.fail(timedOut()) : Effect.void))
    return [
      Handler.transactional(() => (step === "the call" ? fail : Effect.void), { transactionalId: "relay" }),
      { via: withProducer((real) => ({ sendOffsets: (...args) => Effect.andThen(fail, real.sendOffsets(...args)) })) }
    ] as const
  }

  for (const step of ["the call", "sendOffsets"] as const) {
    test(`in ${step} every time shows the error, and ends as a stall`, 1, function* (world) {
      yield* world.produce(1)
      const since = yield* Clock.currentTimeMillis
      const member = yield* world.join(...failingIn(step, () => true))
      for (const round of range(5, 1)) {
        const [claim] = yield* Effect.delay(member.claims, 10_300)
        expect(claim).toMatchObject({ state: "working", error: { reason: { _tag: "TimedOut" } }, held: { offset: 0 } })
        expect(claim!.held!.forMillis).toBeGreaterThan(round * 10_000)
      }
      yield* expectStall(member, since, { ...world.at(0), offset: 0 })
    })

    test(`in ${step} for a while leaves no error and no stall behind`, 1, function* (world) {
      let isBroken = true
      yield* world.produce(1)
      const member = yield* world.join(...failingIn(step, () => isBroken))
      yield* Effect.sleep("4 minutes")
      isBroken = false
      yield* Effect.sleep("3 minutes")
      expect(yield* member.claims).toMatchObject([{ state: "idle", error: undefined, held: undefined, committed: 1 }])
    })
  }
})

describe("a slow end of a transaction is no stall", () => {
  for (const slow of ["abort", "commit"] as const) {
    for (const end of ["evict", "rebalance", "stop"] as const) {
      test(`when a session ends by ${end} during the ${slow}`, 1, function* (world) {
        const kafka = yield* TestKafka.TestKafka
        const output = yield* world.createTopic(1)
        let calls = 0
        let ends = 0
        const handler = Handler.transactional(
          (_, producer) =>
            Effect.andThen(
              producer.send({ topic: output, value: "x" }),
              ++calls === 1 && slow === "abort" ? Effect.never : Effect.void
            ),
          { transactionalId: "relay" }
        )
        const via = withProducer((real) => ({
          [slow]: Effect.suspend(() => Effect.delay(real[slow], ++ends === 1 ? "30 seconds" : 0))
        }))
        yield* world.produce(1)
        const member = yield* Effect.tap(world.join(handler, { via }), Effect.sleep(1000))
        if (end === "stop") yield* Effect.andThen(member.stop, world.join(handler))
        else yield* kafka[end](world.groupId)
        yield* Effect.sleep("70 seconds")
        expect(yield* stateOf(member)).toBe(end === "stop" ? "stopped" : "running")
        expect(yield* world.committed).toEqual({ 0: 1 })
        expect(yield* kafka.messages(output)).toHaveLength(1)
      })
    }
  }
})

describe("steps of the wall clock", () => {
  /** Runs an effect under a Clock whose wall time steps every 300 ms, while its monotonic time does not. */
  const stepping = (stepMs: number) =>
    Effect.provideServiceEffect(
      Clock.Clock,
      Clock.clockWith((real) => {
        const millis = () =>
          2e12 + real.currentTimeMillisUnsafe() + stepMs * Math.floor(real.currentTimeMillisUnsafe() / 300)
        const nanos = () => BigInt(millis()) * 1_000_000n
        return Effect.succeed<Clock.Clock>({
          currentTimeMillisUnsafe: millis,
          currentTimeMillis: Effect.sync(millis),
          currentTimeNanosUnsafe: nanos,
          currentTimeNanos: Effect.sync(nanos),
          monotonicTimeNanosUnsafe: () => real.monotonicTimeNanosUnsafe(),
          monotonicTimeNanos: real.monotonicTimeNanos,
          sleep: (duration) => real.sleep(duration)
        })
      })
    )
  const [forward, back] = [stepping(10 * minutes), stepping(-10 * minutes)]

  for (const kind of Object.values(kinds)) {
    test(`forward cause no stall under ${kind.name}, and no long times`, 1, function* (world) {
      const seen = new Seen()
      const join = yield* kind.on(world)
      yield* writeOneKey(world, 8)
      const member = yield* forward(join((message) => Effect.delay(seen.record(message), "45 seconds"), { maxSize: 1 }))
      const [claim] = yield* Effect.delay(member.claims, "20 seconds")
      expect(claim!.held!.forMillis).toBeCloseTo(20_000, -2)
      yield* Effect.andThen(Effect.sleep("6 minutes"), member.stop)
      expect(seen.offsets()).toEqual(range(8))
      expect((yield* seriesOf(world.groupId))["handling_seconds"]!["max"]).toBeCloseTo(45, 0)
    })

    test(`back hide no stall under ${kind.name}`, 1, function* (world) {
      const join = yield* kind.on(world)
      yield* world.produce(1)
      const since = yield* Clock.currentTimeMillis
      yield* expectStall(yield* back(join(() => Effect.never)), since, { offset: 0 })
    })
  }

  test("back hide no stall of a setup", 1, function* (world) {
    const since = yield* Clock.currentTimeMillis
    const handler = Handler.make({ setup: () => Effect.never, consumeClaim: marking() })
    yield* expectStall(yield* back(world.join(handler)), since, {})
  })

  for (const [direction, stepped] of Object.entries({ forward, back })) {
    test(`${direction} leave a batch's maxWait as it is`, 1, function* (world) {
      const sizes: Array<number> = []
      const handler = Handler.eachBatch((messages) => Effect.sync(() => sizes.push(messages.length)), { maxWait: 2500 })
      yield* stepped(world.join(handler))
      for (const _ of range(3)) yield* Effect.andThen(world.produce(1), Effect.sleep(1000))
      expect(sizes).toEqual([3])
    })

    test(`${direction} leave the window of WakeUp as it is`, 1, function* (world) {
      const layer = yield* stepped(Layer.build(WakeUp.layer()))
      const { status } = Context.get(layer, WakeUp.WakeUp)
      yield* world.join(new Seen().handler, { via: () => Context.get(layer, Kafka.Kafka) })
      expect((yield* Effect.delay(status, "4 seconds")).asleep).toHaveLength(0)
      expect((yield* Effect.delay(status, "8 seconds")).asleep).toHaveLength(1)
      for (const _ of range(4)) yield* Effect.andThen(world.produce(30), Effect.sleep(400))
      expect((yield* status).awake).toHaveLength(1)
    })
  }

  test("forward do not pass a second producer off as a transaction that timed out", 1, function* (world) {
    yield* world.produce(1)
    const handler = Handler.transactional(() => Effect.sleep("2 seconds"), { transactionalId: "relay" })
    const member = yield* forward(world.join(handler))
    yield* Effect.delay(Producer.make({ transactionalId: "relay" }), "1 second")
    const error = yield* Effect.flip(Effect.timeout(Fiber.join(member.fiber), "30 seconds"))
    expect(error).toMatchObject({ reason: { _tag: "Fenced" } })
  })
})
