import { Handler } from "@effect-sarama/consumer"
import { KafkaError } from "@effect-sarama/core"
import type * as Port from "@effect-sarama/core/Port"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect } from "@effect/vitest"
import { Effect } from "effect"
import { hash } from "node:crypto"
import { deflateRawSync } from "node:zlib"
import { kinds } from "../../support/handlerKinds.ts"
import { range, Seen, testsOn, withMember, type World } from "../../support/harness.ts"
import { virtual } from "../../support/memoryTarget.ts"

const { test } = testsOn(virtual)

describe("the session timeout", () => {
  test("outlasts an outage of 40 seconds", 1, function* (world) {
    const kafka = yield* TestKafka.TestKafka
    const member = yield* Effect.tap(world.join(new Seen().handler), Effect.sleep(1000))
    yield* Effect.all([kafka.down, Effect.sleep("40 seconds"), kafka.up, Effect.sleep("10 seconds")])
    expect(member.events("Lost")).toEqual([])
    expect(member.events("SessionStarted")).toHaveLength(1)
  })

  test("keeps a dead member's partitions for 45 seconds", 1, function* (world) {
    const seen = new Seen()
    yield* Effect.andThen(world.join(seen.handler), Effect.sleep(1000))
    yield* (yield* TestKafka.TestKafka).crash(world.groupId)
    yield* Effect.all([world.produce(1), world.join(seen.handler), Effect.sleep("44 seconds")])
    expect(seen.offsets()).toEqual([])
    yield* Effect.sleep("2 seconds")
    expect(seen.offsets()).toEqual([0])
  })
})

test("a member that is evicted and returns waits for its own commit that is still on its way", 1, function* (world) {
  const seen = new Seen()
  // As librdkafka sends a commit again under the member's next epoch.
  const via = withMember((member) => ({ commit: (offsets) => Effect.delay(member.commit(offsets), "3 seconds") }))
  yield* world.produce(3)
  yield* Effect.andThen(world.join(seen.handler, { via }), Effect.sleep("2 seconds"))
  yield* Effect.andThen(world.evict, Effect.sleep("10 seconds"))
  expect([seen.offsets(), yield* world.committed]).toEqual([range(3), { 0: 3 }])
})

describe("commits of many topics", () => {
  const writeTo = (world: World, topics: ReadonlyArray<string>) =>
    world.producer.sendAll(topics.map((topic) => ({ topic, value: "x" })))
  const committedTopics = (world: World) =>
    Effect.map(world.admin.committedOffsets(world.groupId), (offsets) => offsets.map(({ topic }) => topic))

  /** Commits that take 50 ms, and fail if `refusal` gives an error for their topics. */
  const slowCommits = (refusal: (topics: Array<string>) => KafkaError.KafkaError | undefined = () => undefined) => {
    const requests: Array<Array<string>> = []
    const via = withMember((member) => ({
      commit: (offsets: ReadonlyArray<Port.Commit>) =>
        Effect.suspend(() => {
          requests.push(offsets.map(({ topic }) => topic))
          const error = refusal(requests.at(-1)!)
          return Effect.delay(error ? Effect.fail(error) : member.commit(offsets), 50)
        })
    }))
    return { requests, via }
  }

  test("go together, so that a clean stop with 500 topics repeats nothing", 1, function* (world) {
    const topics = yield* Effect.forEach(range(500), () => world.createTopic(1))
    const { requests, via } = slowCommits()
    const seen = new Seen()
    yield* writeTo(world, topics)
    const member = yield* world.join(seen.handler, { topics, via, autoCommit: false })
    yield* Effect.andThen(seen.count(500), member.stop)
    expect(yield* committedTopics(world)).toHaveLength(500)
    // The first session to end need not wait for the others.
    expect(requests.length).toBeLessThanOrEqual(2)
  })

  for (const blamed of ["it", "another"]) {
    test(`go one by one while one is refused, if the error names ${blamed}`, 1, function* (world) {
      const topics = yield* Effect.forEach(["a", "b", "c"], (name) => world.createTopic(1, name))
      let isRefused = true
      const { requests, via } = slowCommits((sent) => {
        const topic = blamed === "it" ? "b" : sent[0]!
        if (!isRefused || !sent.includes("b")) return undefined
        return KafkaError.make({ _tag: "UnknownTopic", topic, message: `No ${topic}.` })
      })
      yield* writeTo(world, topics)
      yield* Effect.andThen(world.join(new Seen().handler, { topics, via }), Effect.sleep("5 seconds"))
      expect(requests[0]!.toSorted()).toEqual(topics)
      expect(yield* committedTopics(world)).toEqual(["a", "c"])

      isRefused = false
      yield* Effect.sleep("5 seconds")
      expect(yield* committedTopics(world)).toEqual(topics)
      requests.length = 0
      yield* Effect.andThen(writeTo(world, topics), Effect.sleep("5 seconds"))
      expect(requests.map((sent) => sent.toSorted())).toEqual([topics])
    })
  }

  test("still reach the others when one topic is forbidden, which fails consume", 1, function* (world) {
    const topics = yield* Effect.forEach(["a", "b", "c"], (name) => world.createTopic(1, name))
    const forbidden = KafkaError.make({ _tag: "NotAuthorized", message: "Not b." })
    const { via } = slowCommits((sent) => (sent.includes("b") ? forbidden : undefined))
    yield* writeTo(world, topics)
    const member = yield* world.join(new Seen().handler, { topics, via })
    expect((yield* member.error).reason._tag).toBe("NotAuthorized")
    expect(yield* committedTopics(world)).toEqual(["a", "c"])
  })
})

