import { KafkaError, Producer } from "@effect-sarama/core"
import { Demand } from "@effect-sarama/core/internal/shared/demand"
import type * as Port from "@effect-sarama/core/Port"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect, it } from "@effect/vitest"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as TestClock from "effect/testing/TestClock"
import { at, classic, join, numbered, openAdmin, openReader, readAll, reasonOf, settle } from "./clients.ts"

const test = (title: string, body: (kafka: TestKafka.Service) => Effect.Effect<void, unknown, any>) =>
  it.effect(title, () =>
    TestKafka.TestKafka.use(body).pipe(
      Effect.scoped,
      Effect.provide(TestKafka.layer({ topics: { orders: 1, wide: 3 }, patience: 20 }))
    )
  )

const started = <A, E, R>(effect: Effect.Effect<A, E, R>) => Effect.tap(Effect.forkChild(effect), settle)
const forbidden = KafkaError.make({ _tag: "NotAuthorized", message: "No." })

describe("logs", () => {
  test("keep their own copy of what is written and read", (kafka) =>
    Effect.gen(function* () {
      const bytes = Buffer.from("abc")
      yield* kafka.produce("orders", [{ key: bytes, value: bytes, headers: { name: bytes } }])
      bytes.fill(0)
      for (const message of [...(yield* readAll("orders", 0)).messages, ...(yield* kafka.messages("orders"))]) {
        for (const part of [message.key, message.value, message.headers[0]![1]]) part!.fill(0)
      }
      const abc = Buffer.from("abc")
      expect(yield* kafka.messages("orders")).toMatchObject([{ key: abc, value: abc, headers: [["name", abc]] }])
    }))

  test("spread records without a key, and under CRC32 those with an empty one", (kafka) =>
    Effect.gen(function* () {
      const spread = (key: string | null, partitioner: Port.Partitioner) =>
        Effect.map(
          kafka.produce(
            "wide",
            ["a", "b", "c"].map((value) => ({ key, value })),
            { partitioner }
          ),
          (places) => new Set(places.map(({ partition }) => partition)).size
        )
      expect([yield* spread(null, "murmur2"), yield* spread("", "crc32"), yield* spread("", "fnv1a")]).toEqual([
        3, 3, 1
      ])
    }))

  test("compact to the last message of each key, and are read across the gaps", (kafka) =>
    Effect.gen(function* () {
      const records = ["a", "b", "a", "c"].map((key) => ({ key, value: key }))
      yield* kafka.produce("orders", [...records, { key: "c", value: null }])
      yield* kafka.compact("orders")
      expect(yield* readAll("orders", 0)).toMatchObject({ offsets: [1, 2, 4], next: 5 })
      yield* kafka.deleteRecords([at(2)])
      expect((yield* kafka.messages("orders")).map(({ offset }) => offset)).toEqual([2, 4])
    }))

  test("take their committed offsets with them when deleted", (kafka) =>
    Effect.gen(function* () {
      const admin = yield* openAdmin
      yield* admin.setOffsets("billing", [at(3)])
      yield* admin.deleteTopic("orders")
      yield* admin.createTopic({ name: "orders", partitions: 1 })
      expect(yield* kafka.committed("billing")).toEqual([])
    }))
})

