import { KafkaError, Producer } from "@effect-sarama/core"
import * as TestKafka from "@effect-sarama/testing/TestKafka"
import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { TestClock } from "effect/testing"
import { reasonOf, values } from "../../../test/support/clients.ts"

const inMemory = Effect.provide(TestKafka.layer({ topics: { out: 1 } }))

describe("Producer.make", () => {
  it.effect.each([
    ["acks", { acks: 1 }],
    ["deliveryTimeout", { deliveryTimeout: Number.NaN }],
    ["linger", { linger: "1 minute" }],
    ["compression", { compression: "brotli" }],
    ["partitioner", { partitioner: "random" }],
    ["maxRecordBytes", { maxRecordBytes: 0 }],
    ["transactionalId", { transactionalId: "" }],
    ["transactionTimeout", { transactionTimeout: "5 seconds" }],
    ["deliveryTimeout", { transactionalId: "a", transactionTimeout: 5000, deliveryTimeout: 6000 }]
  ] as const)("refuses a wrong %s: %j", ([field, options]) =>
    Effect.map(reasonOf(Producer.make(options as never)), (reason) =>
      expect(reason).toMatchObject({ _tag: "InvalidConfig", field })
    ).pipe(inMemory)
  )
})

/** Runs a transaction whose commit meets faults, for as long as it takes. */
const withFaultyCommit = Effect.fnUntraced(function* (faults: TestKafka.FailOptions) {
  const cluster = yield* TestKafka.TestKafka
  const producer = yield* Producer.make({ transactionalId: "a", transactionTimeout: "5 seconds" })
  const body = Effect.andThen(producer.send({ topic: "out", value: "first" }), cluster.failNext("transaction", faults))
  const fiber = yield* Effect.forkChild(Effect.result(producer.transaction(body)), { startImmediately: true })
  while (fiber.pollUnsafe() === undefined) yield* TestClock.adjust(100)
  const result = yield* Fiber.join(fiber)
  yield* cluster.clearFaults
  yield* producer.transaction(producer.send({ topic: "out", value: "second" }))
  return {
    outcome: result._tag === "Success" ? "committed" : result.failure.reason._tag,
    log: values(yield* cluster.messages("out"))
  }
}, inMemory)

describe("Producer.transaction", () => {
  it.effect.each([true, false])("commits again after a time-out, once (the first try took effect: %s)", (applied) =>
    Effect.map(withFaultyCommit({ times: 3, applied }), (result) =>
      expect(result).toEqual({ outcome: "committed", log: ["first", "second"] })
    )
  )

  it.effect("gives up after transactionTimeout, and settles that commit before the next transaction", () =>
    Effect.map(withFaultyCommit({ times: 1000, applied: true }), (result) =>
      expect(result).toEqual({ outcome: "TimedOut", log: ["first", "second"] })
    )
  )

  it.effect("aborts when the commit is refused", () =>
    Effect.map(withFaultyCommit({ error: KafkaError.make({ _tag: "TransactionAborted", message: "No." }) }), (result) =>
      expect(result).toEqual({ outcome: "TransactionAborted", log: ["second"] })
    )
  )
})

it.effect("a transaction whose abort met an outage is aborted afterwards, with no further call", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    const producer = yield* Producer.make({ transactionalId: "a" })
    const send = producer.send({ topic: "out", value: "aborted" })
    yield* Effect.flip(producer.transaction(Effect.all([send, kafka.down, Effect.fail("declined")])))
    yield* kafka.produce("out", [{ value: "behind it" }])
    expect(yield* kafka.messages("out")).toEqual([])
    yield* kafka.up
    yield* TestClock.adjust("1 second")
    expect((yield* kafka.messages("out")).map(({ value }) => String(value))).toEqual(["behind it"])
  }).pipe(inMemory)
)
