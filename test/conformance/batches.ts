import { Handler } from "@effect-sarama/consumer"
import { type Message, Producer } from "@effect-sarama/core"
import { describe, expect } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import type * as Port from "@effect-sarama/core/Port"
import {
  type Member,
  range,
  Seen,
  type Target,
  testsOn,
  timedOut,
  unique,
  until,
  withMember,
  withProducer,
  type World
} from "../support/harness.ts"

class Batches {
  readonly all: Array<Array<number>> = []
  readonly f = (messages: ReadonlyArray<Message.Message>) =>
    Effect.sync(() => this.all.push(messages.map((message) => message.offset)))
}

const untilBuffered = (member: Member, count: number) =>
  until(
    "buffered messages",
    Effect.map(member.claims, (claims) => claims.length > 0 && claims.every((claim) => claim.highWaterMark === count))
  )

const onlyTransactions = (change: Parameters<typeof withProducer>[0]) => (port: Port.Port) =>
  withProducer(change)(withMember(() => ({ commit: () => Effect.die("Only transactions may commit.") }))(port))

/** A relay from the world's topic to a new one, which a group of its own reads. */
const relayTo = Effect.fnUntraced(function* (world: World) {
  const output = yield* world.createTopic(1)
  const arrived = new Seen()
  yield* world.join(arrived.handler, { groupId: unique("reader"), topics: [output] })
  const send = (messages: ReadonlyArray<Message.Message>) =>
    Producer.Producer.use((producer) =>
      producer.sendAll(messages.map(({ offset, partition }) => ({ topic: output, value: `${partition}@${offset}` })))
    )
  /** All that was committed to the output, once a last record has come through behind it. */
  const values = Effect.gen(function* () {
    yield* world.producer.send({ topic: output, value: null })
    yield* until("the end of the output", () => arrived.messages.at(-1)?.value === null)
    return arrived.messages.slice(0, -1).map((message) => String(message.value))
  })
  return { send, values }
})

