import { ConsumerGroup, DeadLetter, Handler } from "@effect-sarama/consumer"
import type { Message } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect, it } from "@effect/vitest"
import { Effect, Layer, Logger, Stream } from "effect"

const layer = () => TestKafka.layer({ topics: { orders: 1, refunds: 1 } })
const ignore = () => Effect.void

const refusal = (options: object, topics: unknown = ["orders"], handler: unknown = Handler.eachMessage(ignore)) =>
  ConsumerGroup.make({ groupId: "g", ...options }).pipe(
    Effect.flatMap((group) => group.consume(topics as never, handler as Handler.Handler)),
    Effect.flip,
    Effect.provide(layer())
  )

const expectField = (field: string) => (error: { reason: unknown; message: string }) => {
  expect(error.reason).toMatchObject({ _tag: "InvalidConfig", field })
  expect(error.message).toContain(field)
}

describe("a group refuses", () => {
  it.effect.each([
    ["groupId", { groupId: "" }],
    ["groupId", { groupId: "billing " }],
    ["groupId", { groupId: undefined }],
    ["instanceId", { instanceId: "pod 1" }],
    ["protocol", { protocol: "share" }],
    ["assignor", { assignor: "uniform" }],
    ["assignor", { protocol: "consumer", assignor: "roundrobin" }],
    ["sessionTimeout", { protocol: "consumer", sessionTimeout: 10_000 }],
    ["sessionTimeout", { sessionTimeout: "soon" }],
    ["heartbeatInterval", { sessionTimeout: "6 seconds", heartbeatInterval: "7 seconds" }],
    ["initialOffset", { initialOffset: 5 }],
    ["outOfRange", { outOfRange: "skip" }],
    ["autoCommit", { autoCommit: 0 }],
    ["autoCommit", { autoCommit: true }],
    ["drainTimeout", { drainTimeout: NaN }],
    ["cleanupTimeout", { cleanupTimeout: Infinity }],
    ["commitTimeout", { commitTimeout: -1 }],
    ["maxBufferBytes", { maxBufferBytes: "64 MiB" }],
    ["maxBatchSize", { maxBatchSize: 1.5 }],
    ["isolation", { isolation: "serializable" }],
    ["sessionTimeoutMs", { sessionTimeoutMs: 6000 }]
  ] as const)("a bad %s in %o", ([field, options]) => Effect.map(refusal(options), expectField(field)))

  it.effect.each([[[]], [" , "], [["or ders"]], [[7]], [null], [/orders/y]])("the topics %o", ([topics]) =>
    Effect.map(refusal({}, topics), expectField("topics"))
  )

  it.effect.each([
    ["handler", { consumeClaim: ignore }],
    ["consumeClaim", Handler.make({} as never)],
    ["f", Handler.eachMessage(undefined as never)],
    ["concurrency", Handler.eachMessage(ignore, { concurrency: 0 })],
    ["ordering", Handler.eachMessage(ignore, { ordering: "offset" as never })],
    ["maxSize", Handler.eachBatch(ignore, { maxSize: 0 })],
    ["maxWaitMs", Handler.eachBatch(ignore, { maxWaitMs: 5 } as never)],
    ["transactionalId", Handler.transactional(ignore, {} as never)],
    ["maxWait", Handler.make({ consumeClaim: (_, claim) => Stream.runDrain(claim.batchesOf({ maxWait: NaN })) })]
  ] as const)("a handler with a bad %s", ([field, handler]) =>
    Effect.map(refusal({}, ["orders"], handler), expectField(field))
  )

  it.effect("to pause what is not a partition", () =>
    ConsumerGroup.make({ groupId: "g" }).pipe(
      Effect.flatMap((group) => Effect.flip(group.pause([{ topic: "orders", partition: -1 }]))),
      Effect.map(expectField("partitions[0].partition")),
      Effect.provide(layer())
    )
  )
})

