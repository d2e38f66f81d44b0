import type { Message } from "@effect-sarama/core/Message"
import { brokers } from "@effect-sarama/tools/testBroker"
import { describe, expect, it } from "@effect/vitest"
import { Connection, createAPI, Writer } from "@platformatic/kafka"
import * as Effect from "effect/Effect"
import { randomBytes } from "node:crypto"
import { gzipSync } from "node:zlib"
import { follow, newTopic, openReader, readAll, readerOptions, seeded } from "./reading.ts"
import { codecs, range, run, seal } from "./recordBatch.ts"

const texts = (messages: ReadonlyArray<Message>) => messages.map(({ value }) => String(value))
const lines = (messages: ReadonlyArray<Message>) =>
  messages.map(({ headers, key, offset, partition, timestamp, topic, value }) =>
    JSON.stringify([topic, partition, offset, timestamp, key, value, headers])
  )

describe.concurrent("DirectFetch on Apache Kafka", () => {
  it.live.each(codecs)(
    "agrees with the default reader on random messages that a producer packs with %s",
    (compression) =>
      Effect.gen(function* () {
        const { of, port, producer } = yield* newTopic(brokers)
        const { below, content } = seeded(codecs.indexOf(compression) + 1)
        const { write } = yield* producer({ compression })
        // librdkafka sends a batch uncompressed unless that makes it smaller.
        for (const size of [1, 40, 3, 120]) yield* write("x".repeat(20_000), ...range(0, size).map(content))
        const from = below(30)
        const expected = yield* readAll(yield* port.reader(readerOptions), of, from)
        expect(expected).toHaveLength(168 - from)
        expect(lines(yield* readAll(yield* openReader({ brokers }), of, from))).toEqual(lines(expected))
      })
  )

  it.live.each(codecs.slice(1))("reads what the broker's own Java code packs with %s, stamped as it appends", (codec) =>
    Effect.gen(function* () {
      const config = { "compression.type": codec, "message.timestamp.type": "LogAppendTime" }
      const { of, port, producer } = yield* newTopic(brokers, { config })
      const before = Date.now()
      yield* (yield* producer()).write(...range(0, 150).map(seeded(9).content))
      const messages = yield* readAll(yield* openReader({ brokers }), of)
      expect(messages.filter(({ timestamp }) => timestamp >= before && timestamp <= Date.now())).toHaveLength(150)
      expect(lines(messages)).toEqual(lines(yield* readAll(yield* port.reader(readerOptions), of)))
    })
  )

  it.live("reads a batch of two gzip members whole, where the default reader shows only the first", () =>
    Effect.gen(function* () {
      const { of, port } = yield* newTopic(brokers)
      const payload = (records: Buffer) =>
        Buffer.concat(
          [records.subarray(0, records.length / 4), records.subarray(records.length / 4)].map((it) => gzipSync(it))
        )
      // Without a producer id, the producer's epoch and the sequence are -1 too.
      const batch = seal(run(0, 20, { codec: "gzip", payload }).bytes.fill(0xff, 51, 57))
      const request = () =>
        Writer.create()
          .appendString(null, false)
          .appendInt16(-1)
          .appendInt32(10_000)
          .appendInt32(1)
          .appendString(of.topic, false)
          .appendInt32(1)
          .appendInt32(0)
          .appendBytes(batch, false)
      yield* Effect.promise(async () => {
        const [host, brokerPort] = brokers[0]!.split(":")
        const connection = new Connection("writer")
        await connection.connect(host!, Number(brokerPort))
        await createAPI(0, 7, request, () => undefined, false, false).async(connection)
        await connection.close()
      })
      expect(yield* readAll(yield* openReader({ brokers }), of)).toHaveLength(20)
      // docs/limits.md states this. A gap looks like compaction, so nothing above the addon can tell.
      expect(yield* readAll(yield* port.reader(readerOptions), of)).toHaveLength(5)
    })
  )

  it.live("hides aborted and open transactions, and moves past their markers", () =>
    Effect.gen(function* () {
      const { of, producer } = yield* newTopic(brokers)
      const writer = yield* producer({ transaction: { id: of.topic, timeoutMs: 60_000 } })
      yield* Effect.all([writer.begin, writer.write("aborted", "aborted"), writer.abort])
      yield* Effect.all([writer.begin, writer.write("kept"), writer.commit])
      yield* Effect.all([writer.begin, writer.write("open")])

      const read = yield* follow(yield* openReader({ brokers }, { partitionFetchBytes: 1 }), of, 1)
      yield* Effect.andThen(read.reaches(5), read.caughtUp)
      expect(read.batches.at(-1)).toMatchObject({ next: 5, highWaterMark: 6 })
      const all = yield* readAll(yield* openReader({ brokers }, { isolation: "read_uncommitted" }), of)
      expect(texts(all)).toEqual(["aborted", "aborted", "kept", "open"])
      yield* Effect.andThen(writer.abort, read.reaches(7))
      expect(texts(yield* read.messages)).toEqual(["kept"])
    })
  )

  it.live("reads messages larger than every fetch size, on several partitions at once", () =>
    Effect.gen(function* () {
      const { of, producer } = yield* newTopic(brokers, { partitions: 3, config: { "max.message.bytes": "4000000" } })
      const value = randomBytes(2_000_000)
      yield* (yield* producer()).write(...range(0, 6).map((index) => ({ partition: index % 3, value })))
      const reader = yield* openReader({ brokers }, { partitionFetchBytes: 1000, maxBufferBytes: 5000 })
      const read = yield* Effect.forEach([0, 1, 2], (partition) => readAll(reader, { ...of, partition }), {
        concurrency: 3
      })
      expect(read.flat().filter((message) => value.equals(message.value!))).toHaveLength(6)
    })
  )

  it.live.each(["at once", "after UnknownTopic"])("never carries an offset into a topic created again %s", (when) =>
    Effect.gen(function* () {
      const { admin, create, of, producer } = yield* newTopic(brokers)
      const reader = yield* openReader({ brokers })
      yield* (yield* producer()).write("old", "old")
      let read = yield* Effect.tap(follow(reader, of), ({ reaches }) => reaches(2))
      yield* admin.deleteTopic(of.topic)
      if (when !== "at once") expect((yield* read.failure).reason._tag).toBe("UnknownTopic")
      yield* Effect.andThen(
        create,
        Effect.flatMap(producer(), ({ write }) => write("a", "b", "c"))
      )
      if (when !== "at once") read = yield* follow(reader, of, read.batches.at(-1)!.place)
      expect((yield* read.failure).reason).toMatchObject({ _tag: "OutOfRange", offset: 2 })
      expect(texts(yield* readAll(reader, of))).toEqual(["a", "b", "c"])
    })
  )
})
