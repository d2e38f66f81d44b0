import { Handler } from "@effect-sarama/consumer"
import { type Message, Producer } from "@effect-sarama/core"
import { describe, expect } from "@effect/vitest"
import { Effect, Fiber, Latch, Random } from "effect"
import { range, Seen, type Target, testsOn, unique, until, type World } from "../support/harness.ts"

const produceKeys = (world: World, keys: ReadonlyArray<string | Uint8Array | null>, partition = 0) =>
  world.producer.sendAll(keys.map((key) => ({ ...world.at(partition), key, value: "x" })))

const sorted = (offsets: ReadonlyArray<number>) => offsets.toSorted((a, b) => a - b)

/** Calls that run until the test lets them finish. */
class Calls {
  readonly running = new Map<Message.Message, Latch.Latch>()
  readonly finished = new Seen()
  readonly f = (message: Message.Message) =>
    Effect.suspend(() => {
      const latch = Latch.makeUnsafe()
      this.running.set(message, latch)
      return latch.await.pipe(
        Effect.andThen(this.finished.record(message)),
        Effect.ensuring(Effect.sync(() => this.running.delete(message)))
      )
    })
  of(partition: number) {
    return [...this.running].filter(([message]) => message.partition === partition)
  }
  areRunning(offsets: ReadonlyArray<number>) {
    return until(
      `calls for ${offsets.join()}`,
      () => sorted(this.of(0).map(([{ offset }]) => offset)).join() === offsets.join()
    )
  }
  finish(...offsets: Array<number>) {
    return Effect.forEach(
      this.of(0).filter(([{ offset }]) => offsets.includes(offset)),
      ([, latch]) => latch.open
    )
  }
}

