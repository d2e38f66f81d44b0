import { DeadLetter, TopicReader } from "@effect-sarama/consumer"
import { type Message, Producer } from "@effect-sarama/core"
import { describe, expect } from "@effect/vitest"
import { Effect, Stream } from "effect"
import { range, Seen, type Target, testsOn, unique, until, type World } from "../support/harness.ts"
import { declined, retrying } from "../support/retries.ts"

const all = (topic: string) => Stream.runCollect(TopicReader.stream(topic, { to: "latest" }))
const texts = ({ headers }: Message.Message) => headers.map(([name, value]) => [name, String(value)])

export const retries = (target: Target) => {
  const { test } = testsOn(target)

  describe("RetryTopics", () => {
    for (const ordering of ["partition", "key"] as const) {
      test(`tries the original again after each delay, and then dead-letters it (${ordering})`, 2, function* (world) {
        const { attempts, join, retryTopic } = yield* retrying(world, { ordering })
        // A source's own retry headers are data.
        const headers = [
          ["retry.due", "99999999999999"],
          ["retry.origin.topic", "elsewhere"]
        ] as const
        const timestamp = Date.now() - 5000
        yield* world.producer.sendAll(
          ["0", "9", "1"].map((value) => ({ ...world.at(1), key: `key ${value}`, value, headers, timestamp }))
        )
        const member = yield* join()
        yield* until("six attempts", () => attempts.length === 6)
        yield* member.stop
        const [letter, ...others] = yield* all(`${world.topic}.DLT`)

        const failing = attempts.filter(({ message }) => message.offset === 1)
        expect(failing.map(({ attempt }) => attempt)).toEqual([1, 2, 3])
        for (const { message } of failing) {
          expect({ ...message, headers: texts(message) }).toEqual({
            ...world.at(1),
            offset: 1,
            timestamp,
            key: Buffer.from("key 9"),
            value: Buffer.from("9"),
            headers
          })
        }
        expect(failing[1]!.at - failing[0]!.at).toBeGreaterThanOrEqual(200)
        expect(failing[2]!.at - failing[1]!.at).toBeGreaterThanOrEqual(400)
        const origin = { ...world.at(1), offset: 1, timestamp, groupId: world.groupId, errorTag: "Declined" }
        expect([DeadLetter.origins(letter!), letter!.headers.length, others]).toEqual([[origin], 8, []])

        const [copy] = yield* all(retryTopic(2))
        expect(copy!.timestamp).toBeGreaterThanOrEqual(failing[1]!.at)
        expect(texts(copy!)).toEqual([
          ...headers,
          ["retry.origin.topic", world.topic],
          ["retry.origin.partition", "1"],
          ["retry.origin.offset", "1"],
          ["retry.origin.timestamp", `${timestamp}`],
          ["retry.origin.group", world.groupId],
          ["retry.error.tag", "Declined"],
          ["retry.due", expect.toSatisfy((due) => Math.abs(Number(due) - 400 - copy!.timestamp) < 2000)]
        ])
      })
    }

    test("re-drives its own group's dead letters, each once", 1, function* (world) {
      const ours = yield* retrying(world, { delays: [0] })
      const theirs = yield* retrying(world, { delays: [0], groupId: unique("other") })
      yield* ours.write(9, 9)
      yield* Effect.all([ours.join(), theirs.join()])
      yield* until(
        "four dead letters",
        Effect.map(world.admin.offsetsAt(`${world.topic}.DLT`, "latest"), ([end]) => end!.offset === 4)
      )
      ours.state.isMended = true
      expect(yield* ours.redrive).toEqual({ copied: 2, skipped: 2 })
      expect(yield* ours.redrive).toEqual({ copied: 0, skipped: 0 })
      yield* until("both again", () => ours.attempts.length === 6)
      expect(ours.attempts.slice(4).map(({ message }) => ({ ...message }))).toEqual(
        ours.attempts.slice(0, 4).flatMap(({ attempt, message }) => (attempt === 1 ? { ...message } : []))
      )
      expect(theirs.attempts).toHaveLength(4)
    })

    test("does not start while a retry topic that it no longer reads has unread messages", 1, function* (world) {
      const long = yield* retrying(world, { delays: [0, "1 hour"] })
      yield* long.write(2)
      const first = yield* long.join()
      yield* Effect.andThen(
        until("two attempts", () => long.attempts.length === 2),
        first.stop
      )
      const short = yield* retrying(world, { delays: [0] })
      const message = expect.stringContaining(long.retryTopic(2))
      expect((yield* (yield* short.join()).error).reason).toEqual({ _tag: "InvalidConfig", field: "delays", message })
      yield* world.admin.deleteRecords([{ topic: long.retryTopic(2), partition: 0, offset: 1 }])
      yield* Effect.all([short.write(0), short.join(), until("an attempt", () => short.attempts.length === 1)])
    })
  })

  describe("DeadLetter.redrive", () => {
    /** Dead-letters offsets 0 to 2 of partition 1, and gives a re-drive of them. */
    const deadLettered = Effect.fnUntraced(function* (world: World) {
      const from = yield* world.createTopic(1, `${world.topic}.DLT`)
      const withProducer = Effect.provideService(Producer.Producer, world.producer)
      const add = (offset: number) =>
        withProducer(
          DeadLetter.send(
            { ...world.at(1), offset, timestamp: 1, key: null, value: Buffer.from(`${offset}`), headers: [] },
            declined
          )
        )
      yield* Effect.forEach(range(3), add)
      const progressGroup = unique("progress")
      const redrive = (options: Partial<DeadLetter.RedriveOptions> = {}) =>
        withProducer(DeadLetter.redrive({ from, to: "origin", progressGroup, ...options }))
      return { add, from, redrive }
    })

    test("copies to the origin's partition, and a second run goes on from the first", 2, function* (world) {
      const { add, redrive } = yield* deadLettered(world)
      const filter = ({ value }: Message.Message) => String(value) !== "1"
      expect(yield* redrive({ filter })).toEqual({ copied: 2, skipped: 1 })
      yield* add(3)
      expect(yield* redrive({ filter })).toEqual({ copied: 1, skipped: 0 })
      const copies = yield* all(world.topic)
      expect(copies.map(({ partition, value }) => `${partition} ${String(value)}`)).toEqual(["1 0", "1 2", "1 3"])
      expect(DeadLetter.origins(copies[1]!)).toMatchObject([{ offset: 2 }])
    })

    test("names a message that has no origin, and can copy it to a topic", 2, function* (world) {
      const { from, redrive } = yield* deadLettered(world)
      yield* world.producer.send({ topic: from, value: "foreign" })
      const message = expect.stringContaining(`Offset 3 of ${from}/0`)
      expect((yield* Effect.flip(redrive())).reason).toEqual({ _tag: "InvalidRecord", field: "headers", message })
      const to = { topic: yield* world.createTopic(1) }
      expect(yield* redrive({ to, progressGroup: unique("progress") })).toEqual({ copied: 4, skipped: 0 })
    })

    test("refuses a progressGroup that has members, or offsets in another topic", 2, function* (world) {
      const { from, redrive } = yield* deadLettered(world)
      const refusal = Effect.map(Effect.flip(redrive({ progressGroup: world.groupId })), ({ reason }) => reason)
      const member = yield* world.join(new Seen().handler, { topics: [from] })
      yield* world.settle([member], 1)
      expect(yield* refusal).toMatchObject({ field: "progressGroup", message: expect.stringContaining("has members") })
      yield* Effect.andThen(member.stop, world.admin.resetOffsets(world.groupId, world.topic, "latest"))
      expect(yield* refusal).toMatchObject({ field: "progressGroup", message: expect.stringContaining("has offsets") })
      expect(yield* all(world.topic)).toEqual([])
    })
  })
}
