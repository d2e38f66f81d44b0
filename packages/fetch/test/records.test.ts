import type * as Port from "@effect-sarama/core/Port"
import { describe, expect, it } from "@effect/vitest"
import { compressionsAlgorithms, Writer } from "@platformatic/kafka"
import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import { inspect } from "node:util"
import { fakeBroker, topic } from "./fakeBroker.ts"
import { follow, openReader, readAll, seeded } from "./reading.ts"
import { codecs, marker, range, recordBatch, run, seal, type Stored } from "./recordBatch.ts"

const of = { topic, partition: 0 }

const serve = (log: ReadonlyArray<Stored>, options: Partial<Port.ReaderOptions> = {}) =>
  Effect.gen(function* () {
    const broker = yield* fakeBroker(log)
    return { broker, reader: yield* openReader({ brokers: broker.address }, options) }
  })

const finish = (log: ReadonlyArray<Stored>, options: Partial<Port.ReaderOptions> = {}, from = 0) =>
  Effect.flatMap(serve(log, options), ({ reader }) => Effect.tap(follow(reader, of, from), (read) => read.caughtUp))

const refusalOf = (log: ReadonlyArray<Stored>) =>
  Effect.flatMap(serve(log), ({ reader }) => Effect.map(Effect.flip(readAll(reader, of)), ({ reason }) => reason))

const changed = ({ bytes, last }: Stored, change: (copy: Buffer) => unknown): Stored => {
  const copy = Buffer.from(bytes)
  change(copy)
  return { last, bytes: copy }
}

// Comparing Buffers deeply takes seconds.
const comparable = (messages: unknown) => JSON.stringify(messages)

describe("decoding", () => {
  it.live.each(range(1, 9))("gives back a random log from any offset, however it is cut (seed %i)", (seed) =>
    Effect.gen(function* () {
      const { below, content } = seeded(seed)
      let offset = seed % 2 === 0 ? 0 : 2 ** 40
      const written = range(0, 25).map(() =>
        range(0, 1 + below(8)).map(() => ({ offset: (offset += 1 + below(3)), ...content() }))
      )
      const log = written.map((records) => recordBatch({ records, codec: codecs[below(5)]! }))
      const all = written.flat().map((record) => ({ ...of, ...record }))
      const from = all[below(all.length / 2)]!.offset - below(2)
      const read = yield* finish(log, { partitionFetchBytes: 1 + below(200_000) }, from)
      expect(comparable(yield* read.messages)).toBe(comparable(all.filter((message) => message.offset >= from)))
      expect(read.batches.map((batch) => batch.from)).toEqual([
        from,
        ...read.batches.slice(0, -1).map((batch) => batch.next)
      ])
      for (const batch of read.batches) expect(batch.count).toBeGreaterThanOrEqual((yield* batch.messages).length)
    })
  )

  it.live("gives messages that spread, print and clone whole, and tells null from empty", () =>
    Effect.gen(function* () {
      const none = Buffer.alloc(0)
      const record = {
        offset: 0,
        timestamp: -1,
        key: none,
        value: null,
        headers: [["h", null] as const, ["", Buffer.from("x")] as const]
      }
      const [message] = yield* (yield* finish([recordBatch({ records: [record] })])).messages
      const expected = {
        ...of,
        ...record,
        headers: [
          ["h", none],
          ["", Buffer.from("x")]
        ]
      }
      expect(message).toEqual(expected)
      expect({ ...message }).toStrictEqual(expected)
      expect(message!.headers).toBe(message!.headers)
      expect(inspect(message)).toBe(inspect(expected))
      expect(structuredClone(message)!.headers[1]![1]).toEqual(Uint8Array.of(120))
    })
  )

  it.live("passes over compacted and empty batches, to the offset after the last", () =>
    Effect.gen(function* () {
      const emptied = (base: number, last: number) => recordBatch({ records: [], base, last })
      const log = [emptied(0, 4), run(7, 9, { base: 5, last: 12 }), emptied(20, 29)]
      const read = yield* finish(log, { partitionFetchBytes: 1 })
      expect(yield* read.offsets).toEqual([7, 8])
      expect(read.batches.map(({ count, next }) => [count, next])).toEqual([
        [0, 5],
        [2, 13],
        [0, 30]
      ])
    })
  )

  it.live("fetches a cut-off last batch again, wherever the cut is", () =>
    Effect.gen(function* () {
      const log = [run(0, 2), run(2, 4)]
      const { broker, reader } = yield* serve(log)
      for (let kept = 0; kept < log[1]!.bytes.length; kept++) {
        const records = Buffer.concat([log[0]!.bytes, log[1]!.bytes.subarray(0, kept)])
        broker.script = ({ offset }) => (offset === 0 ? { records } : undefined)
        expect((yield* readAll(reader, of)).map(({ offset }) => offset)).toEqual([0, 1, 2, 3])
      }
    })
  )

  it.live.each([
    ["read_committed", [2, 3, 6, 7, 12]],
    ["read_uncommitted", [0, 1, 2, 3, 4, 6, 7, 10, 12]]
  ] as const)("under %s, shows the right messages of interleaved transactions", ([isolation, offsets]) =>
    Effect.gen(function* () {
      // As doubles, these ids are equal.
      const [a, b] = [2n ** 62n, 2n ** 62n + 1n]
      const log = [
        run(0, 2, { producerId: a }),
        run(2, 3, { producerId: b }),
        run(3, 4),
        run(4, 5, { producerId: a }),
        marker(5, a, "abort"),
        run(6, 8, { producerId: a }),
        marker(8, b, "commit"),
        marker(9, a, "commit"),
        run(10, 11, { producerId: b }),
        marker(11, b, "abort"),
        run(12, 13)
      ]
      const { broker, reader } = yield* serve(log, { isolation })
      broker.script = () => ({
        aborted: [
          [b, 10],
          [a, 0]
        ]
      })
      expect((yield* readAll(reader, of)).map(({ offset }) => offset)).toEqual(offsets)
    })
  )

  it.live("reads snappy in the framing of Java's client", () =>
    Effect.gen(function* () {
      const payload = (records: Buffer) => {
        const writer = Writer.create().append(Buffer.from("\x82SNAPPY\0", "latin1")).appendInt32(1).appendInt32(1)
        for (const part of [records.subarray(0, 50), records.subarray(50)]) {
          writer.appendBytes(compressionsAlgorithms.snappy.compressSync(part), false)
        }
        return writer.buffer
      }
      expect(yield* (yield* finish([run(0, 20, { codec: "snappy", payload })])).offsets).toEqual(range(0, 20))
    })
  )

  it.live.each(["gzip", "lz4", "zstd"] as const)("reads a record batch of several frames whole (%s)", (codec) =>
    Effect.gen(function* () {
      const { compressSync } = compressionsAlgorithms[codec]
      const payload = (records: Buffer) =>
        Buffer.concat([records.subarray(0, 55), records.subarray(55)].map((part) => compressSync(part)))
      expect(yield* (yield* finish([run(0, 20, { codec, payload })])).offsets).toEqual(range(0, 20))
    })
  )
})

