import { ConsumerGroup, Consumers } from "@effect-sarama/consumer"
import { Producer } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { expect, it } from "@effect/vitest"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import * as TestClock from "effect/testing/TestClock"
import { App } from "./App.ts"
import { billing } from "./billing.ts"
import { layerMemory, Ledger, LedgerUnavailable } from "./Ledger.ts"
import * as Order from "./Order.ts"

const TestLayer = Layer.mergeAll(layerMemory, Producer.layer()).pipe(
  Layer.provideMerge(TestKafka.layer({ topics: { orders: 1, receipts: 1 } }))
)

const order = (id: string, cents: number) => Order.toRecord({ id, account: "ada", cents })
const total = Ledger.use((ledger) => ledger.total("ada"))
const member = { groupId: "billing", topics: ["orders"], handler: billing }
const start = Effect.flatMap(ConsumerGroup.make({ groupId: "billing" }), (group) =>
  Effect.forkChild(group.consume(["orders"], billing))
)

it.effect("charges each order and writes its receipt", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    yield* kafka.produce("orders", [order("a", 100), order("b", 250)])
    expect(yield* kafka.consumeAll(member)).toEqual([{ topic: "orders", partition: 0, offset: 2 }])
    expect(yield* total).toBe(350)
    expect((yield* kafka.messages("receipts")).map(({ value }) => String(value))).toEqual(["a", "b"])
  }).pipe(Effect.provide(TestLayer))
)

it.effect("stops at an order that it cannot read", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    yield* kafka.produce("orders", [order("a", 100), { value: "{" }, order("b", 250)])
    expect(yield* Effect.flip(kafka.consumeAll(member))).toMatchObject({ _tag: "SchemaError" })
    expect(yield* kafka.committed("billing")).toMatchObject([{ offset: 1 }])
  }).pipe(Effect.provide(TestLayer))
)

it.effect("tries again when the ledger is unavailable", () =>
  Effect.gen(function* () {
    const [kafka, ledger] = [yield* TestKafka.TestKafka, yield* Ledger]
    let failures = 2
    const charge: typeof ledger.charge = (placed) =>
      Effect.suspend(() => (failures-- > 0 ? Effect.fail(new LedgerUnavailable()) : ledger.charge(placed)))
    yield* kafka.produce("orders", [order("a", 100)])
    yield* Effect.provideService(start, Ledger, { ...ledger, charge })
    yield* kafka.awaitStable("billing")
    yield* TestClock.adjust("3 seconds")
    yield* kafka.awaitCaughtUp("billing")
    expect(yield* total).toBe(100)
  }).pipe(Effect.scoped, Effect.provide(TestLayer))
)

it.effect("repeats nothing in a rebalance", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    yield* start
    for (const id of ["a", "b"]) {
      yield* kafka.produce("orders", [order(id, 100)])
      yield* kafka.awaitCaughtUp("billing")
      yield* kafka.rebalance("billing")
    }
    yield* kafka.awaitCaughtUp("billing")
    expect(yield* kafka.messages("receipts")).toHaveLength(2)
  }).pipe(Effect.scoped, Effect.provide(TestLayer))
)

it.effect("charges once when a crash repeats an order", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    yield* kafka.produce("orders", [order("a", 100)])
    const running = yield* start
    yield* kafka.awaitCaughtUp("billing")
    yield* kafka.crash("billing")
    yield* Fiber.await(running)
    yield* TestClock.adjust("45 seconds")
    yield* kafka.consumeAll(member)
    expect(yield* kafka.messages("receipts")).toHaveLength(2)
    expect(yield* total).toBe(100)
  }).pipe(Effect.scoped, Effect.provide(TestLayer))
)

it.effect("carries an order through the whole app", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    const app = yield* Effect.forkChild(Consumers.launch(App))
    yield* kafka.produce("orders", [order("a", 100)])
    yield* kafka.awaitCaughtUp("billing")
    yield* kafka.awaitCaughtUp("notifier")
    yield* Fiber.interrupt(app)
    expect(yield* kafka.committed("notifier")).toEqual([{ topic: "receipts", partition: 0, offset: 1 }])
  }).pipe(Effect.provide(TestLayer))
)
