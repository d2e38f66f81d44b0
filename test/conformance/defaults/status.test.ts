import { Handler, WakeUp } from "@effect-sarama/consumer"
import { Kafka } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect } from "@effect/vitest"
import { Context, Effect, Layer } from "effect"
import { Seen, seriesOf, testsOn, timedOut, withAdmin, type World } from "../../support/harness.ts"
import { virtual } from "../../support/memoryTarget.ts"

const { test } = testsOn(virtual)

const lagGauge = (world: World) =>
  Effect.map(seriesOf(world.groupId), (series): number | undefined => series["lag partition=0"]?.["value"])

/** How many members the gauge has in each state, less the states that have none. */
const statesOf = (world: World) =>
  Effect.map(seriesOf(world.groupId), (series) =>
    Object.fromEntries(
      Object.entries(series).flatMap(([name, { value }]) =>
        name.startsWith("state state=") && value !== 0 ? [[name.slice("state state=".length), value]] : []
      )
    )
  )

const hanging = Handler.eachMessage(() => Effect.never)

describe("a backlog", () => {
  test("is unknown, and not 0, until a broker has told of it", 1, function* (world) {
    const kafka = yield* TestKafka.TestKafka
    yield* world.produce(5)
    yield* kafka.delayNext("fetch", "2 seconds")
    const ends: Array<number | undefined> = []
    const member = yield* world.join(
      Handler.make({ consumeClaim: (session, claim) => (ends.push(claim.highWaterMark), session.done) })
    )
    const [claim] = yield* Effect.delay(member.claims, "1 second")
    expect([claim!.lag, claim!.highWaterMark, ...ends]).toBeOneOf([
      [undefined, undefined, undefined],
      [5, 5, 5]
    ])
    expect(yield* lagGauge(world)).toBeOneOf([undefined, NaN, 5])
    expect(yield* Effect.delay(member.claims, "7 seconds")).toMatchObject([{ lag: 5, highWaterMark: 5 }])
    expect(yield* lagGauge(world)).toBe(5)
  })

  test("is found, and followed, under a claim that was paused from the start", 1, function* (world) {
    yield* world.produce(5)
    const member = yield* world.join(hanging)
    yield* member.group.pauseAll
    expect((yield* Effect.delay(member.claims, 100))[0]!.lag).toBeOneOf([undefined, 5])
    for (const lag of [5, 10]) {
      expect(yield* Effect.delay(member.claims, "6 seconds")).toMatchObject([{ state: "paused", lag }])
      expect(yield* lagGauge(world)).toBe(lag)
      yield* world.produce(5)
    }
  })

  test("of a paused claim is not 0 while the end of the log cannot be looked up", 1, function* (world) {
    const member = yield* Effect.tap(world.join(hanging), Effect.sleep(1000))
    yield* member.group.pauseAll
    yield* (yield* TestKafka.TestKafka).failNext("lookup", { times: 1000 })
    yield* world.produce(5)
    expect((yield* Effect.delay(member.claims, "20 seconds"))[0]!.lag).toBeUndefined()
    expect(yield* lagGauge(world)).toBeNaN()
  })

  test("goes down with a log that was cut", 1, function* (world) {
    yield* world.produce(10)
    const member = yield* Effect.tap(world.join(new Seen().handler, { outOfRange: "earliest" }), Effect.sleep(1000))
    yield* (yield* TestKafka.TestKafka).truncate({ ...world.at(0), offset: 4 })
    expect(yield* Effect.delay(member.claims, "1 second")).toMatchObject([{ mark: 4, highWaterMark: 4, lag: 0 }])
  })
})

describe("a claim whose leader has fallen silent", () => {
  for (const how of ["awake", "asleep under WakeUp"]) {
    test(`is disconnected while ${how}, and so is its member, until the leader answers`, 1, function* (world) {
      const kafka = yield* TestKafka.TestKafka
      const port = how === "awake" ? yield* Kafka.Kafka : Context.get(yield* Layer.build(WakeUp.layer()), Kafka.Kafka)
      const seen = new Seen()
      const member = yield* Effect.tap(world.join(seen.handler, { via: () => port }), Effect.sleep("20 seconds"))
      // One for the poller, and one for the member's own Reader.
      yield* kafka.delayNext("fetch", "1 minute")
      if (how !== "awake") yield* kafka.delayNext("fetch", "1 minute")
      yield* world.produce(5)
      const status = yield* Effect.delay(member.group.status, how === "awake" ? "11 seconds" : "32 seconds")
      expect(status).toMatchObject({
        state: "disconnected",
        claims: [{ state: "disconnected", error: { reason: { _tag: "TimedOut" } } }]
      })
      expect(status.claims[0]!.lag).toBeOneOf([undefined, 5])
      expect(yield* lagGauge(world)).toBeOneOf([NaN, 5])
      expect(yield* statesOf(world)).toEqual({ disconnected: 1 })

      expect(yield* Effect.delay(member.group.status, "1 minute")).toMatchObject({
        state: "running",
        claims: [{ state: "idle", error: undefined, lag: 0, mark: 5 }]
      })
      expect([yield* lagGauge(world), yield* statesOf(world)]).toEqual([0, { running: 1 }])
    })
  }
})

