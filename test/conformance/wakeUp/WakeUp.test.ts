import { WakeUp } from "@effect-sarama/consumer"
import { Admin, Kafka, KafkaError } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { expect, it } from "@effect/vitest"
import { Cause, Clock, Context, Effect, Exit, Fiber, Layer, Logger, Scope } from "effect"
import { TestClock } from "effect/testing"
import { follow, newReader, reasonOf } from "../../support/clients.ts"
import { kafkaErrorOf, range } from "../../support/harness.ts"
import { wakeUp } from "./support.ts"

const of = { topic: "orders", partition: 0 }
const cluster = TestKafka.layer({ topics: { orders: 2 } })
const turns = Effect.forEach(range(20), () => Effect.yieldNow)
const pass = (ms: number) => turns.pipe(Effect.andThen(TestClock.adjust(ms)), Effect.andThen(turns))

const test = (
  name: string,
  body: (
    kafka: TestKafka.Service
  ) => Generator<Effect.Effect<any, any, Kafka.Kafka | TestKafka.TestKafka | Scope.Scope>, void>
) =>
  it.effect(name, () =>
    TestKafka.TestKafka.use((kafka) => Effect.gen(() => body(kafka))).pipe(
      Effect.scoped,
      Effect.provide([cluster, Logger.layer([])])
    )
  )

/** A read of orders/0 that has fallen asleep. */
const sleeper = Effect.fnUntraced(function* (...[options, makePoller]: Parameters<typeof wakeUp>) {
  const layer = yield* wakeUp({ window: 5000, maxWait: 10_000, ...options }, makePoller)
  const kafka = yield* TestKafka.TestKafka
  const openReader = Effect.provideService(newReader({ maxWaitMs: 500 }), Kafka.Kafka, layer.port)
  const read = yield* follow(yield* openReader, of)
  yield* pass(5000)
  expect((yield* layer.status).asleep).toHaveLength(1)
  const write = (count: number) =>
    Effect.andThen(
      kafka.produce(
        "orders",
        range(count).map(() => ({ partition: 0, value: "x" }))
      ),
      turns
    )
  return { ...layer, ...read, openReader, write }
})

test("wakes at wakeAt messages in a sliding window, and sleeps at under half as many", function* () {
  const { status, write } = yield* sleeper()
  const isAsleep = Effect.map(status, ({ asleep }) => asleep.length === 1)
  yield* Effect.all([write(60), pass(4000), write(39), pass(1000), write(60)])
  expect(yield* isAsleep).toBe(true)
  yield* write(1)
  expect(yield* isAsleep).toBe(false)
  yield* Effect.all([pass(3000), write(1), pass(1000), write(49), pass(3999)])
  expect(yield* isAsleep).toBe(false)
  yield* pass(1)
  expect(yield* isAsleep).toBe(true)
})

test("does not flap while traffic hovers around wakeAt", function* () {
  const { status, write } = yield* sleeper()
  for (const second of range(120)) yield* Effect.andThen(write(second % 20 < 10 ? 14 : 26), pass(1000))
  expect(yield* status).toMatchObject({ sleeps: 1, wakes: 1 })
})

test("sends one fetch in maxWait for any number of sleepers, which set no timers", function* (kafka) {
  const clock = yield* Clock.Clock
  let timers = 0
  const sleep: Clock.Clock["sleep"] = (duration) => (timers++, clock.sleep(duration))
  const counting: Clock.Clock = Object.assign(Object.create(clock), { sleep })
  const { openReader, write } = yield* Effect.provideService(sleeper(), Clock.Clock, counting)
  for (const n of range(9)) yield* follow(yield* openReader, { ...of, partition: n % 2 })
  yield* pass(5000)
  const before = { timers, ...(yield* kafka.requests) }
  yield* pass(100_000)
  expect((yield* kafka.requests).fetch - before.fetch).toBe(10)
  yield* write(1)
  expect([before.timers, timers]).toEqual([10, 10])
})

test("delivers once a batch that both sources bring", function* () {
  const { holdNew, open, until, write } = yield* sleeper({ wakeAt: 1 })
  holdNew.member = true
  yield* Effect.andThen(write(1), write(1))
  open("member")[0]!.release()
  yield* write(1)
  expect((yield* until(({ next }) => next === 3)).messages.map(({ offset }) => offset)).toEqual([0, 1, 2])
})