describe("readers", () => {
  test("cut batches at partitionFetchBytes, but pass a larger record", (kafka) =>
    Effect.gen(function* () {
      yield* kafka.produce(
        "orders",
        [400, 400, 400, 5000, 400].map((size) => ({ value: Buffer.alloc(size) }))
      )
      const { batches } = yield* readAll("orders", 0, { partitionFetchBytes: 1000 })
      expect(batches.map(({ caughtUp, from, next }) => [from, next, caughtUp])).toEqual([
        [0, 2, false],
        [2, 3, false],
        [3, 4, false],
        [4, 5, true]
      ])
    }))

  test("stop when a delivery interrupts them, and when a new read replaces them", (kafka) =>
    Effect.gen(function* () {
      yield* kafka.produce("orders", numbered(5))
      const reader = yield* openReader({ partitionFetchBytes: 1 })
      const seen: Array<string> = []
      const first: Fiber.Fiber<never, unknown> = yield* Effect.forkChild(
        reader.read(
          at(0),
          { offset: 0 },
          {
            deliver: (batch) => {
              seen.push(`first ${batch.from}`)
              first.interruptUnsafe()
            }
          }
        )
      )
      yield* settle
      for (const name of ["second", "third"]) {
        yield* started(reader.read(at(0), { offset: 4 }, { deliver: (batch) => seen.push(`${name} ${batch.from}`) }))
      }
      yield* Effect.andThen(kafka.produce("orders", numbered(1)), settle)
      expect(seen).toEqual(["first 0", "second 4", "third 4", "third 5"])
    }))

  test("deliver and fetch only while the demand has room", (kafka) =>
    Effect.gen(function* () {
      yield* kafka.produce("orders", numbered(3))
      const demand = new Demand(0)
      const seen: Array<number> = []
      const deliver = (batch: Port.Batch) => {
        seen.push(batch.from)
        demand.set(0, batch.bytes)
      }
      yield* started((yield* openReader({ partitionFetchBytes: 1 })).read(at(0), { offset: 0 }, { deliver, demand }))
      yield* TestClock.adjust("1 hour")
      expect([seen, (yield* kafka.requests).fetch]).toEqual([[], 0])
      demand.set(1, 0)
      yield* settle
      expect(seen).toEqual([0])
    }))

  test("send one fetch for each maxWait and each answer, and none without partitions", (kafka) =>
    Effect.gen(function* () {
      const fetches = Effect.map(kafka.requests, (counts) => counts.fetch)
      const reader = yield* openReader()
      const reading = yield* Effect.forEach([0, 1], (partition) =>
        started(reader.read({ topic: "wide", partition }, { offset: 0 }, { deliver: () => {} }))
      )
      yield* join()
      const clock = yield* TestClock.testClockWith(Effect.succeed)
      expect(clock.stateUnsafe().sleeps).toEqual([])
      yield* TestClock.adjust("10 hours")
      expect(yield* kafka.requests).toMatchObject({ fetch: 72_001, heartbeat: 144_001 })
      yield* Effect.andThen(kafka.produce("wide", [{ value: "a", partition: 1 }]), settle)
      expect(yield* fetches).toBe(72_002)
      yield* Fiber.interruptAll(reading)
      yield* TestClock.adjust("1 hour")
      expect(yield* fetches).toBe(72_002)
    }))
})

describe("places", () => {
  const placeAtEnd = Effect.map(readAll("orders", 0), ({ batches }) => batches.at(-1)!.place)

  test("stay valid through a clean election, where a batch ends", (kafka) =>
    Effect.gen(function* () {
      yield* kafka.produce("orders", numbered(2))
      const place = yield* placeAtEnd
      expect(place).toEqual({
        offset: 2,
        topicId: expect.stringMatching(/^[\w-]{22}$/),
        previous: { offset: 1, leaderEpoch: 0 }
      })
      yield* kafka.electLeader(at(0))
      yield* kafka.produce("orders", numbered(2))
      expect((yield* readAll("orders", place)).offsets).toEqual([2, 3])
      expect((yield* readAll("orders", 0)).batches).toMatchObject([
        { next: 2, leaderEpoch: 0, caughtUp: false },
        { next: 4, leaderEpoch: 1, caughtUp: true }
      ])
    }))

  for (const [name, cut] of [
    ["a truncation", (kafka: TestKafka.Service) => kafka.truncate(at(2))],
    ["the topic was made again", (kafka: TestKafka.Service) => kafka.recreateTopic("orders")]
  ] as const) {
    test(`are out of range after ${name}, though the log has grown past them`, (kafka) =>
      Effect.gen(function* () {
        yield* kafka.produce("orders", numbered(4))
        const place = yield* placeAtEnd
        const demand = new Demand()
        const running = yield* started((yield* openReader()).read(at(0), { offset: 4 }, { deliver: () => {}, demand }))
        demand.set(0, 0)
        yield* Effect.andThen(cut(kafka), kafka.produce("orders", numbered(9)))
        demand.set(1, 0)
        expect(yield* reasonOf(Fiber.join(running))).toBe("OutOfRange")
        expect(yield* reasonOf(readAll("orders", place))).toBe("OutOfRange")
      }))
  }

  test("stay valid below a truncation, and when the previous record is gone", (kafka) =>
    Effect.gen(function* () {
      yield* kafka.produce("orders", numbered(2))
      const place = yield* placeAtEnd
      yield* kafka.produce("orders", numbered(2))
      yield* Effect.andThen(kafka.truncate(at(2)), kafka.produce("orders", numbered(1)))
      expect((yield* readAll("orders", place)).offsets).toEqual([2])
      yield* kafka.deleteRecords([at(2)])
      expect((yield* readAll("orders", place)).offsets).toEqual([2])
    }))

  test("committed by a group go with a topic that is made again, but not with a truncation", (kafka) =>
    Effect.gen(function* () {
      yield* (yield* openAdmin).setOffsets("billing", [at(3), at(1, "wide")])
      yield* Effect.andThen(kafka.recreateTopic("orders"), kafka.truncate(at(0, "wide")))
      expect(yield* kafka.committed("billing")).toEqual([{ topic: "wide", partition: 0, offset: 1 }])
    }))
})

