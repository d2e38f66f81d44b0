import { ConsumerGroup, Handler } from "@effect-sarama/consumer"
import { type Message, Producer } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect, it } from "@effect/vitest"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Stream from "effect/Stream"
import * as TestClock from "effect/testing/TestClock"
import { setTimeout } from "node:timers/promises"
import { vi } from "vitest"
import { numbered, reasonOf, settle } from "./clients.ts"

const billing = { groupId: "billing", topics: ["orders"] }
const upTo = (offset: number) => [{ topic: "orders", partition: 0, offset }]
const ignore = Handler.eachMessage(() => Effect.void)

/** A test with ten messages in `orders`. */
const withOrders =
  <R>(body: (kafka: TestKafka.Service) => Effect.Effect<void, unknown, R>, patience = 50) =>
  () =>
    TestKafka.TestKafka.use((kafka) => Effect.andThen(kafka.produce("orders", numbered(10)), body(kafka))).pipe(
      Effect.scoped,
      Effect.provide(TestKafka.layer({ topics: { orders: 1, wide: 4 }, patience }))
    )

/** A handler that writes its lifecycle down. */
const diary = () => {
  const entries: Array<string> = []
  const handler = Handler.make({
    setup: (session) => Effect.sync(() => entries.push(`setup ${session.claims.length}`)),
    consumeClaim: (session, claim) => Stream.runForEach(claim.messages, (message) => session.markMessage(message)),
    cleanup: (session) => Effect.map(session.done, (cause) => void entries.push(cause._tag))
  })
  return { entries, handler }
}