it.effect("a group takes options and topics as people type them", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    for (const topic of ["orders", "refunds"]) yield* kafka.produce(topic, [{ value: "x" }])
    const options = {
      assignor: " RoundRobin",
      initialOffset: "EARLIEST ",
      drainTimeout: "5 Seconds",
      stallTimeout: "Infinity"
    } as object
    const committed = yield* kafka.consumeAll({
      ...options,
      groupId: "g",
      topics: " orders, refunds,orders, ",
      handler: Handler.eachMessage(ignore)
    })
    expect(committed.map(({ offset, topic }) => [topic, offset])).toEqual([
      ["orders", 1],
      ["refunds", 1]
    ])
  }).pipe(Effect.provide(layer()))
)

describe("a function that returns no Effect is told so", () => {
  const plain = (async () => {}) as never
  it.effect.each([
    ["eachMessage", Handler.eachMessage(plain)],
    ["eachMessage with concurrency", Handler.eachMessage(plain, { ordering: "key" })],
    ["eachBatch", Handler.eachBatch(plain)],
    ["consumeClaim", Handler.make({ consumeClaim: plain })],
    ["setup", Handler.make({ setup: plain, consumeClaim: () => Effect.never })]
  ] as const)("in %s", ([, handler]) =>
    Effect.gen(function* () {
      const kafka = yield* TestKafka.TestKafka
      yield* kafka.produce("orders", [{ value: "x" }])
      const exit = yield* Effect.exit(
        kafka.consumeAll({ groupId: "g", topics: ["orders"], handler: handler as Handler.Handler })
      )
      expect(String(exit)).toContain("Effect.tryPromise")
      expect(yield* kafka.committed("g")).toEqual([])
    }).pipe(Effect.provide(layer()))
  )
})

it.effect.each([
  ["Kafka.layer", ConsumerGroup.make({ groupId: "g" })],
  [
    "Consumers.launch",
    Layer.build(ConsumerGroup.serve({ groupId: "g", topics: "orders" }, Handler.eachMessage(ignore)))
  ],
  ["Producer.layer", DeadLetter.send({ topic: "orders", headers: [] } as never, "error")]
] as const)("a forgotten %s is named", ([name, effect]) =>
  Effect.map(Effect.exit(effect as Effect.Effect<unknown>), (exit) =>
    expect(String(exit)).toContain(`provide it with ${name}`)
  )
)

describe("a mark for what is not a message of the claim", () => {
  const marking = (what: (message: Message.Message) => unknown) =>
    Effect.gen(function* () {
      const kafka = yield* TestKafka.TestKafka
      yield* kafka.produce("orders", [{ value: "x", partition: 0 }])
      const handler = Handler.make({
        consumeClaim: (session, claim) =>
          Stream.runForEach(claim.messages, (message) =>
            Effect.andThen(session.markMessage(what(message) as Message.Message), session.markMessage(message))
          )
      })
      return yield* kafka.consumeAll({ groupId: "g", topics: ["orders"], handler })
    }).pipe(Effect.provide(layer()))

  it.effect.each([
    ["nothing", () => undefined],
    ["a batch", (message: Message.Message) => [message]]
  ] as const)("is refused if it is %s", ([, what]) =>
    Effect.map(Effect.exit(marking(what)), (exit) => expect(String(exit)).toContain("message.offset must be"))
  )

  it.effect("is ignored with a warning if it is another topic's", () =>
    Effect.gen(function* () {
      const logs: Array<unknown> = []
      const committed = yield* marking((message) => ({ ...message, topic: "refunds", offset: 7 })).pipe(
        Effect.provide(Logger.layer([Logger.make(({ message }) => logs.push(message))]))
      )
      expect(committed).toEqual([{ topic: "orders", partition: 0, offset: 1 }])
      expect(logs.join()).toContain("A mark for refunds/0 was ignored")
    })
  )
})