test("wakes in an outage, and sleeps again after it", function* (kafka) {
  const { status, until, write } = yield* sleeper()
  yield* Effect.all([kafka.down, write(2), pass(60_000)])
  expect(yield* status).toMatchObject({ asleep: [], wakes: 1 })
  yield* kafka.up
  expect((yield* until(({ next }) => next === 2)).messages).toHaveLength(2)
  yield* pass(5000)
  expect(yield* status).toMatchObject({ awake: [], sleeps: 2 })
})

test("waits longer after each poller that cannot be made", function* (kafka) {
  const error = KafkaError.make({ _tag: "NotAuthorized", message: "No." })
  let made = 0
  const { until, write } = yield* sleeper({ window: 10 }, (make) => (made++ === 0 ? make : Effect.fail(error)))
  yield* Effect.andThen(kafka.failNext("fetch", { error }), write(1))
  expect((yield* until(({ next }) => next === 1)).messages).toHaveLength(1)
  for (const _ of range(240)) yield* pass(250)
  expect(made).toBe(8)
})

test("fails a sleeping read with an error that its own Reader meets too", function* (kafka) {
  const { fiber, write } = yield* sleeper()
  const error = KafkaError.make({ _tag: "NotAuthorized", message: "No." })
  yield* Effect.andThen(kafka.failNext("fetch", { error, times: 2 }), write(1))
  expect(kafkaErrorOf(yield* Fiber.await(fiber))).toBe(error)
})

test("fails only the read whose messages were deleted", function* (kafka) {
  const { fiber, openReader, pollers, status, write } = yield* sleeper()
  yield* follow(yield* openReader, { ...of, partition: 1 })
  yield* Effect.all([pass(5000), kafka.delayNext("fetch", 100), write(3)])
  yield* Effect.andThen((yield* Admin.make).deleteRecords([{ ...of, offset: 2 }]), pass(100))
  expect(kafkaErrorOf(yield* Fiber.await(fiber)).reason).toMatchObject({ _tag: "OutOfRange", offset: 0 })
  expect(yield* status).toMatchObject({ asleep: [{ partition: 1 }], wakes: 1 })
  expect(pollers).toHaveLength(1)
})

test("reports a cut in the log that only the poller could see", function* (kafka) {
  const { fiber, write } = yield* sleeper()
  const error = KafkaError.make({ _tag: "OutOfRange", ...of, offset: 0, message: "Cut, and written again." })
  yield* Effect.andThen(kafka.failNext("fetch", { error }), write(1))
  expect(kafkaErrorOf(yield* Fiber.await(fiber))).toBe(error)
})

test("keeps a defect in one delivery from the other readers", function* () {
  const { openReader, status, until, write } = yield* sleeper()
  const throwing = (yield* openReader).read(of, { offset: 0 }, { deliver: ({ count }) => expect(count).toBe(0) })
  const fiber = yield* Effect.forkScoped(throwing)
  yield* Effect.andThen(pass(5000), write(1))
  expect(Cause.hasDies(yield* Effect.flip(Effect.sandbox(Fiber.join(fiber))))).toBe(true)
  yield* until(({ next }) => next === 1)
  expect(yield* status).toMatchObject({ sleeps: 2, wakes: 0 })
})

test("fails a sleeping read when its Reader closes", function* () {
  const { openReader } = yield* sleeper()
  const scope = yield* Scope.make()
  const { fiber } = yield* follow(yield* Scope.provide(openReader, scope), of)
  yield* Effect.andThen(pass(5000), Scope.close(scope, Exit.void))
  expect(kafkaErrorOf(yield* Fiber.await(fiber)).reason._tag).toBe("InvalidState")
})

test("is made afresh for each cluster", function* () {
  const shared = WakeUp.layer()
  const services = new Set<unknown>()
  const user = () =>
    Layer.tap(Layer.provide(shared, TestKafka.layer()), (context) =>
      Effect.sync(() => services.add(Context.get(context, WakeUp.WakeUp)))
    )
  yield* Layer.build(Layer.mergeAll(user(), user()))
  expect(services.size).toBe(2)
})

test("names the option that is wrong", function* () {
  for (const options of [{ window: 0 }, { window: "soon" }, { wakeAt: 0 }, { maxWait: "1 hour" }, { wakeup: 1 }]) {
    const reason = yield* reasonOf(Layer.build(WakeUp.layer(options as WakeUp.Options)))
    expect(reason).toMatchObject({ _tag: "InvalidConfig", field: Object.keys(options)[0] })
  }
})