describe("with a hot key, a clean hand-over repeats nothing", () => {
  for (const { callMs, count, partitions } of [
    { callMs: 50, count: 1500, partitions: 1 },
    { callMs: 1000, count: 100, partitions: 1 },
    { callMs: 4000, count: 30, partitions: 1 },
    // A drain has time for the running call, but not for another.
    { callMs: 8000, count: 30, partitions: 1 },
    // More hot keys than calls at once.
    { callMs: 500, count: 50, partitions: 48 }
  ]) {
    for (const afterMs of [20, 6000, 21_000]) {
      test(`${afterMs} ms into calls of ${callMs} ms on ${partitions} partitions`, partitions, function* (world) {
        const seen = new Seen()
        const join = yield* kinds.byKey.on(world)
        yield* world.producer.sendAll(
          range(partitions).flatMap((partition) =>
            range(count).map((index) => ({
              ...world.at(partition),
              key: index % 7 < 6 ? "hot" : `${index}`,
              value: "x"
            }))
          )
        )
        const first = yield* join((message) => Effect.delay(seen.record(message), callMs))
        yield* Effect.delay(first.stop, afterMs)
        expect(seen.messages.length).toSatisfy((handled) => handled > 0 && handled < count * partitions)
        yield* Effect.andThen(join(seen.record), Effect.sleep("2 seconds"))
        expect(seen.messages).toHaveLength(count * partitions)
        expect(first.events("SessionEnded").filter(({ clean }) => !clean)).toEqual([])
      })
    }
  }
})