describe("faults", () => {
  test("tell a read of an outage and of a silent broker, and of the end of each", (kafka) =>
    Effect.gen(function* () {
      const heard: Array<string | undefined> = []
      const onOutage = (error: KafkaError.KafkaError | undefined) => heard.push(error?.reason._tag)
      yield* started((yield* openReader()).read(at(0), { offset: 0 }, { deliver: () => {}, onOutage }))
      for (const step of [
        kafka.down,
        kafka.up,
        Effect.andThen(kafka.delayNext("fetch", "1 minute"), kafka.produce("orders", numbered(1))),
        TestClock.adjust("11 seconds"),
        TestClock.adjust("1 minute")
      ]) {
        yield* Effect.andThen(step, settle)
      }
      expect(heard).toEqual(["Unreachable", undefined, "TimedOut", undefined])
    }))

  test("fail as many requests as asked, with or without their effect", (kafka) =>
    Effect.gen(function* () {
      const { port } = yield* join()
      yield* kafka.failNext("commit", { times: 2 })
      yield* kafka.failNext("commit", { error: forbidden, applied: true })
      expect([yield* reasonOf(port.commit([at(1)])), yield* reasonOf(port.commit([at(2)]))]).toEqual([
        "TimedOut",
        "TimedOut"
      ])
      expect(yield* kafka.committed("billing")).toEqual([])
      expect(yield* Effect.flip(port.commit([at(3)]))).toBe(forbidden)
      expect(yield* kafka.committed("billing")).toMatchObject([{ offset: 3 }])
      yield* kafka.failNext("commit")
      yield* kafka.clearFaults
      yield* port.commit([at(4)])
      expect((yield* kafka.requests).commit).toBe(4)
    }))

  test("keep commits in order behind a delayed one, even if it was interrupted", (kafka) =>
    Effect.gen(function* () {
      const { port } = yield* join()
      yield* kafka.delayNext("commit", "2 seconds")
      yield* Fiber.interrupt(yield* started(port.commit([at(1), at(1, "wide")])))
      const second = yield* started(port.commit([at(2)]))
      expect(yield* kafka.committed("billing")).toEqual([])
      yield* TestClock.adjust("2 seconds")
      yield* Fiber.join(second)
      expect(yield* kafka.committed("billing")).toMatchObject([{ offset: 2 }, { offset: 1 }])
    }))

  test("let a reader live through a retryable failure, a delay and an outage, but no other failure", (kafka) =>
    Effect.gen(function* () {
      yield* kafka.produce("orders", numbered(1))
      yield* kafka.failNext("fetch")
      yield* kafka.delayNext("fetch", 100)
      const reading = yield* started(readAll("orders", 0))
      yield* kafka.down
      yield* Effect.andThen(TestClock.adjust("1 hour"), settle)
      expect(reading.pollUnsafe()).toBeUndefined()
      yield* kafka.up
      expect((yield* Fiber.join(reading)).offsets).toEqual([0])
      yield* kafka.failNext("fetch", { error: forbidden })
      expect(yield* reasonOf(readAll("orders", 0))).toBe("NotAuthorized")
    }))

  test("spare the test's own records, and abort a transaction whose record failed", (kafka) =>
    Effect.gen(function* () {
      yield* kafka.failNext("produce", { applied: true })
      yield* kafka.produce("orders", [{ value: "own" }])
      const producer = yield* Producer.make({ transactionalId: "t" })
      const careless = producer.transaction(Effect.ignore(producer.send({ topic: "orders", value: "lost" })))
      expect(yield* reasonOf(careless)).toBe("TransactionAborted")
      expect(yield* kafka.messages("orders")).toHaveLength(1)
      expect(yield* kafka.messages("orders", { isolation: "read_uncommitted" })).toHaveLength(2)
    }))

  test("hold new clients and records through an outage, until their time-outs", (kafka) =>
    Effect.gen(function* () {
      const producer = yield* Producer.make({ deliveryTimeout: "30 seconds" })
      const attempts = (value: string) =>
        Effect.all([
          started(Effect.asVoid(producer.send({ topic: "orders", value }))),
          started(Effect.asVoid(openAdmin))
        ])
      yield* kafka.down
      const early = yield* attempts("early")
      yield* TestClock.adjust("20 seconds")
      const late = yield* attempts("late")
      yield* TestClock.adjust("10 seconds")
      expect(yield* Effect.forEach(early, (fiber) => reasonOf(Fiber.join(fiber)))).toEqual(["TimedOut", "Unreachable"])
      yield* kafka.up
      yield* Fiber.joinAll(late)
      expect((yield* kafka.messages("orders")).map(({ value }) => String(value))).toEqual(["late"])
    }))
})

