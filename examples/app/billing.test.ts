import { ConsumerGroup, Consumers, DeadLetter } from "@effect-sarama/consumer"
import { Admin, Producer } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { expect, it } from "@effect/vitest"
import { Effect, Fiber, Layer } from "effect"
import { TestClock } from "effect/testing"
import { App } from "./App.ts"
import { billing } from "./billing.ts"
import { CardDeclined, layerMemory, Ledger, LedgerUnavailable } from "./Ledger.ts"
import * as Order from "./Order.ts"
import * as Prices from "./Prices.ts"

const setPrice = (item: string, cents: number) =>
  TestKafka.TestKafka.use((kafka) => kafka.produce("prices", [{ key: item, value: `${cents}` }]))

const TestLayer = Layer.mergeAll(layerMemory, Producer.layer(), Prices.layer).pipe(
  Layer.provide(Layer.effectDiscard(Effect.all([billing.ensureTopics(), setPrice("tea", 100), setPrice("pot", 250)]))),
  Layer.provide(Admin.layer),
  Layer.provideMerge(TestKafka.layer({ topics: { orders: 1, prices: 1, receipts: 1 } }))
)

const order = (id: string, item = "tea") => Order.toRecord({ id, account: "ada", item })
const total = Ledger.use((ledger) => ledger.total("ada"))
const member = { ...billing.subscription, handler: billing.handler }
const start = Effect.flatMap(ConsumerGroup.make({ groupId: "billing" }), (group) =>
  Effect.forkChild(group.consume(member.topics, member.handler))
)

/** Starts a member whose ledger fails so many times. */
const startFailing = Effect.fnUntraced(function* (error: CardDeclined | LedgerUnavailable, times: number) {
  const ledger = yield* Ledger
  const charge: typeof ledger.charge = (...args) =>
    Effect.suspend(() => (times-- > 0 ? Effect.fail(error) : ledger.charge(...args)))
  yield* Effect.provideService(start, Ledger, { ...ledger, charge })
  yield* (yield* TestKafka.TestKafka).awaitStable("billing")
})

it.effect("charges each order at its item's price, and writes its receipt", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    yield* kafka.produce("orders", [order("a"), order("b", "pot")])
    expect(yield* kafka.consumeAll(member)).toEqual([{ topic: "orders", partition: 0, offset: 2 }])
    expect(yield* total).toBe(350)
    expect((yield* kafka.messages("receipts")).map(({ value }) => String(value))).toEqual(["a", "b"])
  }).pipe(Effect.provide(TestLayer))
)

it.effect("sets aside an order that it cannot read", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    yield* kafka.produce("orders", [{ value: "{" }, order("a")])
    yield* kafka.consumeAll(member)
    const letters = yield* kafka.messages("orders.DLT")
    expect(letters.flatMap(DeadLetter.origins)).toMatchObject([{ offset: 0, errorTag: "DecodeError" }])
    expect(yield* total).toBe(100)
  }).pipe(Effect.provide(TestLayer))
)

it.effect("tries again in place when the ledger is unavailable", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    yield* kafka.produce("orders", [order("a")])
    yield* startFailing(new LedgerUnavailable(), 2)
    yield* TestClock.adjust("3 seconds")
    yield* kafka.awaitCaughtUp("billing")
    expect(yield* total).toBe(100)
  }).pipe(Effect.scoped, Effect.provide(TestLayer))
)

it.effect("charges a declined card an hour later", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    yield* kafka.produce("orders", [order("a")])
    yield* startFailing(new CardDeclined(), 2)
    yield* TestClock.adjust("1 hour")
    expect(yield* total).toBe(0)
    yield* TestClock.adjust("10 seconds")
    yield* kafka.awaitCaughtUp("billing")
    expect(yield* total).toBe(100)
  }).pipe(Effect.scoped, Effect.provide(TestLayer))
)

it.effect("bills later orders while one waits for its price", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    yield* kafka.produce("orders", [order("a", "cup"), order("b")])
    yield* Effect.all([start, kafka.awaitStable("billing"), TestClock.adjust("1 second")])
    expect(yield* total).toBe(100)
    yield* Effect.all([setPrice("cup", 30), TestClock.adjust("10 seconds"), kafka.awaitCaughtUp("billing")])
    expect(yield* total).toBe(130)
  }).pipe(Effect.scoped, Effect.provide(TestLayer))
)

it.effect("repeats nothing in a rebalance", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    yield* start
    for (const id of ["a", "b"]) {
      yield* kafka.produce("orders", [order(id)])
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
    yield* kafka.produce("orders", [order("a")])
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
    yield* kafka.produce("orders", [order("a")])
    yield* kafka.awaitCaughtUp("billing")
    yield* kafka.awaitCaughtUp("notifier")
    yield* Fiber.interrupt(app)
    expect(yield* kafka.committed("notifier")).toEqual([{ topic: "receipts", partition: 0, offset: 1 }])
  }).pipe(Effect.provide(TestLayer))
)
