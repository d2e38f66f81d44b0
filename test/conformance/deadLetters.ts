import { DeadLetter, Handler } from "@effect-sarama/consumer"
import { type Message, Producer } from "@effect-sarama/core"
import { describe, expect } from "@effect/vitest"
import { Cause, Data, Effect, Fiber, Metric } from "effect"
import { readFileSync } from "node:fs"
import { Seen, type Target, testsOn, unique, type World } from "../support/harness.ts"
import { ordersIn } from "./typed.ts"

class Declined extends Data.TaggedError("Declined")<{ readonly message: string }> {}
const declined = new Declined({ message: "s3cret" })

/** Dead letters as the first release wrote them, in hex, with the origins that it read from them. */
const format1: ReadonlyArray<{
  readonly key: string | null
  readonly value: string | null
  readonly headers: ReadonlyArray<readonly [string, string]>
  readonly origins: ReadonlyArray<DeadLetter.Origin>
}> = JSON.parse(readFileSync(new URL("deadLetters.format1.json", import.meta.url), "utf8"))

const read = Effect.fnUntraced(function* (world: World, topic: string, count: number) {
  const seen = new Seen()
  const reader = yield* world.join(seen.handler, { groupId: unique("reader"), topics: [topic] })
  yield* seen.count(count)
  yield* reader.stop
  return seen.messages
})

const texts = (message: Message.Message) => message.headers.map(([name, value]) => [name, String(value)])