describe("time", () => {
  test("on a TestClock lets records have real dates, but none far ahead", (kafka) =>
    Effect.gen(function* () {
      const send = (timestamp: number) => kafka.produce("orders", [{ value: "a", timestamp }])
      yield* Effect.andThen(send(Date.UTC(2020, 0)), send(Date.now()))
      expect(yield* reasonOf(send(Date.now() * 1000))).toBe("InvalidRecord")
    }))

  test("for a session is at least a default broker's 6 seconds", () =>
    Effect.gen(function* () {
      const { error } = yield* join({ protocol: classic("range", 5999) })
      expect(error?.reason).toMatchObject({ _tag: "InvalidConfig", field: "sessionTimeout" })
      expect((yield* join({ protocol: classic("range", 6000) })).held.size).toBe(1)
    }))

  test("is counted on while the wall clock steps back", (kafka) =>
    Effect.gen(function* () {
      yield* TestClock.setTime(3_600_000)
      yield* join()
      yield* Effect.andThen(TestClock.setTime(0), TestClock.adjust("1 second"))
      expect((yield* kafka.requests).heartbeat).toBe(5)
    }))
})

describe("an impossible request says what is wrong", () => {
  const cases: Array<[string, (kafka: TestKafka.Service) => Port.Io<unknown>]> = [
    ["Topic ordres does not exist", (kafka) => kafka.produce("ordres", [])],
    ["there are: orders, wide", (kafka) => kafka.messages("ordres")],
    ["orders/4 does not exist", (kafka) => kafka.produce("orders", [{ value: "a", partition: 4 }])],
    ["records[0] must be an object", (kafka) => kafka.produce("orders", ["a"] as never)],
    ["records must be a list", (kafka) => kafka.produce("orders", { value: "a" } as never)],
    ["value", (kafka) => kafka.produce("orders", [{ value: 1 }] as never)],
    ["Offset 9 is not in orders/0", (kafka) => kafka.deleteRecords([at(9)])],
    ["(member-1, member-2), but is 'member-3'", (kafka) => kafka.evict("billing", "member-3")],
    ["(member-1, member-2), but is undefined", (kafka) => kafka.crash("billing")],
    ["joined group biling (the groups are: billing)", (kafka) => kafka.rebalance("biling")],
    ["joined group biling", (kafka) => kafka.awaitCaughtUp("biling")],
    ["has 2 members, not 3", (kafka) => kafka.awaitStable("billing", { members: 3 })],
    ["The cluster is down", (kafka) => Effect.andThen(kafka.down, kafka.awaitStable("billing"))],
    ["offset must be", (kafka) => kafka.truncate(at(9))],
    ["orders/4 does not exist", (kafka) => kafka.electLeader({ topic: "orders", partition: 4 })],
    ["kind must be one of", (kafka) => kafka.failNext("join" as never)]
  ]
  for (const [message, act] of cases) {
    test(message, (kafka) =>
      Effect.gen(function* () {
        yield* Effect.andThen(join(), join())
        expect((yield* Effect.flip(act(kafka))).message).toContain(message)
      })
    )
  }

  it.effect.each([{ topics: { orders: 0 } }, { topics: ["orders"] }, { topics: { "a b": 1 } }, { topic: {} }])(
    "the layer refuses %j",
    (options) =>
      Effect.gen(function* () {
        expect(yield* reasonOf(Effect.provide(Effect.void, TestKafka.layer(options as never)))).toBe("InvalidConfig")
      })
  )
})