export const batches = (target: Target) => {
  const { test, underEach } = testsOn(target)

  describe("eachBatch", () => {
    test("takes what is there, up to the group's maxBatchSize", 1, function* (world) {
      const batches = new Batches()
      yield* world.produce(25)
      yield* world.join(Handler.eachBatch(batches.f), { maxBatchSize: 10, autoCommit: 20 })
      yield* world.committedReaches({ 0: 25 })
      expect(batches.all.flat()).toEqual(range(25))
      expect(Math.max(...batches.all.map((batch) => batch.length))).toBeLessThanOrEqual(10)
    })

    test("fills a batch from several fetches, past maxBatchSize if asked", 1, function* (world) {
      const batches = new Batches()
      const member = yield* world.join(Handler.eachBatch(batches.f, { maxSize: 5, maxWait: "1 hour" }), {
        maxBatchSize: 2,
        autoCommit: 20
      })
      for (const count of [2, 4, 6]) yield* Effect.andThen(world.produce(2), untilBuffered(member, count))
      yield* world.committedReaches({ 0: 5 })
      expect(batches.all).toEqual([range(5)])
    })

    test("hands a partial batch over at maxWait, which is no stall", 1, function* (world) {
      const batches = new Batches()
      yield* world.produce(3)
      yield* world.join(Handler.eachBatch(batches.f, { maxWait: 1500 }), { stallTimeout: 1000, autoCommit: 20 })
      yield* world.committedReaches({ 0: 3 })
      expect(batches.all).toEqual([range(3)])
    })

    test("does not wait for more than the buffer can hold", 1, function* (world) {
      const batches = new Batches()
      for (const _ of range(10)) yield* world.produce(20, [0], Buffer.alloc(1024))
      yield* world.join(Handler.eachBatch(batches.f, { maxWait: "1 hour" }), {
        maxBufferBytes: 64 * 1024,
        partitionFetchBytes: 16 * 1024
      })
      yield* until("a batch", () => batches.all.length > 0)
      expect(batches.all[0]).toEqual(range(batches.all[0]!.length))
    })

    underEach("flushes a partial batch in a rebalance, so that each message takes effect once", 2, function* (world) {
      const seen = new Seen()
      const handler = Handler.eachBatch((messages) => Effect.forEach(messages, seen.record), { maxWait: "1 hour" })
      yield* world.produce(3)
      const first = yield* world.join(handler)
      yield* world.settle([first])
      yield* untilBuffered(first, 3)
      const second = yield* world.join(handler)
      const moved = (yield* world.settle([first, second]))[1]![0]!
      expect((yield* world.committed)[moved]).toBe(3)
      yield* Effect.all([first.stop, second.stop], { concurrency: 2 })
      expect([seen.offsets(0), seen.offsets(1)]).toEqual([range(3), range(3)])
    })

    test("marks nothing of a batch that fails, and all of one that the handler reorders", 1, function* (world) {
      const handler = Handler.eachBatch(
        (messages) =>
          messages[0].offset === 0
            ? Effect.sync(() => (messages as unknown as Array<unknown>).push(messages[0]))
            : Effect.fail("full disk"),
        { maxSize: 4, maxWait: "1 hour" }
      )
      yield* world.produce(8)
      const member = yield* world.join(handler)
      expect(yield* Effect.flip(Fiber.join(member.fiber))).toBe("full disk")
      expect(yield* world.committed).toEqual({ 0: 4 })
    })
  })

  describe("Handler.transactional", () => {
    underEach("commits output and offsets together, through a rebalance", 4, function* (world) {
      const { send, values } = yield* relayTo(world)
      let inside = 0
      const join = () => {
        let mine = 0
        const f = (messages: ReadonlyArray<Message.Message>) =>
          Effect.suspend(() => {
            inside++
            expect(++mine, "two transactions at once").toBe(1)
            return Effect.ensuring(
              send(messages),
              Effect.sync(() => mine--)
            )
          })
        return world.join(Handler.transactional(f, { transactionalId: unique("relay"), maxSize: 5 }), {
          via: onlyTransactions(() => ({}))
        })
      }
      yield* world.produce(20)
      const first = yield* join()
      yield* until("a transaction", () => inside > 0)
      const second = yield* join()
      yield* world.produce(10)
      yield* world.settle([first, second])
      yield* world.produce(10)
      yield* world.committedReaches({ 0: 40, 1: 40, 2: 40, 3: 40 })
      const output = yield* values
      for (const partition of range(4)) {
        expect(output.filter((value) => value.startsWith(`${partition}@`))).toEqual(
          range(40).map((offset) => `${partition}@${offset}`)
        )
      }
    })

    test("aborts when the handler fails, and commits nothing of that batch", 1, function* (world) {
      const { send, values } = yield* relayTo(world)
      const handler = Handler.transactional(
        (messages) => Effect.andThen(send(messages), messages[0].offset === 2 ? Effect.fail("declined") : Effect.void),
        { transactionalId: unique("relay"), maxSize: 1 }
      )
      yield* world.produce(4)
      const member = yield* world.join(handler, { via: onlyTransactions(() => ({})) })
      expect(yield* Effect.flip(Fiber.join(member.fiber))).toBe("declined")
      expect(yield* world.committed).toEqual({ 0: 2 })
      expect(yield* values).toEqual(["0@0", "0@1"])
    })

    test("reads again from the last commit after an abort", 1, function* (world) {
      const { send, values } = yield* relayTo(world)
      const batches = new Batches()
      let calls = 0
      const via = onlyTransactions((producer) => ({
        sendOffsets: (...args) =>
          Effect.suspend(() => (++calls === 2 ? Effect.fail(timedOut()) : producer.sendOffsets(...args)))
      }))
      const options = { transactionalId: unique("relay"), maxSize: 2, maxWait: "1 hour" } as const
      yield* world.produce(6)
      yield* world.join(
        Handler.transactional((messages) => Effect.andThen(batches.f(messages), send(messages)), options),
        { via }
      )
      yield* world.committedReaches({ 0: 6 })
      expect(batches.all).toEqual([
        [0, 1],
        [2, 3],
        [2, 3],
        [4, 5]
      ])
      expect(yield* values).toEqual(range(6).map((offset) => `0@${offset}`))
    })

    test("does not take an older commit that lies further on for its own", 1, function* (world) {
      const { send, values } = yield* relayTo(world)
      let calls = 0
      const failOnce = Effect.suspend(() => (++calls === 1 ? Effect.fail(timedOut()) : Effect.void))
      const handler = Handler.transactional((messages) => Effect.andThen(send(messages), failOnce), {
        transactionalId: unique("relay")
      })
      yield* world.produce(3)
      yield* world.commitAsAnotherClient(100, "")
      yield* world.join(handler, { outOfRange: "earliest" })
      yield* until("a call", () => calls > 0)
      yield* world.produce(1)
      yield* world.committedReaches({ 0: 4 })
      expect(yield* values).toEqual(range(4).map((offset) => `0@${offset}`))
    })

    test("does not repeat a batch whose commit happened but was not answered", 1, function* (world) {
      const { send, values } = yield* relayTo(world)
      let silentUntil: number | undefined
      const via = onlyTransactions((producer) => ({
        commit: Effect.suspend(() => {
          if (silentUntil !== undefined)
            return Date.now() < silentUntil ? Effect.fail(timedOut()) : Effect.ignore(producer.commit)
          return Effect.andThen(producer.commit, () => ((silentUntil = Date.now() + 5500), Effect.fail(timedOut())))
        })
      }))
      yield* world.produce(2)
      yield* world.join(
        Handler.transactional(send, { transactionalId: unique("relay"), transactionTimeout: 5000, maxSize: 1 }),
        { via }
      )
      yield* world.committedReaches({ 0: 2 })
      expect(silentUntil).toBeLessThanOrEqual(Date.now())
      expect(yield* values).toEqual(["0@0", "0@1"])
    })

    underEach("commits nothing once its member is evicted, and goes on after rejoining", 1, function* (world) {
      const { send, values } = yield* relayTo(world)
      let calls = 0
      const handler = Handler.transactional(
        (messages) =>
          Effect.andThen(
            send(messages),
            Effect.suspend(() => (++calls === 1 ? world.evict : Effect.void))
          ),
        { transactionalId: unique("relay") }
      )
      const member = yield* world.join(handler, { via: onlyTransactions(() => ({})) })
      yield* world.settle([member])
      yield* world.produce(1)
      yield* world.committedReaches({ 0: 1 })
      expect(calls).toBeGreaterThan(1)
      expect(yield* values).toEqual(["0@0"])
    })

    test("fails with Fenced when another member takes its transactionalId", 1, function* (world) {
      const { send } = yield* relayTo(world)
      const transactionalId = unique("relay")
      const member = yield* world.join(Handler.transactional(send, { transactionalId }))
      yield* world.settle([member])
      yield* Producer.make({ transactionalId })
      yield* world.produce(1)
      const error = yield* member.error
      expect(error.reason._tag).toBe("Fenced")
      expect(error.message).toContain("transactionalId")
    })
  })
}