export const concurrency = (target: Target) => {
  const { test, underEach } = testsOn(target)

  describe("eachMessage with concurrency", () => {
    test("keeps equal keys in order, while other keys and keyless messages pass", 1, function* (world) {
      const calls = new Calls()
      // The last two keys differ as bytes, though not as UTF-8.
      yield* produceKeys(world, ["a", "a", "b", null, null, "b", Uint8Array.of(0xfe), Uint8Array.of(0xff)])
      yield* world.join(Handler.eachMessage(calls.f, { ordering: "key" }), { autoCommit: 20, drainTimeout: 0 })
      yield* calls.areRunning([0, 2, 3, 4, 6, 7])
      yield* calls.finish(2, 4, 6, 7)
      yield* calls.areRunning([0, 3, 5])
      yield* calls.finish(0, 5)
      yield* calls.areRunning([1, 3])
      yield* world.committedReaches({ 0: 1 })
      yield* calls.finish(1)
      yield* world.committedReaches({ 0: 3 })
      yield* calls.finish(3)
      yield* world.committedReaches({ 0: 8 })
    })

    for (const ordering of ["partition", "key", "none"] as const) {
      test(`limits the whole member, and shares turns evenly, under "${ordering}"`, 4, function* (world) {
        const seen = new Seen()
        const counts = { running: 0, most: 0 }
        const started = yield* Latch.make()
        const handler = Handler.eachMessage(
          (message) =>
            Effect.gen(function* () {
              counts.most = Math.max(counts.most, ++counts.running)
              yield* Effect.andThen(started.await, Effect.sleep(2))
              counts.running--
              yield* seen.record(message)
            }),
          { ordering, concurrency: 3 }
        )
        yield* world.produce(30)
        const member = yield* world.join(handler)
        yield* until(
          "full buffers",
          Effect.map(member.claims, (claims) => claims.filter((claim) => claim.highWaterMark === 30).length === 4)
        )
        yield* started.open
        yield* seen.count(120)
        expect(counts.most).toBe(3)
        const half = seen.messages.slice(0, 60)
        for (const partition of range(4)) {
          expect(half.filter((message) => message.partition === partition).length).toBeGreaterThanOrEqual(10)
          expect(ordering === "partition" ? seen.offsets(partition) : sorted(seen.offsets(partition))).toEqual(
            range(30)
          )
        }
      })
    }

    test("gives a freed slot to the partition that has fewest", 2, function* (world) {
      const calls = new Calls()
      yield* world.produce(20, [0])
      const member = yield* world.join(Handler.eachMessage(calls.f, { ordering: "none", concurrency: 4 }), {
        drainTimeout: 0
      })
      yield* calls.areRunning([0, 1, 2, 3])
      yield* world.produce(20, [1])
      yield* until(
        "a waiting message",
        Effect.map(member.claims, (claims) => claims[1]?.position === 1)
      )
      yield* calls.finish(0)
      yield* until("a call for partition 1", () => calls.of(1).length === 1)
      yield* calls.areRunning([1, 2, 3])
    })

    test("works only maxAhead past a message that hangs, and delivers that message again", 1, function* (world) {
      const seen = new Seen()
      const handler = Handler.eachMessage((message) => (message.offset === 3 ? Effect.never : seen.record(message)), {
        ordering: "none",
        maxAhead: 7
      })
      yield* world.produce(30)
      const member = yield* world.join(handler, { autoCommit: 20, drainTimeout: 0 })
      yield* seen.count(9)
      yield* world.committedReaches({ 0: 3 })
      expect(yield* member.claims).toMatchObject([{ position: 10, mark: 3, held: { offset: 3 } }])
      yield* member.stop

      const next = new Seen()
      yield* world.join(next.handler)
      yield* next.count(27)
      expect(next.offsets()).toEqual(range(27, 3))
    })

    test("marks across gaps in the log", 1, function* (world) {
      const calls = new Calls()
      const producer = yield* Producer.make({ transactionalId: unique("writer") })
      for (const _ of range(3)) yield* producer.transaction(producer.send({ topic: world.topic, value: "x" }))
      yield* world.join(Handler.eachMessage(calls.f, { ordering: "none" }), { autoCommit: 20 })
      yield* calls.areRunning([0, 2, 4])
      yield* calls.finish(0, 4)
      yield* world.committedReaches({ 0: 2 })
      yield* calls.finish(2)
      yield* world.committedReaches({ 0: 6 })
    })

    test(
      "at a clean end runs what is queued below the highest offset started, and nothing above",
      1,
      function* (world) {
        const calls = new Calls()
        yield* produceKeys(world, ["a", "a", "b", "a", "b"])
        const member = yield* world.join(Handler.eachMessage(calls.f, { ordering: "key" }))
        yield* calls.areRunning([0, 2])
        const stopping = yield* Effect.forkScoped(member.stop)
        yield* until(
          "the end",
          Effect.map(member.group.status, ({ state }) => state === "stopping")
        )
        yield* calls.finish(0, 2)
        yield* calls.areRunning([1])
        yield* calls.finish(1)
        yield* Fiber.join(stopping)
        expect(sorted(calls.finished.offsets())).toEqual([0, 1, 2])
        expect(yield* world.committed).toEqual({ 0: 3 })
      }
    )

    test("lets running calls finish when one fails, and commits up to the failure", 1, function* (world) {
      const calls = new Calls()
      const mayFail = yield* Latch.make()
      yield* produceKeys(world, ["a", "a", "b", "b", "c"])
      const handler = Handler.eachMessage(
        (message) => (message.offset === 2 ? Effect.andThen(mayFail.await, Effect.fail("declined")) : calls.f(message)),
        { ordering: "key" }
      )
      const member = yield* world.join(handler)
      yield* calls.areRunning([0, 4])
      yield* mayFail.open
      yield* until(
        "the end",
        Effect.map(member.group.status, ({ state }) => state === "stopping")
      )
      yield* calls.finish(0, 4)
      yield* calls.areRunning([1])
      yield* calls.finish(1)
      expect(yield* Effect.flip(Fiber.join(member.fiber))).toBe("declined")
      expect(world.logs.join()).toContain(`failed on ${world.topic}/0 at offset 2`)
      expect(sorted(calls.finished.offsets())).toEqual([0, 1, 4])
      expect(yield* world.committed).toEqual({ 0: 2 })
    })

    test("keeps a failure that comes during the drain", 1, function* (world) {
      const calls = new Calls()
      yield* world.produce(1)
      const member = yield* world.join(
        Handler.eachMessage((message) => Effect.andThen(calls.f(message), Effect.fail("late")), { ordering: "none" })
      )
      yield* calls.areRunning([0])
      const stopping = yield* Effect.forkScoped(member.exitOnStop)
      yield* until(
        "the end",
        Effect.map(member.group.status, ({ state }) => state === "stopping")
      )
      yield* calls.finish(0)
      expect(String(yield* Fiber.join(stopping))).toContain("late")
    })

    test("counts no stall while a message only waits for a slot", 6, function* (world) {
      const seen = new Seen()
      yield* world.produce(1)
      const handler = Handler.eachMessage((message) => Effect.delay(seen.record(message), 400), { concurrency: 1 })
      const member = yield* world.join(handler, { stallTimeout: 1500 })
      yield* seen.count(6)
      yield* member.stop
    })

    underEach("runs new work when a partition comes back, and the old work changes nothing", 2, function* (world) {
      const calls = new Calls()
      const completions: Array<() => void> = []
      let isStuck = true
      // A promise goes on after its fiber is interrupted.
      const handler = Handler.eachMessage(
        (message) =>
          isStuck ? Effect.promise(() => new Promise<void>((resolve) => completions.push(resolve))) : calls.f(message),
        { ordering: "key" }
      )
      for (const partition of range(2)) yield* produceKeys(world, ["a"], partition)
      const first = yield* world.join(handler, { drainTimeout: 0 })
      yield* until("the old work", () => completions.length === 2)
      const visitor = yield* world.join(
        Handler.eachMessage(() => Effect.never),
        { drainTimeout: 0 }
      )
      const moved = (yield* world.settle([first, visitor]))[1]![0]!
      isStuck = false
      yield* visitor.stop
      const [, latch] = yield* until("the new work", () => calls.of(moved)[0])
      for (const complete of completions) complete()
      yield* Effect.yieldNow
      expect((yield* first.claims).find((claim) => claim.partition === moved)).toMatchObject({ mark: 0 })
      yield* latch.open
      yield* world.committedReaches({ [moved]: 1 })
    })

    underEach("repeats nothing and commits no further than the log, through rebalances", 3, function* (world) {
      const seen = new Seen()
      const handler = Handler.eachMessage(
        (message) => Effect.andThen(Effect.flatMap(Random.nextIntBetween(0, 30), Effect.sleep), seen.record(message)),
        { ordering: "key", concurrency: 6, maxAhead: 40 }
      )
      for (const partition of range(3))
        yield* produceKeys(
          world,
          range(300).map((index) => `key-${(index * index) % 11}`),
          partition
        )
      const join = Random.withSeed(world.join(handler), 7)
      let members = [yield* join]
      yield* seen.count(1)
      for (const round of range(3)) {
        if (round === 2) yield* seen.count(900)
        members = [...members, yield* join]
        yield* world.settle(members)
        yield* members.shift()!.stop
      }
      yield* world.settle(members)
      expect(yield* world.committed).toEqual({ 0: 300, 1: 300, 2: 300 })
      for (const ofKey of Map.groupBy(seen.messages, ({ key, partition }) => `${partition} ${String(key)}`).values()) {
        const offsets = ofKey.map((message) => message.offset)
        expect(offsets).toEqual(sorted(offsets))
      }
      for (const partition of range(3)) expect(sorted(seen.offsets(partition))).toEqual(range(300))
    })
  })
}