describe("a claim that is resumed while its leader is silent is disconnected", () => {
  for (const pausedAfter of ["1 second", "15 seconds"] as const) {
    test(`if it was paused ${pausedAfter} into the silence`, 2, function* (world) {
      const member = yield* Effect.tap(world.join(new Seen().handler), Effect.sleep(1000))
      yield* (yield* TestKafka.TestKafka).delayNext("fetch", "2 minutes")
      yield* world.produce(1, [1])
      yield* Effect.delay(member.group.pause([world.at(0)]), pausedAfter)
      yield* Effect.all([Effect.delay(member.group.resumeAll, "20 seconds"), world.produce(5, [0])])
      const [claim] = yield* Effect.delay(member.claims, "12 seconds")
      expect(claim!.state).toBe("disconnected")
      expect(claim!.lag).toBeOneOf([undefined, 5])
    })
  }
})

test("a member is disconnected while it cannot look up where a partition starts", 2, function* (world) {
  let isBroken = true
  const via = withAdmin((admin) => ({
    listOffsets: (...args) =>
      isBroken && args[0].some(({ partition }) => partition === 1)
        ? Effect.fail(timedOut())
        : admin.listOffsets(...args)
  }))
  const member = yield* world.join(new Seen().handler, { via })
  expect((yield* Effect.delay(member.group.status, "30 seconds")).state).toBe("disconnected")
  isBroken = false
  expect((yield* Effect.delay(member.group.status, "2 seconds")).state).toBe("running")
})

describe("in an outage", () => {
  for (const backlog of [0, 3]) {
    test(`the lag gauge, at ${backlog} before, neither vanishes nor says 0`, 1, function* (world) {
      const kafka = yield* TestKafka.TestKafka
      yield* world.produce(backlog)
      const member = yield* Effect.tap(world.join(hanging), Effect.sleep("6 seconds"))
      expect(yield* lagGauge(world)).toBe(backlog)
      yield* Effect.andThen(kafka.down, kafka.produce(world.topic, [{ value: "x" }]))
      for (const wait of ["11 seconds", "2 minutes"] as const) {
        expect((yield* Effect.delay(member.group.status, wait)).state).toBe("disconnected")
        expect(yield* lagGauge(world)).toBeOneOf(backlog === 0 ? [NaN] : [NaN, backlog])
      }
      expect(member.events("Lost")).toHaveLength(1)
      yield* Effect.andThen(kafka.up, Effect.sleep("6 seconds"))
      expect(yield* lagGauge(world)).toBe(backlog + 1)
    })
  }

  test("the gauge of a partition that has gone to another member ends with the outage", 1, function* (world) {
    const kafka = yield* TestKafka.TestKafka
    const member = yield* Effect.tap(world.join(hanging), Effect.sleep("6 seconds"))
    yield* Effect.all([kafka.down, Effect.sleep("1 minute"), kafka.addMember(world.groupId), kafka.up])
    const claims = yield* Effect.delay(member.claims, "6 seconds")
    expect(yield* lagGauge(world)).toBe(claims[0]?.lag)
    yield* member.stop
    expect(yield* lagGauge(world)).toBeUndefined()
  })
})

test("the state gauge counts the group's members in each state", 2, function* (world) {
  const kafka = yield* TestKafka.TestKafka
  const later = Effect.delay(statesOf(world), "1 second")
  const handler = Handler.eachMessage(() => Effect.fail("declined"))
  const first = yield* world.join(handler)
  yield* world.join(handler)
  expect(yield* later).toEqual({ running: 2 })
  yield* kafka.down
  expect(yield* later).toEqual({ disconnected: 2 })
  yield* kafka.up
  expect(yield* later).toEqual({ running: 2 })
  yield* first.stop
  expect(yield* later).toEqual({ running: 1, stopped: 1 })
  yield* world.produce(1)
  expect(yield* later).toEqual({ failed: 1, stopped: 1 })
})