describe("under key ordering, what finished ahead of the mark", () => {
  const write = (world: World, log: string) =>
    world.producer.sendAll(range(20).map((index) => ({ topic: world.topic, key: `${log}${index}`, value: log })))
  /** Leaves offset 0 unfinished, and the rest of 20 finished. */
  const leaveAGap = Effect.fnUntraced(function* (world: World) {
    const join = yield* kinds.byKey.on(world)
    yield* write(world, "old")
    const first = yield* join(({ offset }) => (offset === 0 ? Effect.never : Effect.void))
    yield* Effect.delay(first.stop, 1000)
    return join
  })

  test("is not repeated for the sake of one call that outlasts the drain", 1, function* (world) {
    const seen = new Seen()
    yield* Effect.andThen((yield* leaveAGap(world))(seen.record), Effect.sleep("2 seconds"))
    expect([seen.offsets(), yield* world.committed]).toEqual([[0], { 0: 20 }])
  })

  test("does not hide the messages that take those offsets after a cut", 1, function* (world) {
    const seen = new Seen()
    const join = yield* leaveAGap(world)
    yield* (yield* TestKafka.TestKafka).truncate({ ...world.at(0), offset: 5 })
    yield* Effect.all([write(world, "new"), join(seen.record), Effect.sleep("2 seconds")])
    expect(seen.values.filter((value) => value === "new")).toHaveLength(20)
  })

  test("is passed on by owners that get no further, whether or not they read", 1, function* (world) {
    const seen = new Seen()
    const join = yield* leaveAGap(world)
    const paused = yield* Effect.tap(join(seen.record), (member) => member.group.pauseAll)
    yield* Effect.delay(paused.stop, 1000)
    yield* write(world, "more")
    const stuck = yield* join((message) => (message.offset === 0 ? Effect.never : seen.record(message)))
    yield* Effect.all([Effect.delay(stuck.stop, 1000), join(seen.record), Effect.sleep(2000)])
    expect([seen.offsets(), yield* world.committed]).toEqual([[...range(20, 20), 0], { 0: 40 }])
  })

  test("is repeated, and nothing is skipped, if its list is garbled or is another offset's", 1, function* (world) {
    const join = yield* leaveAGap(world)
    const [list] = (yield* world.storedMetadata).split("\x1e") as [string]
    expect(list).toMatch(/^done:0:0:/)
    const packed = (text: string) => `done:0:0:${deflateRawSync(text).toString("base64url")}`
    for (const [offset, metadata] of [
      [1, list],
      [0, list.slice(0, -3)],
      [0, "done:0:0:"],
      [0, packed("a,b")],
      [0, packed("")]
    ] as const) {
      const seen = new Seen()
      yield* world.commitAsAnotherClient(offset, metadata)
      yield* Effect.delay((yield* join(seen.record)).stop, 1000)
      expect(seen.offsets(), metadata).toEqual(range(20 - offset, offset))
    }
  })

  test("makes the hand-over unclean if a commit cannot list it all", 1, function* (world) {
    const seen = new Seen()
    // Which of the two keys a message has is as good as random, so the list does not compress.
    const isHot = (index: number) => index === 0 || hash("sha256", `${index}`) < "8"
    yield* world.producer.sendAll(
      range(30_000).map((index) => ({ topic: world.topic, key: isHot(index) ? "hot" : "cold", value: "x" }))
    )
    const handler = Handler.eachMessage(({ key }) => (String(key) === "hot" ? Effect.sleep(1000) : Effect.void), {
      ordering: "key",
      maxAhead: 30_000
    })
    const first = yield* world.join(handler)
    yield* Effect.delay(first.stop, 1500)
    expect(world.logs.join()).toContain("Lower maxAhead")
    expect(first.events("SessionEnded")).toMatchObject([{ committed: true, clean: false }])
    const { 0: next } = yield* world.committed
    yield* Effect.andThen(world.join(seen.handler), Effect.sleep(1000))
    expect(seen.messages).toHaveLength(30_000 - next!)
  })

  test("is handled again after a reset by Admin to the same offset", 1, function* (world) {
    const seen = new Seen()
    const join = yield* leaveAGap(world)
    yield* Effect.all([world.admin.resetOffsets(world.groupId, world.topic, 0), join(seen.record), Effect.sleep(2000)])
    expect(seen.messages).toHaveLength(20)
  })
})

describe("no call starts", () => {
  for (const kind of Object.values(kinds).filter((each) => each !== kinds.sql)) {
    for (const how of ["pauseAll", "pause"] as const) {
      test(`after ${how} under ${kind.name}, though it waited for its key or its turn`, 3, function* (world) {
        const started = new Seen()
        const join = yield* kind.on(world)
        yield* world.producer.sendAll(
          range(180).map((index) => ({ ...world.at(index % 3), key: `${index % 30}`, value: "x" }))
        )
        const member = yield* join((message) => Effect.andThen(started.record(message), Effect.sleep(100)), {
          maxSize: 1
        })
        yield* Effect.sleep(250)
        yield* how === "pauseAll" ? member.group.pauseAll : member.group.pause([world.at(0), world.at(1)])
        const counts = () => range(how === "pauseAll" ? 3 : 2).map((partition) => started.offsets(partition).length)
        const before = counts()
        yield* Effect.sleep("30 seconds")
        expect(counts()).toEqual(before)
        if (how === "pause") expect(started.offsets(2)).toHaveLength(60)
        yield* Effect.andThen(member.group.resumeAll, Effect.sleep("30 seconds"))
        expect(started.messages).toHaveLength(180)
        expect(yield* world.committed).toEqual({ 0: 60, 1: 60, 2: 60 })
      })
    }
  }

  test("in a pause, yet a stop then repeats nothing", 1, function* (world) {
    const seen = new Seen()
    const join = yield* kinds.byKey.on(world)
    yield* world.producer.sendAll(
      range(200).map((index) => ({ topic: world.topic, key: index % 4 < 3 ? "hot" : `${index}`, value: "x" }))
    )
    const first = yield* join((message) => Effect.delay(seen.record(message), 20))
    yield* Effect.all([Effect.delay(first.group.pauseAll, 510), Effect.sleep(1000)])
    yield* first.stop
    yield* Effect.andThen(join(seen.record), Effect.sleep("2 seconds"))
    expect(seen.messages).toHaveLength(200)
  })
})