describe("sizes", () => {
  it.live.each(["none", "zstd"] as const)(
    "shares a huge record batch out, in parts that decode in any order (%s)",
    (codec) =>
      Effect.gen(function* () {
        const read = yield* finish([run(0, 10_500, { codec })], {}, 1234)
        expect(Math.max(...read.batches.map(({ count }) => count))).toBeLessThanOrEqual(1000)
        const backwards = yield* Effect.forEach(read.batches.toReversed(), (batch) => batch.messages)
        expect(backwards.toReversed().flatMap((part) => part.map(({ offset }) => offset))).toEqual(range(1234, 10_500))
        expect(yield* read.offsets).toEqual(range(1234, 10_500))
      })
  )

  it.live("counts in `bytes` all the memory that a batch pins", () =>
    Effect.gen(function* () {
      const read = yield* finish(range(0, 60).map((index) => run(index * 10, index * 10 + 10, {}, 2000)))
      expect(read.batches.length).toBeGreaterThan(4)
      for (const batch of read.batches) {
        const pinned = [...new Set((yield* batch.messages).map(({ value }) => value!.buffer))]
        expect(pinned).toHaveLength(1)
        expect(batch.bytes - pinned[0]!.byteLength).toSatisfy((extra: number) => extra >= 0 && extra < 1000)
      }
    })
  )

  it.live.each(codecs.slice(1))("keeps what one batch decompresses to within 8 MiB (%s)", (codec) =>
    Effect.gen(function* () {
      const first = run(0, 1, { codec }, 1 << 20)
      const log = range(0, 20).map((last) => ({ ...changed(first, (copy) => copy.writeInt32BE(last, 4)), last }))
      const read = yield* finish(log)
      expect(Math.max(...read.batches.map(({ count }) => count))).toBeLessThanOrEqual(8)
      expect(yield* read.offsets).toEqual(range(0, 20))
    })
  )

  it.live.each(codecs.slice(1))("refuses a record batch that decompresses to more than 128 MiB (%s)", (codec) =>
    Effect.gen(function* () {
      const payload = () => compressionsAlgorithms[codec].compressSync(Buffer.alloc((128 << 20) + 1))
      const reason = yield* refusalOf([run(0, 1, { codec, payload })])
      expect(reason).toMatchObject({ _tag: "Unsupported", message: expect.stringContaining("128 MiB") })
    })
  )
})

