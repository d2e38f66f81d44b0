import { TopicReader, TopicTable } from "@effect-sarama/consumer"
import { Codec, Partition, Producer, Topic } from "@effect-sarama/core"
import { describe, expect } from "@effect/vitest"
import { Effect, Fiber, Option, Schema, Stream } from "effect"
import { range, type Target, testsOn, unique, until } from "../support/harness.ts"

/** What a read gives, as sorted "partition@offset". */
export const places = (...args: Parameters<typeof TopicReader.stream>) =>
  Effect.map(Stream.runCollect(TopicReader.stream(...args)), (messages) =>
    messages.toSorted(Partition.compare).map(({ offset, partition }) => `${partition}@${offset}`)
  )

export const pricesIn = (topic: string) => Topic.make(topic, { key: Codec.text, value: Codec.json(Schema.Int) })

export const groupless = (target: Target) => {
  const { test } = testsOn(target)

  describe("TopicReader", () => {
    test("reads between positions or offsets, and ends on an empty topic", 3, function* (world) {
      const { topic } = world
      expect(yield* places(topic, { to: "latest" })).toEqual([])
      const start = Date.now() - 10_000
      yield* world.producer.sendAll(
        range(4).flatMap((n) => [0, 1].map((partition) => ({ topic, partition, value: "x", timestamp: start + n })))
      )
      const offsets = (...all: Array<number>) => all.map((offset, partition) => ({ topic, partition, offset }))
      const reads = [
        places([topic], { from: { timestamp: start + 1 }, to: { timestamp: start + 3 } }),
        places(topic, { from: offsets(3, 0, 0), to: offsets(4, 1, 0) }),
        places([world.at(1)], { from: 2, to: 100 }),
        places(topic, { from: "latest", to: "latest" })
      ]
      expect(yield* Effect.all(reads, { concurrency: "unbounded" })).toEqual([
        ["0@1", "0@2", "1@1", "1@2"],
        ["0@3", "1@0"],
        ["1@2", "1@3"],
        []
      ])
    })

    test("ends after an aborted transaction, and before an open one", 1, function* (world) {
      const writer = yield* Producer.make({ transactionalId: unique("writer") })
      const send = writer.send({ topic: world.topic, value: "x" })
      yield* writer.transaction(send)
      yield* Effect.flip(writer.transaction(Effect.andThen(send, Effect.fail("abort"))))
      const reads = Effect.all([
        places(world.topic, { to: "latest" }),
        places(world.topic, { to: "latest", isolation: "read_uncommitted" })
      ])
      expect(yield* writer.transaction(Effect.andThen(send, reads))).toEqual([["0@0"], ["0@0", "0@2", "0@4"]])
    })

    test("goes by outOfRange where retention has removed its start", 1, function* (world) {
      yield* Effect.andThen(world.produce(5), world.admin.deleteRecords([{ ...world.at(0), offset: 3 }]))
      const read = (outOfRange?: "earliest" | "latest", to: 2 | "latest" = "latest") =>
        places(world.topic, { from: 1, to, outOfRange })
      const reads = [Effect.flip(read()), read("earliest"), read("latest"), read("earliest", 2)] as const
      expect(yield* Effect.all(reads, { concurrency: "unbounded" })).toMatchObject([
        { reason: { _tag: "OutOfRange", ...world.at(0), offset: 1 } },
        ["0@3", "0@4"],
        [],
        []
      ])
    })

    test("follows, through a small buffer and into new partitions", 1, function* (world) {
      const offsets: Array<Array<number>> = [[], []]
      const batches = TopicReader.batches(world.topic, { maxBufferBytes: 100_000 })
      yield* world.produce(300, [0], "x".repeat(1000))
      const reading = yield* Effect.forkScoped(
        Stream.runForEach(batches, (batch) =>
          Effect.sync(() => offsets[batch[0].partition]!.push(...batch.map(({ offset }) => offset)))
        )
      )
      const reaches = (count: number) =>
        Effect.raceFirst(
          Fiber.join(reading),
          until(`${count} messages`, () => offsets.flat().length >= count)
        )
      yield* Effect.all([reaches(300), world.admin.growTopic(world.topic, 2), world.produce(2, [0, 1]), reaches(304)])
      expect(offsets).toEqual([range(302), range(2)])
    })
  })

  describe("TopicTable", () => {
    test("holds the last value of each key, and follows", 2, function* (world) {
      const write = (...pairs: Array<readonly [string, string | null]>) =>
        world.producer.sendAll(pairs.map(([key, value]) => ({ topic: world.topic, key, value })))
      yield* write(["eur", "1"], ["usd", "2"], ["¥", "3"], ["eur", "4"], ["usd", null])
      const prices = yield* TopicTable.make(pricesIn(world.topic))
      expect(Object.fromEntries(yield* prices.entries)).toEqual({ eur: 4, "¥": 3 })
      expect([yield* prices.get("¥"), yield* prices.get("usd")]).toEqual([Option.some(3), Option.none()])

      const changes = yield* Effect.forkScoped(Stream.runCollect(Stream.take(prices.changes, 2)), {
        startImmediately: true
      })
      yield* write(["gone", null], ["¥", "5"], ["¥", null])
      expect(yield* Fiber.join(changes)).toEqual([
        { key: "¥", value: Option.some(5) },
        { key: "¥", value: Option.none() }
      ])
      expect(yield* prices.status).toMatchObject({ state: "following", size: 1 })
    })

    test("waits for a transaction that was open when it started", 1, function* (world) {
      const writer = yield* Producer.make({ transactionalId: unique("writer") })
      const scope = yield* Effect.scope
      const making = yield* writer.transaction(
        Effect.gen(function* () {
          yield* writer.send({ topic: world.topic, key: "eur", value: "1" })
          const fiber = yield* Effect.forkIn(
            Effect.flatMap(TopicTable.make(pricesIn(world.topic)), (it) => it.entries),
            scope
          )
          expect(yield* Effect.timeoutOption(Fiber.await(fiber), 1000)).toEqual(Option.none())
          return fiber
        })
      )
      expect(yield* Fiber.join(making)).toEqual([["eur", 1]])
    })

    test("keeps bytes of its own, which pin no fetch", 1, function* (world) {
      const key = Buffer.of(0xff, 0)
      yield* world.producer.sendAll(
        [key, Buffer.of(), null].map((bytes) => ({ topic: world.topic, key: bytes, value: bytes ?? "none" }))
      )
      const table = yield* TopicTable.make(Topic.make(world.topic, { value: Codec.bytes }))
      const buffers = (yield* table.entries).flat().filter((bytes) => bytes !== null)
      expect(buffers.map((bytes) => bytes.buffer.byteLength)).toEqual([2, 2, 0, 0, 4])
      expect([yield* table.get(Buffer.from(key)), yield* table.get(null)]).toEqual([
        Option.some(key),
        Option.some(Buffer.from("none"))
      ])
    })
  })
}