export const deadLetters = (target: Target) => {
  const { test } = testsOn(target)
  const withProducer = (world: World) => Effect.provideService(Producer.Producer, world.producer)
  const sample = (topic: string): Message.Message => ({
    topic,
    partition: 7,
    offset: 2 ** 40,
    timestamp: -1,
    key: null,
    value: null,
    headers: []
  })

  describe("dead letters", () => {
    test("keep a malformed message's bytes, while those around it are handled", 3, function* (world) {
      const topic = yield* world.createTopic(1, `${world.topic}.DLT`)
      const malformed = Buffer.of(0x7b, 0xff, 0)
      const timestamp = Date.now() - 60_000
      const headers = [
        ["trace", "a"],
        ["trace", "b"]
      ] as const
      const values = ['{"cents":1}', malformed, null, '{"cents":4}']
      yield* world.producer.sendAll(values.map((value) => ({ ...world.at(2), key: "k", value, headers, timestamp })))
      const orders = ordersIn(world.topic)
      const handled: Array<unknown> = []
      const handler = Handler.eachMessage((message) =>
        orders.decode(message).pipe(
          Effect.map((order) => handled.push(order.value)),
          Effect.catchTag("DecodeError", (error) => DeadLetter.send(message, error))
        )
      )
      yield* withProducer(world)(world.join(handler))
      yield* world.committedReaches({ 2: 4 })
      expect(handled).toEqual([{ cents: 1 }, null, { cents: 4 }])

      const letters = yield* read(world, topic, 1)
      expect(letters).toMatchObject([{ key: Buffer.from("k"), value: malformed }])
      expect(letters[0]!.timestamp).toBeGreaterThan(timestamp)
      // A stored format.
      expect(texts(letters[0]!)).toEqual([
        ...headers,
        ["dlt.origin.topic", world.topic],
        ["dlt.origin.partition", "2"],
        ["dlt.origin.offset", "1"],
        ["dlt.origin.timestamp", String(timestamp)],
        ["dlt.origin.group", world.groupId],
        ["dlt.error.tag", "DecodeError"],
        ["dlt.error.reason", (yield* Effect.flip(orders.decode(letters[0]!))).reason]
      ])
    })

    test("are counted and logged, with the reason that the sender gives", 1, function* (world) {
      const topic = yield* world.createTopic(1, `${world.topic}.DLT`)
      const reasons = ["card\nexpired", "x".repeat(5000), undefined]
      yield* world.produce(3, [0], "s3cret")
      const handler = Handler.eachMessage((message) =>
        DeadLetter.send(message, declined, { reason: reasons[message.offset] })
      )
      yield* withProducer(world)(world.join(handler))
      yield* world.committedReaches({ 0: 3 })
      const origins = (yield* read(world, topic, 3)).flatMap(DeadLetter.origins)
      expect(origins.map(({ reason }) => reason)).toEqual([reasons[0], `${"x".repeat(1000)}...`, undefined])

      expect(world.logs).toContain(
        `Warn Offset 0 of ${world.topic}/0 (Declined) was dead-lettered to offset 0 of ${topic}/0: "card\\nexpired"`
      )
      expect(world.logs.join()).not.toContain("s3cret")
      const counters = (yield* Metric.snapshot).filter(
        ({ attributes, id }) => id === "kafka_consumer_dead_letters_total" && attributes?.["group"] === world.groupId
      )
      expect(counters).toMatchObject([{ attributes: { topic: world.topic }, state: { count: 3 } }])
    })

    test("from before there were reasons open whole, and can be dead-lettered again", 1, function* (world) {
      const bytes = (hex: string | null) => (hex === null ? null : Buffer.from(hex, "hex"))
      const topic = yield* world.createTopic(1, `${world.topic}.DLT`)
      yield* world.producer.sendAll(
        format1.map(({ headers, key, value }) => ({
          topic: world.topic,
          key: bytes(key),
          value: bytes(value),
          headers: headers.map(([name, hex]) => [name, bytes(hex)!] as const)
        }))
      )
      const letters = yield* read(world, world.topic, format1.length)
      expect(letters.map(DeadLetter.origins)).toStrictEqual(format1.map(({ origins }) => origins))
      for (const letter of letters) yield* withProducer(world)(DeadLetter.send(letter, declined, { reason: "again" }))
      expect((yield* read(world, topic, format1.length)).map(DeadLetter.origins)).toEqual(
        format1.map(({ origins }) => [...origins, expect.objectContaining({ topic: world.topic, reason: "again" })])
      )
    })

    test("hold an error's tag or name, and never its text", 1, function* (world) {
      const errors = [declined, Cause.fail(declined), new TypeError("s3cret"), "s3cret", { name: "s3cret" }, null]
      for (const error of errors) {
        yield* withProducer(world)(DeadLetter.send(sample("orders"), error, { topic: ` ${world.topic} ` }))
      }
      const letters = yield* read(world, world.topic, errors.length)
      const tags = letters.flatMap(DeadLetter.origins).map((origin) => origin.errorTag)
      expect(tags).toEqual(["Declined", "Declined", "TypeError", "Unknown", "Unknown", "Unknown"])
      expect(letters.map(texts).join()).not.toContain("s3cret")
      expect(letters[0]).toMatchObject({ key: null, value: null })
    })

    test("keep their history when they are dead-lettered again", 1, function* (world) {
      const topic = yield* world.createTopic(1, `${world.topic}.DLT`)
      const stray = { ...sample("orders"), headers: [["dlt.origin.topic", Buffer.from("stray")] as const] }
      expect(DeadLetter.origins(stray)).toEqual([])
      yield* withProducer(world)(DeadLetter.send(stray, declined, { topic: world.topic }))
      const [first] = yield* read(world, world.topic, 1)
      expect(yield* withProducer(world)(DeadLetter.send(first!, new Error()))).toEqual({
        topic,
        partition: 0,
        offset: 0
      })
      const [second] = yield* read(world, topic, 1)
      expect(DeadLetter.origins(second!)).toEqual([
        { topic: "orders", partition: 7, offset: 2 ** 40, timestamp: -1, groupId: "", errorTag: "Declined" },
        { ...world.at(0), offset: 0, timestamp: first!.timestamp, groupId: "", errorTag: "Error" }
      ])
    })

    const sendSecond = Handler.eachMessage((message) =>
      message.offset === 1 ? DeadLetter.send(message, declined) : Effect.void
    )

    test("leave the offset where it is when their topic is missing", 1, function* (world) {
      yield* world.produce(3)
      const error = yield* (yield* withProducer(world)(world.join(sendSecond))).error
      expect(error.reason).toMatchObject({ _tag: "UnknownTopic", topic: `${world.topic}.DLT` })
      expect(error.message).toContain(`Offset 1 of ${world.topic}/0 (Declined) could not be dead-lettered.`)
      expect(yield* world.committed).toEqual({ 0: 1 })
    })

    test("are never cut to fit, and go through once maxRecordBytes is raised", 1, function* (world) {
      const topic = `${world.topic}.DLT`
      yield* world.admin.ensureTopic({ name: topic, partitions: 1, config: { "max.message.bytes": "1100000" } })
      yield* world.produce(1)
      yield* world.produce(1, [0], Buffer.alloc(1_048_500))
      expect((yield* (yield* withProducer(world)(world.join(sendSecond))).error).message).toContain("maxRecordBytes")
      expect(yield* world.committed).toEqual({ 0: 1 })

      const roomy = yield* Producer.make({ maxRecordBytes: 1_090_000 })
      yield* Effect.provideService(world.join(sendSecond), Producer.Producer, roomy)
      expect((yield* read(world, topic, 1))[0]!.value).toHaveLength(1_048_500)
    })

    test("refuse a name that is too long, and the message's own topic", 1, function* (world) {
      const refusal = (topic: string, options?: DeadLetter.Options) =>
        Effect.map(Effect.flip(withProducer(world)(DeadLetter.send(sample(topic), declined, options))), String)
      expect(yield* refusal("t".repeat(246))).toContain("topic must be given")
      expect(yield* refusal(world.topic, { topic: world.topic })).toContain("topic must not be the message's own")
    })

    test("commit and abort with the transaction of Handler.transactional", 1, function* (world) {
      const topic = yield* world.createTopic(1, `${world.topic}.DLT`)
      yield* world.produce(2)
      const relay = (then: Effect.Effect<void, string>) =>
        Handler.transactional(([message]) => Effect.andThen(DeadLetter.send(message, declined), then), {
          transactionalId: world.groupId,
          maxSize: 1
        })
      expect(yield* Effect.flip(Fiber.join((yield* world.join(relay(Effect.fail("no")))).fiber))).toBe("no")
      yield* world.join(relay(Effect.void))
      const letters = yield* read(world, topic, 2)
      expect(letters.flatMap(DeadLetter.origins).map((origin) => origin.offset)).toEqual([0, 1])
    })
  })
}
