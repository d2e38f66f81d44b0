import { Admin, type Partition, Producer } from "@effect-sarama/core"
import type * as Port from "@effect-sarama/core/Port"
import { Demand } from "@effect-sarama/core/internal/shared/demand"
import { describe, expect } from "@effect/vitest"
import { Deferred, Effect, Fiber } from "effect"
import {
  filledTopic,
  follow,
  type KafkaLayer,
  newReader,
  newTopic,
  numbered,
  readAll,
  reasonOf,
  testOn,
  unique,
  values
} from "../support/clients.ts"

const caughtUpAt = (next: number) => (batch: Port.Batch) => batch.caughtUp && batch.next === next
const range = (from: number, to: number) => Array.from({ length: to - from }, (_, n) => from + n)

const ignoring = { deliver: () => {} }

const makeAgain = Effect.fnUntraced(function* (topic: string, count: number) {
  const admin = yield* Admin.make
  yield* admin.deleteTopic(topic)
  yield* admin.ensureTopic({ name: topic, partitions: 1 })
  yield* (yield* Producer.make()).sendAll(numbered(topic, count))
})

/** The place after all that a partition holds. */
const endOf = (of: Partition.TopicPartition, options: Partial<Port.ReaderOptions> = {}) =>
  Effect.gen(function* () {
    const { until } = yield* follow(yield* newReader(options), of)
    return (yield* until((batch) => batch.caughtUp)).last.place
  }).pipe(Effect.scoped)

