import { TopicReader, TopicTable } from "@effect-sarama/consumer"
import { Codec, Topic } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect } from "@effect/vitest"
import { Clock, Effect, Fiber, Latch, Option, Stream } from "effect"
import { range, testsOn, type World } from "../../support/harness.ts"
import { virtual } from "../../support/memoryTarget.ts"
import { places, pricesIn } from "../groupless.ts"

const { test } = testsOn(virtual)
const aWhile = Effect.sleep("6 seconds")

const write = (world: World, ...pairs: Array<readonly [string | Buffer | null, string | null]>) =>
  TestKafka.TestKafka.use((kafka) =>
    kafka.produce(
      world.topic,
      pairs.map(([key, value]) => ({ key, value }))
    )
  )

describe("a TopicReader", () => {
  test("ends where its last offsets were compacted away, and joins no group", 1, function* (world) {
    const kafka = yield* TestKafka.TestKafka
    yield* Effect.andThen(write(world, ["a", "1"], ["b", "1"], ["b", "2"], ["b", "3"]), kafka.compact(world.topic))
    expect(yield* places(world.topic, { to: 3 })).toEqual(["0@0"])
    expect(yield* world.admin.listGroups).toEqual([])
  })

  test("refuses what it cannot read, by name", 2, function* (world) {
    const { topic } = world
    for (const [source, options, reason] of [
      [topic, { from: [{ ...world.at(0), offset: 0 }] }, { field: "from", message: expect.stringContaining("/1") }],
      [topic, { to: [{ ...world.at(1), offset: 0 }] }, { field: "to" }],
      [topic, { from: "first" }, { field: "from" }],
      [topic, { groupId: "g" }, { field: "groupId" }],
      [[], {}, { field: "source" }],
      ["missing", {}, { _tag: "UnknownTopic", topic: "missing" }],
      [[world.at(2)], {}, { _tag: "UnknownTopic", topic }],
      [topic, { from: 7, to: "latest" }, { _tag: "OutOfRange", offset: 7 }]
    ] as const) {
      expect((yield* Effect.flip(places(source, options as TopicReader.Options))).reason).toMatchObject(reason)
    }
    expect(yield* places(` ${topic}, `, { from: " Earliest " as "earliest", to: "latest" })).toEqual([])
  })

  /** A bounded read of 1,000 messages, which a full buffer holds up until `change` is done. */
  const interrupted = Effect.fnUntraced(function* (
    world: World,
    outOfRange: TopicReader.Options["outOfRange"],
    change: (kafka: TestKafka.Service) => Effect.Effect<unknown, unknown>
  ) {
    yield* world.produce(1000, [0], "x".repeat(10_000))
    const gate = yield* Latch.make(false)
    const stream = TopicReader.stream(world.topic, { to: "latest", maxBufferBytes: 2 ** 20, outOfRange })
    const reading = yield* Effect.forkScoped(Stream.runCollect(Stream.tap(stream, () => gate.await)))
    yield* Effect.all([aWhile, change(yield* TestKafka.TestKafka), gate.open])
    return Effect.map(Fiber.join(reading), (messages) => messages.map(({ offset }) => offset))
  })

  for (const [what, change, last] of [
    [
      "retention passes it",
      (world: World) => (kafka: TestKafka.Service) => kafka.deleteRecords([{ ...world.at(0), offset: 998 }]),
      999
    ],
    [
      "the log is cut ahead of it",
      (world: World) => (kafka: TestKafka.Service) => kafka.truncate({ ...world.at(0), offset: 900 }),
      899
    ]
  ] as const) {
    test(`fails by default when ${what}`, 1, function* (world) {
      expect((yield* Effect.flip(yield* interrupted(world, undefined, change(world)))).reason._tag).toBe("OutOfRange")
    })

    test(`still ends under outOfRange when ${what}`, 1, function* (world) {
      expect((yield* yield* interrupted(world, "earliest", change(world))).at(-1)).toBe(last)
    })
  }

  test("fails when its topic is deleted", 1, function* (world) {
    const read = yield* interrupted(world, "earliest", () => world.admin.deleteTopic(world.topic))
    expect((yield* Effect.flip(read)).reason._tag).toBe("UnknownTopic")
  })

  test("lives through an outage, and repeats nothing", 1, function* (world) {
    const kafka = yield* TestKafka.TestKafka
    const reading = yield* Effect.forkScoped(Stream.runCollect(Stream.take(TopicReader.stream(world.topic), 4)))
    yield* Effect.all([world.produce(2), aWhile, kafka.down, Effect.sleep("2 minutes"), kafka.up, world.produce(2)])
    expect((yield* Fiber.join(reading)).map(({ offset }) => offset)).toEqual(range(4))
    expect(world.logs.join()).toContain("cannot be read")
  })
})