describe("consumeAll", () => {
  it.effect(
    "goes on from the committed offset, and returns at once if there is nothing new",
    withOrders((kafka) =>
      Effect.gen(function* () {
        const seen: Array<number> = []
        const handler = Handler.eachMessage((message) => Effect.sync(() => seen.push(message.offset)))
        expect(yield* kafka.consumeAll({ ...billing, handler })).toEqual(upTo(10))
        expect(yield* kafka.consumeAll({ ...billing, handler })).toEqual(upTo(10))
        yield* kafka.produce("orders", numbered(2), { transactionalId: "t" })
        expect(yield* kafka.consumeAll({ ...billing, handler, protocol: "consumer" })).toEqual(upTo(13))
        expect(seen).toEqual([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11])
      })
    )
  )

  it.effect(
    "fails with the error of a message, of the last flush, or of cleanup",
    withOrders((kafka) =>
      Effect.gen(function* () {
        const failing = [
          Handler.eachMessage((message) => (message.offset === 3 ? Effect.fail("boom") : Effect.void)),
          Handler.eachBatch(() => Effect.fail("boom"), { maxWait: "1 minute" }),
          Handler.make({
            consumeClaim: (session, claim) =>
              Stream.runForEach(claim.messages, (message) => session.markMessage(message)),
            cleanup: () => Effect.fail("boom")
          })
        ]
        for (const handler of failing)
          expect(yield* Effect.flip(kafka.consumeAll({ ...billing, handler }))).toBe("boom")
      })
    )
  )

  it.effect.each([0, "1 minute"] as const)("follows what the handler writes to its own topic (maxWait %s)", (maxWait) =>
    withOrders((kafka) =>
      Effect.gen(function* () {
        const producer = yield* Producer.make()
        const handler = Handler.eachBatch(
          (batch) =>
            producer.sendAll(
              batch.filter(({ offset }) => offset < 25).map(({ value }) => ({ topic: "orders", value }))
            ),
          { maxWait }
        )
        expect(yield* kafka.consumeAll({ ...billing, handler })).toEqual(upTo(35))
      })
    )()
  )

  for (const [clock, test] of [
    ["a test clock", it.effect],
    ["the real clock", it.live]
  ] as const) {
    test(
      `flushes a partial batch without waiting, on ${clock}`,
      withOrders(
        (kafka) =>
          Effect.gen(function* () {
            const sizes: Array<number> = []
            const record = (batch: ReadonlyArray<unknown>) => Effect.sync(() => sizes.push(batch.length))
            const handler = Handler.eachBatch(record, { maxSize: 4, maxWait: "4 minutes" })
            expect(yield* kafka.consumeAll({ ...billing, handler })).toEqual(upTo(10))
            expect(sizes).toEqual([4, 4, 2])
          }),
        Infinity
      )
    )

    test(
      `names the message that a handler leaves unmarked, on ${clock}`,
      withOrders((kafka) =>
        Effect.gen(function* () {
          const handler = Handler.make({
            consumeClaim: (session, claim) =>
              Stream.runForEach(claim.messages, (message) => session.markOffset(message, message.offset))
          })
          const error = yield* Effect.flip(kafka.consumeAll({ ...billing, handler }))
          expect(error.message).toContain("given orders/0 up to its end, but has not marked offset 9")
        })
      )
    )
  }

  it.effect(
    "flushes a handler that gathers messages itself",
    withOrders((kafka) =>
      Effect.gen(function* () {
        const handler = Handler.perPartition({
          consumeClaim: (session, claim) =>
            Stream.runForEach(Stream.grouped(claim.messages, 4), (batch) => session.markMessage(batch.at(-1)!))
        })
        expect(yield* kafka.consumeAll({ ...billing, handler })).toEqual(upTo(10))
      })
    )
  )

  it.effect(
    "lets concurrent work run to its end in one member",
    withOrders((kafka) =>
      Effect.gen(function* () {
        const work = () => Effect.promise(() => setTimeout(20))
        const handler = Handler.eachMessage(work, { concurrency: 2, ordering: "key" })
        expect(yield* kafka.consumeAll({ ...billing, handler })).toEqual(upTo(10))
        expect((yield* kafka.requests).commit).toBe(1)
      })
    )
  )

  it.effect(
    "waits for work outside Effect, even past its patience",
    withOrders((kafka) =>
      Effect.gen(function* () {
        const handler = Handler.eachMessage(({ offset }) => Effect.promise(() => setTimeout(offset === 9 ? 120 : 1)))
        expect(yield* kafka.consumeAll({ ...billing, handler })).toEqual(upTo(10))
      })
    )
  )

  it.effect(
    "leaves the clock to the test when the handler sleeps or a fetch is late",
    withOrders((kafka) =>
      Effect.gen(function* () {
        yield* kafka.delayNext("fetch", "1 minute")
        const handler = Handler.eachMessage(() => Effect.sleep("1 minute"))
        const running = yield* Effect.forkChild(kafka.consumeAll({ ...billing, handler }))
        yield* kafka.awaitStable("billing")
        yield* Effect.andThen(TestClock.adjust("10 minutes"), settle)
        expect(running.pollUnsafe()).toBeUndefined()
        yield* TestClock.adjust("1 minute")
        expect(yield* Fiber.join(running)).toEqual(upTo(10))
      })
    )
  )

  it.effect(
    "leaves out the partitions of stand-ins",
    withOrders((kafka) =>
      Effect.gen(function* () {
        yield* kafka.produce("wide", numbered(40))
        yield* kafka.addMember("billing")
        expect(yield* kafka.consumeAll({ ...billing, topics: /^wi/, handler: ignore })).toHaveLength(2)
      })
    )
  )

  it.effect(
    "refuses an unknown topic and a misspelt option",
    withOrders((kafka) =>
      Effect.gen(function* () {
        expect(yield* reasonOf(kafka.consumeAll({ ...billing, topics: ["ordres"], handler: ignore }))).toBe(
          "UnknownTopic"
        )
        const misspelt = { ...billing, handler: ignore, autocommit: false }
        expect(yield* reasonOf(kafka.consumeAll(misspelt))).toBe("InvalidConfig")
      })
    )
  )
})

