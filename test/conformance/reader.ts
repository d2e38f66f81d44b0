import { Admin, Producer } from "@effect-sarama/core"
import type * as Port from "@effect-sarama/core/Port"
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

export const readerSuite = (layer: KafkaLayer) => {
  const test = testOn(layer)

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
          const reason = yield* reasonOf(
            reader.read({ topic, partition: 0 }, { offset: offset }, { deliver: () => {} })
          )
          expect(reason).toMatchObject({ _tag: "OutOfRange", topic, partition: 0, offset })
        }
        const { offset } = yield* sendOne
        yield* busy.until((batch) => batch.next > offset)
      }))
  })
}