export const readerSuite = (layer: KafkaLayer, lacks: ReadonlyArray<string> = []) => {
  const test = testOn(layer)
  const hasIds = !lacks.includes("topic ids")

  describe.concurrent("Reader", () => {
    test("delivers a backlog from an offset in batches that leave no gap, and then what comes later", () =>
      Effect.gen(function* () {
        const topic = yield* filledTopic(5000)
        const { until } = yield* follow(yield* newReader(), { topic, partition: 0 }, 7)
        const { batches, messages, last } = yield* until((batch) => batch.caughtUp)
        expect(messages.map(({ offset }) => offset)).toEqual(range(7, 5000))
        expect(batches.filter(({ from }, n) => from > (batches[n - 1]?.next ?? 7))).toEqual([])
        expect(batches.filter(({ count, bytes }) => bytes < count)).toEqual([])
        expect(last).toMatchObject({ next: 5000, highWaterMark: 5000 })
        yield* (yield* Producer.make()).send({ topic, value: "later" })
        expect(values((yield* until(caughtUpAt(5001))).messages)).toEqual(["later"])
      }))

    test("says that it is caught up each time a read starts at the end", () =>
      Effect.gen(function* () {
        const topic = yield* filledTopic(3)
        const reader = yield* newReader()
        for (let n = 0; n < 3; n++) {
          const { until } = yield* follow(reader, { topic, partition: 0 }, 3)
          expect((yield* until(() => true)).last).toMatchObject({ from: 3, next: 3, caughtUp: true, count: 0 })
        }
      }))

    test("stops at an open transaction, and moves past aborted messages and markers", () =>
      Effect.gen(function* () {
        const topic = yield* newTopic()
        const producer = yield* Producer.make({ transactionalId: unique("transactions") })
        const { until } = yield* follow(yield* newReader(), { topic, partition: 0 })
        yield* producer.transaction(producer.send({ topic, value: "kept" }))
        expect(values((yield* until(caughtUpAt(2))).messages)).toEqual(["kept"])
        const aborted = Effect.gen(function* () {
          yield* producer.send({ topic, value: "aborted" })
          const late = yield* follow(yield* newReader(), { topic, partition: 0 })
          expect((yield* late.until((batch) => batch.caughtUp)).last).toMatchObject({ next: 2, highWaterMark: 3 })
          expect(values(yield* readAll(topic, 0, { isolation: "read_uncommitted" }))).toEqual(["kept", "aborted"])
          return yield* Effect.fail("no")
        })
        expect(yield* Effect.flip(producer.transaction(aborted))).toBe("no")
        expect((yield* until(caughtUpAt(4))).messages).toEqual([])
      }))

    test("skips nothing when it is stopped at every batch and started again", () =>
      Effect.gen(function* () {
        const topic = yield* newTopic()
        const producer = yield* Producer.make({ linger: 0 })
        for (let n = 0; n < 30; n++) yield* producer.sendAll(numbered(topic, 100))
        const reader = yield* newReader({ partitionFetchBytes: 1024, maxWaitMs: 10 })
        const seen: Array<number> = []
        while (seen.length < 3000) {
          const { fiber, until } = yield* follow(reader, { topic, partition: 0 }, seen.length)
          const { messages } = yield* until((batch) => batch.count > 0)
          yield* Fiber.interrupt(fiber)
          const fresh = messages.map(({ offset }) => offset).filter((offset) => offset >= seen.length)
          seen.push(...fresh.slice(0, 70))
        }
        expect(seen).toEqual(range(0, 3000))
      }))

    test("replaces a read from inside its own deliver, and gives the old one nothing more", () =>
      Effect.gen(function* () {
        const of = { topic: yield* filledTopic(20_000), partition: 0 }
        const reader = yield* newReader({ partitionFetchBytes: 4096 })
        const firstOfSecond = yield* Deferred.make<Port.Batch>()
        const second = reader.read(
          of,
          { offset: 19_990 },
          { deliver: (batch) => Deferred.doneUnsafe(firstOfSecond, Effect.succeed(batch)) }
        )
        const started: Array<Fiber.Fiber<never, unknown>> = []
        yield* Effect.forkScoped(
          reader.read(of, { offset: 0 }, { deliver: () => started.push(Effect.runFork(second)) })
        )
        const messages = yield* (yield* Deferred.await(firstOfSecond)).messages
        yield* Fiber.interruptAll(started)
        expect(messages[0]!.offset).toBe(19_990)
        expect(started).toHaveLength(1)
      }))

    test("reads hundreds of partitions that start together", () =>
      Effect.gen(function* () {
        const topic = yield* newTopic(200)
        yield* (yield* Producer.make()).sendAll(range(0, 200).map((n) => ({ topic, partition: n, value: String(n) })))
        const reader = yield* newReader()
        const reads = yield* Effect.forEach(range(0, 200), (partition) => follow(reader, { topic, partition }))
        const got = yield* Effect.forEach(reads, ({ until }) => until(caughtUpAt(1)))
        expect(values(got.flatMap(({ messages }) => messages))).toEqual(range(0, 200).map(String))
      }))

    test("fails only the read whose offset is not in the log, while another partition is busy", () =>
      Effect.gen(function* () {
        const topic = yield* filledTopic(10, 2)
        yield* (yield* Admin.make).deleteRecords([{ topic, partition: 0, offset: 5 }])
        const producer = yield* Producer.make()
        const reader = yield* newReader()
        const busy = yield* follow(reader, { topic, partition: 1 })
        const sendOne = producer.send({ topic, partition: 1, value: "" })
        yield* Effect.forkScoped(Effect.forever(Effect.delay(sendOne, 5)))
        for (const offset of [4, 11]) {
          const reason = yield* reasonOf(reader.read({ topic, partition: 0 }, { offset }, ignoring))
          expect(reason).toMatchObject({ _tag: "OutOfRange", topic, partition: 0, offset })
        }
        const { offset } = yield* sendOne
        yield* busy.until((batch) => batch.next > offset)
      }))

    test("gives each batch a place, from which another Reader goes on", () =>
      Effect.gen(function* () {
        const of = { topic: yield* filledTopic(5), partition: 0 }
        const { id } = yield* (yield* Admin.make).describeTopic(of.topic)
        const place = yield* endOf(of)
        expect(place).toMatchObject({ offset: 5, previous: { offset: 4, leaderEpoch: 0 } })
        if (hasIds) expect(place.topicId).toBe(id)
        const { until } = yield* follow(yield* newReader(), of, place)
        expect((yield* until(() => true)).last).toMatchObject({ from: 5, count: 0, caughtUp: true, place })
        yield* (yield* Producer.make()).send({ ...of, value: "later" })
        const { last, messages } = yield* until(caughtUpAt(6))
        expect(values(messages)).toEqual(["later"])
        expect(last).toMatchObject({ leaderEpoch: 0, place: { offset: 6, previous: { offset: 5, leaderEpoch: 0 } } })
      }))

    test("goes on from a place whose previous record has expired", () =>
      Effect.gen(function* () {
        const of = { topic: yield* filledTopic(5), partition: 0 }
        const place = yield* endOf(of)
        yield* (yield* Admin.make).deleteRecords([{ ...of, offset: 5 }])
        const { until } = yield* follow(yield* newReader(), of, place)
        yield* until(caughtUpAt(5))
        yield* (yield* Producer.make()).send({ ...of, value: "later" })
        expect(values((yield* until(caughtUpAt(6))).messages)).toEqual(["later"])
      }))

    test("goes on from a place after a marker, or after a record that was aborted", () =>
      Effect.gen(function* () {
        const of = { topic: yield* newTopic(), partition: 0 }
        const producer = yield* Producer.make({ transactionalId: unique("transactions") })
        const send = (value: string) => producer.send({ ...of, value })
        yield* producer.transaction(send("kept"))
        yield* Effect.flip(producer.transaction(Effect.andThen(send("aborted"), Effect.fail("no"))))
        const isolations = ["read_committed", "read_uncommitted"] as const
        const places = yield* Effect.forEach(isolations, (isolation) =>
          Effect.repeat(endOf(of, { isolation }), { until: ({ offset }) => offset === 4 })
        )
        expect(places.map(({ previous }) => previous?.offset)).toEqual([0, 2])
        yield* producer.transaction(send("later"))
        for (const isolation of isolations) {
          const reader = yield* newReader({ isolation })
          for (const place of places) {
            const { until } = yield* follow(reader, of, place)
            expect(values((yield* until(caughtUpAt(6))).messages)).toEqual(["later"])
          }
        }
      }))

    test("fails a place that is past the end of the log, though its previous record is there", () =>
      Effect.gen(function* () {
        const of = { topic: yield* filledTopic(5), partition: 0 }
        const place = { ...(yield* endOf(of)), offset: 7 }
        const reason = yield* reasonOf((yield* newReader()).read(of, place, ignoring))
        expect(reason).toMatchObject({ _tag: "OutOfRange", ...of, offset: 7 })
      }))

    // Without ids, only a new log that is still too short can be told from the old one.
    for (const count of hasIds ? [2, 8] : [2]) {
      test(`fails a place in a topic that was made again with ${count} messages, and reads that from its start`, () =>
        Effect.gen(function* () {
          const of = { topic: yield* filledTopic(5), partition: 0 }
          const reader = yield* newReader()
          const old = yield* follow(reader, of)
          const { place } = (yield* old.until(caughtUpAt(5))).last
          yield* Fiber.interrupt(old.fiber)
          yield* makeAgain(of.topic, count)
          for (const one of [reader, yield* newReader()]) {
            const refused = yield* follow(one, of, place)
            const reason = yield* reasonOf(refused.until((batch) => batch.count > 0))
            expect(reason).toMatchObject({ _tag: "OutOfRange", ...of, offset: 5 })
            const { last, messages } = yield* (yield* follow(one, of)).until(caughtUpAt(count))
            expect(messages).toHaveLength(count)
            if (hasIds) expect(last.place.topicId).not.toBe(place.topicId)
          }
        }))

      test(`fails a read whose topic was made again with ${count} messages while it had no room`, () =>
        Effect.gen(function* () {
          const of = { topic: yield* filledTopic(5), partition: 0 }
          const demand = new Demand()
          const { until } = yield* follow(yield* newReader(), of, 0, { demand })
          yield* until(caughtUpAt(5))
          demand.set(0, 0)
          yield* (yield* Producer.make()).send({ ...of, value: "unread" })
          yield* makeAgain(of.topic, count)
          demand.set(Infinity, 0)
          const { _tag } = yield* reasonOf(until((batch) => batch.count > 0))
          expect(_tag).toBe("OutOfRange")
        }))
    }

    test("delivers messages only while there is room, and then goes on where it was", () =>
      Effect.gen(function* () {
        const topic = yield* newTopic(2)
        const producer = yield* Producer.make({ linger: 0 })
        for (let n = 0; n < 10; n++) yield* producer.sendAll(numbered(topic, 100))
        const reader = yield* newReader({ partitionFetchBytes: 1024, maxWaitMs: 10 })
        const demand = new Demand(1)
        const batches: Array<Port.Batch> = []
        const outages: Array<unknown> = []
        const deliver = (batch: Port.Batch) => {
          if (batch.count === 0) return
          batches.push(batch)
          demand.set(0, batch.bytes)
        }
        const receiver = { demand, deliver, onOutage: (error: unknown) => outages.push(error) }
        yield* Effect.forkScoped(reader.read({ topic, partition: 0 }, { offset: 0 }, receiver))
        const other = yield* follow(reader, { topic, partition: 1 })
        for (let turn = 1; batches.at(-1)?.next !== 1000; turn++) {
          demand.set(1, 0)
          while (batches.length < turn) yield* Effect.sleep(1)
          // Another partition's message shows that the Reader has fetched since.
          yield* producer.send({ topic, partition: 1, value: "" })
          yield* other.until(caughtUpAt(turn))
          expect(batches).toHaveLength(turn)
        }
        const messages = (yield* Effect.forEach(batches, (batch) => batch.messages)).flat()
        expect([...new Set(messages.map(({ offset }) => offset))]).toEqual(range(0, 1000))
        expect(outages).toEqual([])
      }))
  })
}
