import { Admin, Kafka, Producer } from "@effect-sarama/core"
import { sendOffsets } from "@effect-sarama/core/internal/shared/sendOffsets"
import { describe, expect } from "@effect/vitest"
import { Deferred, Effect, Exit, Fiber, Scope, Stream } from "effect"
import {
  follow,
  joinedMember,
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

const transactional = Effect.gen(function* () {
  const topic = yield* newTopic()
  const transactionalId = unique("transactions")
  const producer = yield* Producer.make({ transactionalId })
  const send = (value: string) => producer.send({ topic, value })
  // Markers are written after a commit returns, so a last transaction is what shows that all before it are decided.
  const committed = Effect.gen(function* () {
    const { offset } = yield* producer.transaction(send("end"))
    const { until } = yield* follow(yield* newReader(), { topic, partition: 0 })
    return values((yield* until((batch) => batch.next > offset)).messages).slice(0, -1)
  })
  return { topic, transactionalId, producer, send, committed }
})

// Kafka 3.6 renamed the setting.
const timestampLimited = newTopic(2, { "message.timestamp.after.max.ms": "3600000" }).pipe(
  Effect.catch(() => newTopic(2, { "message.timestamp.difference.max.ms": "3600000" }))
)

export const producerSuite = (layer: KafkaLayer) => {
  const test = testOn(layer)

  describe.concurrent("Producer", () => {
    test("writes every part of a record as it was given", () =>
      Effect.gen(function* () {
        const topic = yield* newTopic(2)
        const producer = yield* Producer.make()
        const timestamp = Date.now() - 5000
        const binary = new Uint8Array([9, 0, 255, 0, 9]).subarray(1, 4)
        const pairs = [
          ["a", "1"],
          ["__proto__", binary],
          ["7", ""],
          ["a", "é"]
        ] as const
        const places = yield* producer.sendAll([
          { topic, partition: 1, key: "ключ", value: binary, timestamp, headers: pairs },
          { topic: ` ${topic} `, partition: 1, key: "", value: "", headers: { b: "2" } },
          { topic, partition: 1, value: null }
        ])
        expect(places).toEqual([0, 1, 2].map((offset) => ({ topic, partition: 1, offset })))
        const [full, empty, tombstone] = yield* readAll(topic, 1)
        expect(full).toMatchObject({ key: Buffer.from("ключ"), value: Buffer.from([0, 255, 0]), timestamp })
        expect(full!.headers).toEqual(pairs.map(([name, value]) => [name, Buffer.from(value)]))
        expect([empty!.key, empty!.value]).toEqual([Buffer.alloc(0), Buffer.alloc(0)])
        expect(empty!.headers).toEqual([["b", Buffer.from("2")]])
        expect([tombstone!.key, tombstone!.value, tombstone!.headers]).toEqual([null, null, []])
      }))

    test("keeps the order of calls, also when more is sent than may be in flight", () =>
      Effect.gen(function* () {
        const topic = yield* newTopic()
        const producer = yield* Producer.make()
        const many = yield* Effect.forkChild(producer.sendAll(numbered(topic, 120_000)), { startImmediately: true })
        expect((yield* producer.send({ topic, value: "last" })).offset).toBe(120_000)
        expect((yield* Fiber.join(many)).findIndex(({ offset }, n) => offset !== n)).toBe(-1)
      }))

    test("sends a stream through its sink", () =>
      Effect.gen(function* () {
        const topic = yield* newTopic()
        yield* Stream.fromIterable(numbered(topic, 5)).pipe(
          Stream.rechunk(2),
          Stream.run((yield* Producer.make()).sink)
        )
        expect(values(yield* readAll(topic))).toEqual(["0", "1", "2", "3", "4"])
      }))

    // The hashes of "foobar": Kafka's murmur2 with the sign bit cleared, FNV-1a as a signed magnitude, and CRC-32.
    for (const [partitioner, hash] of [
      ["murmur2", -790_332_482 & 0x7fff_ffff],
      ["fnv1a", Math.abs(0xbf9c_f968 | 0)],
      ["crc32", 0x9ef6_1f95]
    ] as const) {
      test(`places a key by ${partitioner}`, () =>
        Effect.gen(function* () {
          const topic = yield* newTopic(11)
          const producer = yield* Producer.make(partitioner === "murmur2" ? {} : { partitioner })
          expect((yield* producer.send({ topic, key: "foobar", value: "" })).partition).toBe(hash % 11)
        }))
    }

    test("round-trips every compression", () =>
      Effect.gen(function* () {
        const topic = yield* newTopic()
        const codecs = ["gzip", "snappy", "lz4", "zstd"] as const
        for (const compression of codecs) {
          yield* (yield* Producer.make({ compression })).send({ topic, value: compression.repeat(500) })
        }
        expect(values(yield* readAll(topic))).toEqual(codecs.map((codec) => codec.repeat(500)))
      }))

    test("sends nothing of a list with one bad record, and names the field", () =>
      Effect.gen(function* () {
        const topic = yield* newTopic()
        const producer = yield* Producer.make({ maxRecordBytes: 100 })
        const good = { topic, value: "good" }
        for (const [field, bad] of [
          ["topic", { topic: "a b" }],
          ["value", { value: undefined }],
          ["value", { value: { id: 1 } }],
          ["value", { key: "k", value: "x".repeat(100) }],
          ["key", { key: 7 }],
          ["partition", { partition: -1 }],
          ["partition", { partition: Number.NaN }],
          ["timestamp", { timestamp: new Date() }],
          ["timestamp", { timestamp: 0 }],
          ["headers", { headers: [["a"]] }],
          ["headers", { headers: { "a\0b": "" } }],
          ["headers.a", { headers: { a: undefined } }]
        ] as const) {
          const reason = yield* reasonOf(producer.sendAll([good, { ...good, ...bad } as never]))
          expect(reason).toMatchObject({ _tag: "InvalidRecord", field, message: expect.stringContaining("record 1") })
        }
        expect((yield* producer.send({ topic, value: "x".repeat(100) })).offset).toBe(0)
      }))

    test("sends the largest record that a default broker takes", () =>
      Effect.gen(function* () {
        const topic = yield* newTopic()
        yield* (yield* Producer.make()).send({ topic, value: Buffer.alloc(1_048_516) })
        const [message] = yield* readAll(topic, 0, { maxBufferBytes: 1024, partitionFetchBytes: 1024 })
        expect(message!.value!.length).toBe(1_048_516)
      }))

    test("writes small records in order to a topic whose limit is below their batch", () =>
      Effect.gen(function* () {
        const topic = yield* newTopic(1, { "max.message.bytes": "1000" })
        // A batch is parted where the linger ends, and its tail could overtake the rest.
        const producer = yield* Producer.make({ linger: 100 })
        const records = numbered(topic, 100).map(({ value }) => ({ topic, value: value.padEnd(40) }))
        const [places, last] = yield* Effect.all([producer.sendAll(records), producer.sendAll(records)], {
          concurrency: 2
        })
        expect([...places, ...last].findIndex(({ offset }, n) => offset !== n)).toBe(-1)
        expect(values(yield* readAll(topic))).toEqual([...records, ...records].map(({ value }) => value))
      }))

    for (const [field, strictTopic, fault] of [
      ["key", newTopic(2, { "cleanup.policy": "compact" }), { key: null }],
      ["value", newTopic(2, { "max.message.bytes": "20000" }), { value: Buffer.alloc(30_000) }],
      ["timestamp", timestampLimited, { timestamp: Date.now() + 86_400_000 }]
    ] as const) {
      test(`fails only the records whose ${field} the broker refuses, and names them`, () =>
        Effect.gen(function* () {
          const topic = yield* strictTopic
          const producer = yield* Producer.make(field === "value" ? { linger: 100 } : {})
          const good = numbered(topic, 600).map(({ value }, n) => ({ topic, partition: n % 2, key: value, value }))
          const refused = [3, 300, 302, 599]
          const mixed = good.map((record, n) => (refused.includes(n) ? { ...record, ...fault } : record))
          const [reason, { offset }] = yield* Effect.all([reasonOf(producer.sendAll(mixed)), producer.send(good[0]!)], {
            concurrency: 2
          })
          expect(reason).toMatchObject({ _tag: "InvalidRecord", field, refused })
          expect(reason.message).toContain("record 3 and 3 more, and wrote the others")
          expect(offset).toBe(298)
          const kept = [...good.filter((_, n) => !refused.includes(n)), good[0]!]
          for (const at of [0, 1]) {
            const expected = kept.filter(({ partition }) => partition === at).map(({ value }) => value)
            expect(values(yield* readAll(topic, at))).toEqual(expected)
          }
        }))
    }

    test("sends on a message that has no timestamp", () =>
      Effect.gen(function* () {
        const [source, topic] = [yield* newTopic(), yield* newTopic()]
        const producer = yield* Producer.make()
        yield* producer.send({ topic: source, value: "", timestamp: -1 })
        yield* producer.sendAll((yield* readAll(source)).map((message) => ({ ...message, topic })))
        expect(yield* readAll(topic)).toMatchObject([{ timestamp: -1 }])
      }))

    test("fails for a missing topic or partition, and sends as soon as they exist", () =>
      Effect.gen(function* () {
        const topic = unique("late")
        const admin = yield* Admin.make
        const producer = yield* Producer.make({ deliveryTimeout: "10 minutes" })
        expect(yield* reasonOf(producer.send({ topic, value: "" }))).toMatchObject({ _tag: "UnknownTopic", topic })
        yield* admin.ensureTopic({ name: topic, partitions: 1 })
        expect((yield* producer.send({ topic, value: "" })).offset).toBe(0)
        const toSecond = producer.send({ topic, partition: 1, value: "" })
        expect(yield* reasonOf(toSecond)).toMatchObject({ _tag: "UnknownTopic", topic })
        yield* admin.growTopic(topic, 2)
        expect(yield* toSecond).toEqual({ topic, partition: 1, offset: 0 })
      }))

    test("waits for sends in flight when it closes, and refuses later ones", () =>
      Effect.gen(function* () {
        const topic = yield* newTopic()
        const scope = yield* Scope.make()
        const producer = yield* Scope.provide(Producer.make({ linger: 300 }), scope)
        const sending = yield* Effect.forkChild(producer.sendAll(numbered(topic, 3)), { startImmediately: true })
        yield* Scope.close(scope, Exit.void)
        expect(values(yield* readAll(topic))).toEqual(["0", "1", "2"])
        expect(yield* Fiber.join(sending)).toHaveLength(3)
        expect((yield* reasonOf(producer.send({ topic, value: "" })))._tag).toBe("InvalidState")
      }))
  })

  describe.concurrent("Producer.transaction", () => {
    test("commits on success, and aborts on a failure, a defect or an interruption", () =>
      Effect.gen(function* () {
        const { producer, send, committed } = yield* transactional
        expect(yield* producer.transaction(Effect.as(send("kept"), 7))).toBe(7)
        expect(yield* Effect.flip(producer.transaction(Effect.andThen(send("failed"), Effect.fail("no"))))).toBe("no")
        const died = yield* Effect.exit(producer.transaction(Effect.andThen(send("died"), Effect.die("bug"))))
        expect(died).toEqual(Exit.die("bug"))
        const sent = yield* Deferred.make<void>()
        const stuck = yield* send("interrupted").pipe(
          Effect.andThen(Deferred.succeed(sent, undefined)),
          Effect.andThen(Effect.never),
          producer.transaction,
          Effect.forkChild
        )
        yield* Deferred.await(sent)
        yield* Fiber.interrupt(stuck)
        yield* producer.transaction(Effect.void)
        expect(yield* committed).toEqual(["kept"])
      }))

    test("lets callers take turns", () =>
      Effect.gen(function* () {
        const { producer, send, committed } = yield* transactional
        const twice = (name: string) => producer.transaction(Effect.andThen(send(name), send(name)))
        yield* Effect.forEach(["a", "b", "c", "d"], twice, { concurrency: "unbounded" })
        expect((yield* committed).join("")).toMatch(/^(?:(.)\1){4}$/)
      }))

    test("refuses a send from outside, and one from a fiber that has outlived its transaction", () =>
      Effect.gen(function* () {
        const { producer, send, committed } = yield* transactional
        expect((yield* reasonOf(send("outside")))._tag).toBe("InvalidState")
        const open = yield* Deferred.make<void>()
        const intrude = Effect.andThen(Deferred.await(open), reasonOf(send("intruder")))
        const outsider = yield* Effect.forkChild(intrude)
        const leftover = yield* producer.transaction(Effect.forkDetach(intrude))
        const reasons = yield* producer.transaction(
          Effect.andThen(Deferred.succeed(open, undefined), Effect.forEach([outsider, leftover], Fiber.join))
        )
        expect(reasons.map(({ _tag }) => _tag)).toEqual(["InvalidState", "InvalidState"])
        expect(yield* committed).toEqual([])
      }))

    test("joins a nested transaction to the one around it", () =>
      Effect.gen(function* () {
        const { producer, send, committed } = yield* transactional
        yield* producer.transaction(Effect.all([send("a"), producer.transaction(send("b"))], { concurrency: 2 }))
        const inner = producer.transaction(Effect.andThen(send("half"), Effect.fail("no")))
        expect((yield* reasonOf(producer.transaction(Effect.ignore(inner))))._tag).toBe("TransactionAborted")
        expect(yield* committed).toEqual(["a", "b"])
      }))

    test("aborts when a send has failed, even if the error was caught", () =>
      Effect.gen(function* () {
        const { topic, producer, send, committed } = yield* transactional
        const body = Effect.andThen(send("half"), Effect.ignore(producer.send({ topic, partition: 5, value: "" })))
        expect((yield* reasonOf(producer.transaction(body)))._tag).toBe("TransactionAborted")
        expect(yield* committed).toEqual([])
      }))

    test("aborts for a record that the broker refuses, and names that one", () =>
      Effect.gen(function* () {
        const { producer, send, committed } = yield* transactional
        const topic = yield* newTopic(1, { "cleanup.policy": "compact" })
        const records = ["a", null, "c"].map((key) => ({ topic, key, value: "" }))
        const reason = yield* reasonOf(producer.transaction(Effect.andThen(send("half"), producer.sendAll(records))))
        expect(reason).toMatchObject({ _tag: "InvalidRecord", field: "key", refused: [1] })
        expect(yield* committed).toEqual([])
      }))

    test("writes small records to a topic whose limit is below their batch, within a few attempts", () =>
      Effect.gen(function* () {
        const { producer } = yield* transactional
        const topic = yield* newTopic(1, { "max.message.bytes": "1000" })
        const records = numbered(topic, 100)
        const places = yield* Effect.retry(producer.transaction(producer.sendAll(records)), {
          while: ({ reason }) => reason._tag === "TransactionAborted",
          times: 4
        })
        const { until } = yield* follow(yield* newReader(), { topic, partition: 0 })
        const { messages } = yield* until((batch) => batch.next > places.at(-1)!.offset)
        expect(values(messages)).toEqual(records.map(({ value }) => value))
      }))

    test("commits a member's offsets with the records, or neither", () =>
      Effect.gen(function* () {
        const { topic, producer, send, committed } = yield* transactional
        const groupId = unique("group")
        const { membership } = yield* joinedMember(groupId, [topic])
        const step = (offset: number) =>
          Effect.andThen(
            send(String(offset)),
            sendOffsets(producer, membership, [{ topic, partition: 0, offset, metadata: "é" }])
          )
        yield* producer.transaction(step(1))
        yield* Effect.flip(producer.transaction(Effect.andThen(step(2), Effect.fail("no"))))
        expect(yield* committed).toEqual(["1"])
        const admin = yield* Kafka.Kafka.use((kafka) => kafka.admin)
        expect(yield* admin.committed(groupId)).toEqual([{ topic, partition: 0, offset: 1, metadata: "é" }])
      }))

    test("refuses the offsets of a member that has left", () =>
      Effect.gen(function* () {
        const { topic, producer } = yield* transactional
        const { membership } = yield* Effect.scoped(joinedMember(unique("group"), [topic]))
        const late = producer.transaction(
          sendOffsets(producer, membership, [{ topic, partition: 0, offset: 1, metadata: "é" }])
        )
        expect((yield* reasonOf(late))._tag).toBe("NotOwner")
      }))

    test("is fenced by a new producer with its id", () =>
      Effect.gen(function* () {
        const { topic, transactionalId, producer, send } = yield* transactional
        const overtaken = producer.transaction(Effect.andThen(send("zombie"), Producer.make({ transactionalId })))
        expect((yield* reasonOf(overtaken))._tag).toBe("Fenced")
        expect((yield* reasonOf(producer.transaction(send("again"))))._tag).toBe("Fenced")
        expect(yield* readAll(topic)).toEqual([])
      }))

    test("needs a transactionalId", () =>
      Effect.gen(function* () {
        const reason = yield* reasonOf((yield* Producer.make()).transaction(Effect.void))
        expect(reason).toMatchObject({ _tag: "InvalidState", message: expect.stringContaining("transactionalId") })
      }))
  })
}