describe("waiting", () => {
  const start = <E>(handler: Handler.Handler<E>, options: Partial<ConsumerGroup.Options> = {}) =>
    Effect.flatMap(ConsumerGroup.make({ groupId: "billing", ...options }), (group) =>
      Effect.forkChild(group.consume(["wide"], handler))
    )

  it.effect.each([{ assignor: "range" }, { assignor: "cooperative-sticky" }, { protocol: "consumer" }] as const)(
    "awaitStable sees each change through, with %j",
    (options) =>
      withOrders((kafka) =>
        Effect.gen(function* () {
          const { entries, handler } = diary()
          const after = Effect.fnUntraced(function* <A, E, R>(change: Effect.Effect<A, E, R>, expected: Array<string>) {
            const result = yield* change
            yield* kafka.awaitStable("billing")
            expect(entries.splice(0)).toEqual(expected)
            return result
          })
          yield* after(start(handler, options), ["setup 4"])
          yield* after(kafka.rebalance("billing"), ["Rebalance", "setup 4"])
          yield* after(kafka.evict("billing"), ["Lost", "setup 4"])
          const standIn = yield* after(kafka.addMember("billing"), ["Rebalance", "setup 2"])
          yield* after(standIn.remove, ["Rebalance", "setup 4"])
          yield* after(start(ignore, options), ["Rebalance", "setup 2"])
        })
      )()
  )

  it.effect(
    "awaitStable waits for setup, and awaitCaughtUp for the last mark",
    withOrders((kafka) =>
      Effect.gen(function* () {
        const [ready, finish] = [yield* Deferred.make<void>(), yield* Deferred.make<void>()]
        yield* kafka.produce("wide", numbered(1))
        yield* start(
          Handler.make({
            setup: () => Deferred.await(ready),
            consumeClaim: (session, claim) =>
              Stream.runForEach(claim.messages, (message) =>
                Effect.andThen(Deferred.await(finish), session.markMessage(message))
              )
          })
        )
        for (const [wait, gate] of [
          [kafka.awaitStable("billing"), ready],
          [kafka.awaitCaughtUp("billing"), finish]
        ] as const) {
          const waiting = yield* Effect.forkChild(wait)
          yield* Effect.repeat(settle, { times: 3 })
          expect(waiting.pollUnsafe()).toBeUndefined()
          yield* Effect.andThen(Deferred.succeed(gate, undefined), Fiber.join(waiting))
        }
      })
    )
  )

  it.effect(
    "awaitCaughtUp says so when the only member has failed",
    withOrders((kafka) =>
      Effect.gen(function* () {
        yield* kafka.produce("wide", numbered(1))
        yield* start(Handler.eachMessage(() => Effect.fail("boom")))
        expect((yield* Effect.flip(kafka.awaitCaughtUp("billing"))).message).toContain("has left or failed")
      })
    )
  )

  it.effect(
    "a wait that does not move says on the real console what it waits for",
    withOrders((kafka) =>
      Effect.gen(function* () {
        const printed = yield* Deferred.make<string>()
        const print = (...parts: Array<unknown>) => void Deferred.doneUnsafe(printed, Effect.succeed(parts.join(" ")))
        const spy = vi.spyOn(console, "log").mockImplementation(print)
        yield* Effect.addFinalizer(() => Effect.sync(() => spy.mockRestore()))
        yield* kafka.produce("wide", [{ value: "a", partition: 2 }])
        yield* start(
          Handler.eachMessage(() => Effect.sleep("1 minute")),
          { drainTimeout: 0 }
        )
        const waiting = yield* Effect.forkChild(kafka.awaitCaughtUp("billing"))
        expect(yield* Deferred.await(printed)).toContain("marked up to offset 0 of 1 in wide/2. If the handler sleeps")
        yield* TestClock.adjust("1 minute")
        yield* Fiber.join(waiting)
      })
    )
  )

  it.effect("the same test gives the same history each time", () =>
    Effect.gen(function* () {
      const histories = new Set<string>()
      const play = withOrders((kafka) =>
        Effect.gen(function* () {
          const history: Array<string> = []
          for (const name of ["a", "b", "c"]) {
            const note = (message: Message.Message) => history.push(`${name} ${message.partition}@${message.offset}`)
            yield* start(Handler.eachMessage((message) => Effect.sync(() => note(message))))
            yield* kafka.produce("wide", numbered(30))
            yield* kafka.evict("billing", "member-1")
          }
          yield* kafka.awaitCaughtUp("billing")
          expect(history.length).toBeGreaterThanOrEqual(90)
          histories.add(history.join())
        })
      )
      yield* Effect.repeat(play(), { times: 9 })
      expect(histories.size).toBe(1)
    })
  )
})

it("runs without the native addon", () => {
  const { sharedObjects } = process.report.getReport() as { sharedObjects: Array<string> }
  expect(sharedObjects.length).toBeGreaterThan(0)
  expect(sharedObjects.filter((path) => /confluent|rdkafka/.test(path))).toEqual([])
})