describe("faulty bytes", () => {
  it.live("delivers what comes before a wrong checksum, and names the place", () =>
    Effect.gen(function* () {
      const { reader } = yield* serve([run(0, 3), changed(run(3, 6, {}, 400), (copy) => copy[200]!++), run(6, 9)])
      const read = yield* follow(reader, of)
      const message = expect.stringMatching(/orders\/0 at offset 3: its checksum/)
      expect((yield* read.failure).reason).toEqual({ _tag: "Corrupt", message })
      expect(yield* read.offsets).toEqual([0, 1, 2])
    })
  )

  it.live("fails on a change to any byte that Kafka's format guards", () =>
    Effect.gen(function* () {
      const good = run(0, 3)
      const { broker, reader } = yield* serve([good])
      // The base offset and the leader epoch are set by the broker, outside the checksum.
      for (const at of [...range(8, 12), ...range(16, good.bytes.length)]) {
        for (const bit of [1, 16, 128]) {
          broker.logs[0] = [changed(good, (copy) => (copy[at]! ^= bit))]
          const { reason } = yield* Effect.flip(readAll(reader, of))
          expect(reason._tag, `byte ${at}`).toBe(at === 16 ? "Unsupported" : "Corrupt")
        }
      }
    })
  )

  it.live.each(codecs)("neither hangs nor dies on nonsense under a right checksum (%s)", (codec) =>
    Effect.gen(function* () {
      const { below } = seeded(7)
      const headers = [["h", Buffer.from("x")] as const]
      const good = recordBatch({
        codec,
        records: range(0, 4).map((offset) => ({ offset, key: Buffer.from("k"), headers }))
      })
      const { broker, reader } = yield* serve([good])
      let refused = 0
      for (let round = 0; round < 150; round++) {
        broker.logs[0] = [
          changed(good, (copy) =>
            seal(copy.fill(below(256), ...((at) => [at, at + 1] as const)(57 + below(copy.length - 57))))
          )
        ]
        const result = yield* Effect.result(readAll(reader, of))
        if (Result.isSuccess(result)) expect(result.success.map(({ offset }) => offset)).toEqual([0, 1, 2, 3])
        else if (++refused) expect(result.failure.reason._tag).toMatch(/^(Corrupt|Unsupported)$/)
      }
      expect(refused).toBeGreaterThan(50)
      broker.logs[0] = [good]
      expect(yield* readAll(reader, of)).toHaveLength(4)
    })
  )

  it.live("keeps no memory for corrupt lz4 batches, and reads good ones afterwards", () =>
    Effect.gen(function* () {
      const good = run(0, 50, { codec: "lz4" }, 10_000)
      // The first match, which follows the first literals, reaches back before the start.
      const corrupt = changed(good, (copy) => seal(copy.fill(0x0f, 72, 73).fill(0xff, 73, 75)))
      const { broker, reader } = yield* serve([corrupt])
      const before = process.memoryUsage().external
      for (let round = 0; round < 400; round++) {
        expect((yield* Effect.flip(readAll(reader, of))).reason._tag).toBe("Corrupt")
      }
      expect(process.memoryUsage().external - before).toBeLessThan(50 << 20)
      broker.logs[0] = [good]
      expect(yield* readAll(reader, of)).toHaveLength(50)
    })
  )

  it.live.each(codecs)("fails on records that stop short under a right checksum (%s)", (codec) =>
    Effect.gen(function* () {
      const payload = (records: Buffer) => compressionsAlgorithms[codec].compressSync(records.subarray(0, -1))
      expect((yield* refusalOf([run(0, 3, { codec, payload })]))._tag).toBe("Corrupt")
    })
  )

  it.live("fails on a response that stops short at any byte", () =>
    Effect.gen(function* () {
      const { broker, reader } = yield* serve([run(0, 1)])
      for (let missing = 1; missing < 140; missing++) {
        broker.tamper = (response) => response.subarray(0, -missing)
        expect((yield* Effect.flip(readAll(reader, of))).reason._tag).toBe("Corrupt")
      }
    })
  )

  it.live("refuses offsets that go back, old record formats and unknown codecs", () =>
    Effect.gen(function* () {
      const old = Writer.create().appendInt64(0n).appendInt32(22).appendInt32(0).appendInt8(1).append(Buffer.alloc(17))
      expect((yield* refusalOf([run(0, 5), run(3, 8)])).message).toContain("out of order")
      expect(yield* refusalOf([{ last: 0, bytes: old.buffer }])).toEqual({
        _tag: "Unsupported",
        message: expect.stringContaining("record format 1")
      })
      expect((yield* refusalOf([run(0, 1, { flags: 6 })]))._tag).toBe("Unsupported")
    })
  )
})
