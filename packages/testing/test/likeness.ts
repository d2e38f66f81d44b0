import type { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import { expect, it } from "@effect/vitest"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import type * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { randomUUID } from "node:crypto"
import { at, classic, join, kip848, openAdmin, openProducer, readAll, reasonOf, record, until } from "./clients.ts"

const transactional = (id: string, timeoutMs = 30_000) =>
  openProducer({ transaction: { id, timeoutMs }, deliveryTimeoutMs: timeoutMs })

const soleMember = Effect.fnUntraced(function* (name: string) {
  const member = yield* join({ groupId: name, topics: [name] })
  yield* until(() => member.held.size === 1)
  return member
})

/** What TestKafka claims of a broker, stated once for both. Each test has a topic and a group of one name. */
export const behavesLikeKafka = (layer: Layer.Layer<Kafka, KafkaError>) => {
  const test = (
    title: string,
    body: (name: string) => Effect.Effect<void, unknown, Kafka | Scope.Scope>,
    config: Record<string, string> = {}
  ) =>
    it.live(title, () =>
      Effect.gen(function* () {
        const name = `likeness-${randomUUID()}`
        yield* (yield* openAdmin).createTopic({ name, partitions: 1, config })
        yield* body(name)
      }).pipe(Effect.scoped, Effect.provide(layer))
    )

  test("markers take an offset, and aborted messages are hidden only from committed readers", (name) =>
    Effect.gen(function* () {
      const producer = yield* transactional(name)
      for (const end of [producer.commit, producer.abort, producer.commit]) {
        yield* producer.begin
        yield* producer.send([record(name, "a"), record(name, "b")])
        yield* end
      }
      expect(yield* readAll(name, 0, {}, 9)).toMatchObject({ offsets: [0, 1, 6, 7], next: 9 })
      expect((yield* readAll(name, 0, { isolation: "read_uncommitted" }, 9)).offsets).toEqual([0, 1, 3, 4, 6, 7])
    }))

  test("an open transaction holds back the last stable offset, and what was written after it", (name) =>
    Effect.gen(function* () {
      const [admin, plain, producer] = [yield* openAdmin, yield* openProducer(), yield* transactional(name)]
      yield* plain.send([record(name, "before")])
      yield* producer.begin
      yield* producer.send([record(name, "inside")])
      yield* plain.send([record(name, "after")])
      expect(yield* admin.listOffsets([at(0, name)], "latest", "read_committed")).toMatchObject([{ offset: 1 }])
      expect(yield* admin.listOffsets([at(0, name)], "latest", "read_uncommitted")).toMatchObject([{ offset: 3 }])
      expect(yield* readAll(name, 0)).toMatchObject({ offsets: [0], next: 1 })
      yield* producer.commit
      expect((yield* readAll(name, 0, {}, 4)).offsets).toEqual([0, 1, 2])
    }))

  test("a new producer with the same id aborts the old one's transaction and fences it", (name) =>
    Effect.gen(function* () {
      const older = yield* transactional(name)
      yield* older.begin
      yield* older.send([record(name, "a")])
      yield* transactional(name)
      expect(yield* reasonOf(older.commit)).toBe("Fenced")
      expect(yield* readAll(name, 0, {}, 2)).toMatchObject({ offsets: [], next: 2 })
    }))

  test("a transaction that outlasts its time-out is aborted", (name) =>
    Effect.gen(function* () {
      const producer = yield* transactional(name, 2000)
      yield* producer.begin
      yield* producer.send([record(name, "a")])
      expect(yield* readAll(name, 0, {}, 2)).toMatchObject({ offsets: [], next: 2 })
      expect(yield* reasonOf(producer.commit)).toBe("Fenced")
    }))

  test("offsets in a transaction count only once it commits, and a look-up waits for that", (name) =>
    Effect.gen(function* () {
      const [admin, member, producer] = [yield* openAdmin, yield* soleMember(name), yield* transactional(name)]
      const lookUp = Effect.retry(admin.committed(name, [at(0, name)]), { while: (error) => error.isRetryable })
      yield* member.port.commit([at(1, name)])
      for (const [end, offset] of [
        [producer.abort, 1],
        [producer.commit, 5]
      ] as const) {
        yield* producer.begin
        yield* producer.sendOffsets(member.port.membership, [at(5, name)])
        const answer = yield* Effect.forkChild(lookUp, { startImmediately: true })
        yield* end
        expect(yield* Fiber.join(answer)).toEqual([at(offset, name)])
      }
    }))

  test("reading outside the log fails, and reading at its end is caught up", (name) =>
    Effect.gen(function* () {
      yield* (yield* openProducer()).send(["a", "b", "c"].map((value) => record(name, value)))
      yield* (yield* openAdmin).deleteRecords([at(2, name)])
      expect(yield* reasonOf(readAll(name, 1))).toBe("OutOfRange")
      expect(yield* reasonOf(readAll(name, 4))).toBe("OutOfRange")
      expect((yield* readAll(name, 2)).offsets).toEqual([2])
      expect(yield* readAll(name, 3)).toMatchObject({ offsets: [], next: 3 })
    }))

  test("a time gives the first message at or after it, else the end", (name) =>
    Effect.gen(function* () {
      const admin = yield* openAdmin
      const now = Date.now()
      yield* (yield* openProducer()).send([10, 30, 20].map((ms) => record(name, "a", { timestamp: now + ms })))
      const found = yield* Effect.forEach([0, 10, 20, 31], (ms) =>
        admin.listOffsets([at(0, name)], { timestamp: now + ms }, "read_committed")
      )
      expect(found.flat().map(({ offset }) => offset)).toEqual([0, 0, 1, 3])
    }))

  test(
    "a topic refuses records that are too large, and if compacted those without a key",
    (name) =>
      Effect.gen(function* () {
        const send = (value: string, key: Buffer | null) =>
          Effect.flatMap(openProducer(), (producer) => producer.send([record(name, value, { key })]))
        expect(yield* reasonOf(send("a", null))).toBe("InvalidRecord")
        expect(yield* reasonOf(send("a".repeat(2000), Buffer.from("k")))).toBe("InvalidRecord")
        expect(yield* send("a", Buffer.from("k"))).toEqual([{ topic: name, partition: 0, offset: 0 }])
      }),
    { "cleanup.policy": "compact", "max.message.bytes": "1000" }
  )

  test("a timestamp may lie an hour ahead, and no further", (name) =>
    Effect.gen(function* () {
      const producer = yield* openProducer()
      const send = (minutes: number) => producer.send([record(name, "a", { timestamp: Date.now() + minutes * 60_000 })])
      yield* send(55)
      expect((yield* Effect.flip(send(65))).reason).toMatchObject({ _tag: "InvalidRecord", field: "timestamp" })
    }))

  test(
    "a topic that is only compacted keeps its records from deleteRecords",
    (name) =>
      Effect.gen(function* () {
        yield* (yield* openProducer()).send([record(name, "a", { key: Buffer.from("k") })])
        expect(yield* reasonOf((yield* openAdmin).deleteRecords([at(1, name)]))).toBe("InvalidState")
        expect((yield* readAll(name, 0)).offsets).toEqual([0])
      }),
    { "cleanup.policy": "compact" }
  )

  test("two topics may not differ only in dots and underscores", (name) =>
    Effect.gen(function* () {
      const admin = yield* openAdmin
      yield* admin.createTopic({ name: `${name}.b`, partitions: 1 })
      expect(yield* reasonOf(admin.createTopic({ name: `${name}_b`, partitions: 1 }))).toBe("InvalidConfig")
    }))

  test("a group keeps metadata, has its offsets set only when empty, and is dead until it has some", (name) =>
    Effect.gen(function* () {
      const admin = yield* openAdmin
      expect((yield* admin.describeGroup(name)).state).toBe("Dead")
      const member = yield* soleMember(name)
      yield* member.port.commit([{ ...at(7, name), metadata: "note" }])
      expect(yield* admin.committed(name)).toEqual([{ ...at(7, name), metadata: "note" }])
      expect(yield* reasonOf(admin.setOffsets(name, [at(0, name)]))).toBe("GroupNotEmpty")
      yield* member.close
      yield* admin.setOffsets(name, [at(0, name)])
      expect(yield* admin.committed(name)).toEqual([at(0, name)])
      expect((yield* admin.describeGroup(name)).state).toBe("Empty")
    }))

  test("a classic group refuses another assignor", (name) =>
    Effect.gen(function* () {
      yield* soleMember(name)
      const other = yield* join({ groupId: name, topics: [name], protocol: classic("range") })
      yield* until(() => other.error !== undefined)
      expect(other.error?.reason._tag).toBe("AssignorMismatch")
    }))

  for (const [first, second] of [
    [classic("cooperative-sticky"), kip848],
    [classic("range"), kip848],
    [kip848, classic("cooperative-sticky")],
    [kip848, classic("range")]
  ] as const) {
    test(`a ${first.assignor} group takes in a ${second.assignor} member, as in a migration`, (name) =>
      Effect.gen(function* () {
        const admin = yield* openAdmin
        yield* admin.growTopic(name, 2)
        const a = yield* join({ groupId: name, topics: [name], protocol: first })
        yield* until(() => a.held.size === 2)
        const b = yield* join({ groupId: name, topics: [name], protocol: second })
        yield* until(() => b.error !== undefined || (a.held.size === 1 && b.held.size === 1))
        expect(b.error).toBeUndefined()
        expect((yield* admin.describeGroup(name)).protocol).toBe("consumer")
      }))
  }
}
