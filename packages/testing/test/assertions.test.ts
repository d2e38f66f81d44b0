import { ConsumerGroup, Consumers, Handler } from "@effect-sarama/consumer"
import type { Kafka, Message } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect, it } from "@effect/vitest"
import { Cause, Effect, Fiber, Layer, Stream } from "effect"
import { TestClock } from "effect/testing"
import { numbered } from "./clients.ts"

type Work = (message: Message.Message) => Effect.Effect<unknown>
type AnyHandler = Handler.Handler<unknown, Kafka.Kafka>

const check = ({ offset, partition }: Message.Message) => expect(`${partition}/${offset}`).not.toBe("0/1")

const assertions: Record<string, Work> = {
  "in an Effect": (message) => Effect.sync(() => check(message)),
  "outside any Effect": (message) => (check(message), Effect.void),
  "in a promise": (message) => Effect.promise(async () => check(message)),
  "while other calls sleep": (message) =>
    message.partition === 0 ? Effect.promise(async () => check(message)) : Effect.sleep("1 second")
}

const lifecycle = (work: Work): Handler.Lifecycle => ({
  consumeClaim: (session, claim) =>
    Stream.runForEach(claim.messages, (message) => Effect.andThen(work(message), session.markMessage(message)))
})

const handlers: Record<string, (work: Work) => AnyHandler> = {
  make: (work) => Handler.make(lifecycle(work)),
  perPartition: (work) => Handler.perPartition(lifecycle(work)),
  eachMessage: (work) => Handler.eachMessage(work),
  "eachMessage by key": (work) => Handler.eachMessage(work, { ordering: "key" }),
  eachBatch: (work) => Handler.eachBatch((batch) => Effect.forEach(batch, work)),
  transactional: (work) => Handler.transactional((batch) => Effect.forEach(batch, work), { transactionalId: "t" })
}

const billing = { groupId: "billing", topics: ["orders"] }
const consume = (handler: AnyHandler) =>
  Effect.flatMap(ConsumerGroup.make({ groupId: "billing" }), (group) => group.consume("orders", handler))

type Way = (kafka: TestKafka.Service, handler: AnyHandler) => Effect.Effect<unknown, unknown, any>

const caughtUp = (kafka: TestKafka.Service, running: Effect.Effect<unknown, unknown, any>) =>
  Effect.andThen(Effect.forkChild(running), kafka.awaitCaughtUp("billing"))

const ways: Record<string, Way> = {
  consumeAll: (kafka, handler) => kafka.consumeAll({ ...billing, handler }),
  consume: (_, handler) => consume(handler),
  awaitCaughtUp: (kafka, handler) => caughtUp(kafka, consume(handler)),
  launch: (kafka, handler) => caughtUp(kafka, Consumers.launch(ConsumerGroup.serve(billing, handler)))
}

const clusterWith = (patience: number) => TestKafka.layer({ topics: { orders: 2 }, patience })

/** Runs a test as `it.effect` would, and gives its outcome. */
const outcomeOf = (way: Way, handler: AnyHandler, layer: ReturnType<typeof clusterWith>) =>
  TestKafka.TestKafka.use((kafka) => Effect.andThen(kafka.produce("orders", numbered(20)), way(kafka, handler))).pipe(
    Effect.scoped,
    Effect.provide(layer),
    Effect.forkChild,
    Effect.flatMap(Fiber.await),
    Effect.map((exit) => (exit._tag === "Failure" ? Cause.squash(exit.cause) : exit.value))
  )

const failsTheTest = (way: Way, handler: AnyHandler, layer = clusterWith(Infinity)) =>
  Effect.map(outcomeOf(way, handler, layer), (outcome) => expect(outcome).toMatchObject({ name: "AssertionError" }))

describe.concurrent("a failed expect in a handler fails a test", () => {
  for (const [name, way] of Object.entries(ways)) {
    it.effect.each(Object.entries(handlers))(`that uses ${name}, with %s`, ([, handlerOf]) =>
      Effect.forEach(Object.values(assertions), (work) => failsTheTest(way, handlerOf(work)), { concurrency: 4 })
    )
  }

  it.effect.each([
    ["alone", clusterWith(20)],
    ["merged", Layer.merge(clusterWith(20), Layer.empty)]
  ] as const)("that waits for something of its own, with the layer %s", ([, layer]) =>
    Effect.forEach(Object.values(assertions), (work) =>
      failsTheTest(
        (_, handler) => Effect.andThen(Effect.forkChild(consume(handler)), Effect.never),
        Handler.eachMessage(work),
        layer
      )
    )
  )
})

const failing = Handler.eachMessage(assertions["in an Effect"]!)

it.effect("a test that expects the assertion goes on with another member", () =>
  Effect.gen(function* () {
    const restart: Way = (kafka, handler) =>
      Effect.exit(Effect.scoped(consume(handler))).pipe(
        Effect.andThen(caughtUp(kafka, consume(Handler.eachMessage(() => Effect.void)))),
        Effect.andThen(TestClock.withLive(Effect.sleep(800))),
        Effect.as("passed")
      )
    expect(yield* outcomeOf(restart, failing, clusterWith(500))).toBe("passed")
  })
)

it.effect("a wait names any other failure that has ended the member", () =>
  Effect.gen(function* () {
    const declines = Handler.eachMessage(() => Effect.fail(new Error("no funds")))
    expect(String(yield* outcomeOf(ways["awaitCaughtUp"]!, declines, clusterWith(20)))).toContain("no funds")
  })
)
