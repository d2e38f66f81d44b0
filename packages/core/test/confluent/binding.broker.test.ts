/** Facts about the binding that the adapter works around, and that no test of its behaviour would show to have changed. */
import { Admin, Kafka } from "@effect-sarama/core"
import { runTool } from "@effect-sarama/tools/broker"
import { brokers } from "@effect-sarama/tools/testBroker"
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { createRequire } from "node:module"
import { filledTopic, joinedMember, newTopic, testOn, unique } from "../../../../test/support/clients.ts"
import { type ConsumerHandle, load, type Properties } from "../../src/internal/confluent/native/binding.ts"
import { Code } from "../../src/internal/confluent/native/errors.ts"
import { native } from "../../src/internal/confluent/native/pool.ts"

const require = createRequire(import.meta.url)
const test = testOn(Kafka.layer({ brokers }))

const rawConsumer = Effect.fnUntraced(function* (properties: Properties) {
  const all = { "bootstrap.servers": brokers.join(), "group.id": unique("group"), log_level: 0, ...properties }
  const handle = new (yield* load).KafkaConsumer({ "enable.auto.commit": false, ...all }, undefined)
  yield* Effect.acquireRelease(
    native((done) => handle.connect(done)),
    () => Effect.ignore(native((done) => handle.disconnect(done)))
  )
  return handle
})

const poll = (handle: ConsumerHandle, waitMs: number) =>
  native<{ code: number | undefined; count: number }>((done) =>
    handle.consume(waitMs, 1000, false, (failure, messages = []) =>
      done(null, { code: failure?.code, count: messages.length })
    )
  )

it("is the version that the adapter was written for, with the same error codes", () => {
  const { version } = require("@confluentinc/kafka-javascript/package.json") as { version: string }
  const { peerDependencies } = require("../../package.json") as { peerDependencies: Record<string, string> }
  expect(version).toBe(peerDependencies["@confluentinc/kafka-javascript"])
  const { codes } = require("@confluentinc/kafka-javascript/lib/error.js") as { codes: Record<string, number> }
  // The brokers' codes, some of which are newer than librdkafka's list, are checked against Kafka's own.
  expect(Object.values(codes)).toEqual(expect.arrayContaining(Object.values(Code).filter((code) => code < 0)))
  expect(codes).toMatchObject({
    ERR__ASSIGN_PARTITIONS: Code.assign,
    ERR__QUEUE_FULL: Code.queueFull,
    ERR__DESTROY_BROKER: Code.brokerDestroyed,
    ERR__NOENT: Code.noEntry,
    ERR__PURGE_QUEUE: Code.purged,
    ERR__FENCED: Code.fenced,
    ERR_ILLEGAL_GENERATION: Code.illegalGeneration,
    ERR_REBALANCE_IN_PROGRESS: Code.rebalanceInProgress,
    ERR_STALE_MEMBER_EPOCH: Code.staleMemberEpoch,
    ERR_UNKNOWN_MEMBER_ID: Code.unknownMemberId,
    ERR_UNSTABLE_OFFSET_COMMIT: Code.unstableOffsetCommit
  })
})

describe.concurrent("the binding", () => {
  test("reports an offset out of range without its partition, and not at all after a message", () =>
    Effect.gen(function* () {
      const topic = yield* filledTopic(1, 2)
      const handle = yield* rawConsumer({ "auto.offset.reset": "error", "fetch.wait.max.ms": 10 })
      handle.incrementalAssign([{ topic, partition: 1, offset: 5 }])
      expect(yield* poll(handle, 30_000)).toEqual({ code: Code.autoOffsetReset, count: 0 })
      handle.incrementalUnassign([{ topic, partition: 1 }])
      handle.incrementalAssign([{ topic, partition: 0, offset: 0 }])
      const marks = Effect.delay(
        Effect.sync(() => handle.getWatermarkOffsets(topic, 0)),
        50
      )
      yield* Effect.repeat(marks, { until: (known) => typeof known !== "number" && known.highOffset === 1 })
      handle.incrementalAssign([{ topic, partition: 1, offset: 5 }])
      // Only the error can end this poll before the test times out.
      expect(yield* poll(handle, 100_000)).toEqual({ code: undefined, count: 1 })
    }))

  test("ends commit metadata with a NUL, and stores none when there is none", () =>
    Effect.gen(function* () {
      const topic = yield* newTopic(2)
      const groupId = unique("group")
      const member = yield* joinedMember(groupId, [topic])
      yield* member.commit(["note", ""].map((metadata, partition) => ({ topic, partition, offset: 0, metadata })))
      const reader = yield* rawConsumer({ "group.id": groupId })
      // This way of reading drops the last stored byte, and leaves out metadata of no bytes.
      const partitions = [0, 1].map((partition) => ({ topic, partition }))
      const stored = yield* native<ReadonlyArray<object>>((done) => reader.committed(partitions, 30_000, done))
      expect(stored.map((each) => ("metadata" in each ? each.metadata : undefined))).toEqual(["note", undefined])
    }))

  test("gives back whole the commit metadata that Java wrote", () =>
    Effect.gen(function* () {
      const topic = yield* newTopic()
      const groupId = unique("group")
      yield* runTool(`${import.meta.dirname}/Commit.java`, [brokers.join(), groupId, topic, "from Java"])
      const admin = yield* (yield* Kafka.Kafka).admin
      for (const partitions of [undefined, [{ topic, partition: 0 }]]) {
        expect(yield* admin.committed(groupId, partitions)).toEqual([
          { topic, partition: 0, offset: 0, metadata: "from Java" }
        ])
      }
    }))

  test("tells why the broker refuses a topic", () =>
    Effect.gen(function* () {
      const admin = yield* Admin.make
      for (const [field, spec] of [
        ["replicationFactor", { replicationFactor: 5 }],
        ["config", { config: { "no.such.setting": "1" } }]
      ] as const) {
        const error = yield* Effect.flip(admin.ensureTopic({ name: unique("topic"), partitions: 1, ...spec }))
        expect(error.reason).toMatchObject({ _tag: "InvalidConfig", field })
      }
    }))
})