describe("a TopicTable", () => {
  test("fails at a message that does not decode, at the start or later", 1, function* (world) {
    const prices = yield* TopicTable.make(pricesIn(world.topic))
    const changes = yield* Effect.forkScoped(Effect.flip(Stream.runDrain(prices.changes)))
    yield* Effect.andThen(write(world, ["eur", "1"], ["eur", "{"]), aWhile)
    const calls = [prices.get("eur"), prices.entries, TopicTable.make(pricesIn(world.topic))] as const
    for (const error of [
      yield* Fiber.join(changes),
      ...(yield* Effect.forEach(calls, (it) => Effect.flip<unknown, unknown, any>(it)))
    ]) {
      expect(error).toMatchObject({ _tag: "DecodeError", offset: 1, part: "value" })
    }
    expect((yield* prices.status).state).toBe("failed")
    expect(world.logs.join()).toContain("has failed")
  })

  test("skips what onDecodeError accepts, and decodes no tombstone", 1, function* (world) {
    const skipped: Array<string> = []
    yield* write(world, ["eur", "1"], ["eur", "{"], [null, "2"], [Buffer.of(0xff), null], [null, null], ["usd", "3"])
    const prices = yield* TopicTable.make(pricesIn(world.topic), {
      onDecodeError: ({ offset, part }) => Effect.sync(() => skipped.push(`${part} ${offset}`))
    })
    expect([Object.fromEntries(yield* prices.entries), skipped]).toEqual([{ eur: 1, usd: 3 }, ["value 1", "key 2"]])
  })

  test("takes codecs that wait, and never skips a message for their own errors", 1, function* (world) {
    const slow = Codec.makeEffect({
      decode: (bytes) =>
        Effect.delay(String(bytes) === "down" ? Effect.fail("down") : Effect.succeed(Number(bytes)), 10),
      encode: (value: number) => Effect.succeed(`${value}`)
    })
    yield* write(world, ["1", "1"], ["2", "2"], ["1", "3"])
    const topic = Topic.make(world.topic, { key: slow, value: slow })
    const table = yield* TopicTable.make(topic, { onDecodeError: () => Effect.void })
    expect(yield* table.entries).toEqual([
      [1, 3],
      [2, 2]
    ])
    yield* Effect.andThen(write(world, ["2", "down"]), aWhile)
    expect(yield* Effect.flip(table.get(2))).toBe("down")
  })

  test("serves for five minutes of an outage, says since when, and then fails until it is back", 1, function* (world) {
    const kafka = yield* TestKafka.TestKafka
    yield* write(world, ["eur", "1"])
    const prices = yield* Effect.tap(TopicTable.make(pricesIn(world.topic)), Effect.sleep("10 minutes"))
    const downAt = yield* Clock.currentTimeMillis
    expect(yield* prices.status).toEqual({ state: "following", size: 1, caughtUpAt: downAt })
    yield* Effect.all([kafka.down, write(world, ["eur", "2"]), Effect.sleep("299 seconds")])
    expect([yield* prices.get("eur"), (yield* prices.status).state]).toEqual([Option.some(1), "disconnected"])
    yield* Effect.sleep("2 seconds")
    expect(yield* Effect.flip(prices.get("eur"))).toMatchObject({ reason: { _tag: "Unreachable" } })
    expect(yield* prices.status).toEqual({ state: "stale", size: 1, caughtUpAt: downAt })
    yield* Effect.andThen(kafka.up, aWhile)
    expect(yield* prices.get("eur")).toEqual(Option.some(2))
    expect((yield* prices.status).caughtUpAt).toBe(yield* Clock.currentTimeMillis)
  })

  test("fails when its log is another, and once its Scope has closed", 1, function* (world) {
    const kafka = yield* TestKafka.TestKafka
    yield* write(world, ["eur", "1"])
    const closed = yield* Effect.scoped(TopicTable.make(pricesIn(world.topic)))
    expect(yield* Effect.flip(closed.entries)).toMatchObject({ reason: { _tag: "InvalidState" } })
    expect(yield* Stream.runCollect(closed.changes)).toEqual([])
    const prices = yield* TopicTable.make(pricesIn(world.topic))
    yield* Effect.all([kafka.truncate({ ...world.at(0), offset: 0 }), write(world, ["usd", "1"], ["usd", "2"]), aWhile])
    expect(yield* Effect.flip(prices.entries)).toMatchObject({ reason: { _tag: "OutOfRange" } })
  })

  test("gives a subscriber that falls far behind the last change of each key", 1, function* (world) {
    const prices = yield* TopicTable.make(pricesIn(world.topic))
    const gate = yield* Latch.make(false)
    const seen: Array<TopicTable.Change<string, number>> = []
    yield* Effect.forkScoped(Stream.runForEach(prices.changes, (it) => gate.whenOpen(Effect.sync(() => seen.push(it)))))
    yield* Effect.all([aWhile, write(world, ["first", "0"]), aWhile])
    yield* write(world, ["once", "1"], ...range(20_000).map((n) => [`${n % 2}`, `${n}`] as const))
    yield* Effect.all([aWhile, gate.open, aWhile])
    expect(seen.length).toBeLessThan(5000)
    const last = Object.fromEntries(seen.map(({ key, value }) => [key, Option.getOrNull(value)]))
    expect(last).toEqual({ first: 0, once: 1, 0: 19_998, 1: 19_999 })
  })
})
