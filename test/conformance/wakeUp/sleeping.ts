import { Handler } from "@effect-sarama/consumer"
import { KafkaError, type Message, Producer } from "@effect-sarama/core"
import { describe, expect } from "@effect/vitest"
import { Deferred, Effect, Latch } from "effect"
import { marking, range, Seen, type Target, testsOn, unique, until, type World } from "../../support/harness.ts"
import { wakeUp } from "./support.ts"

/** A member under a layer of its own, once all its partitions sleep. */
const sleeper = Effect.fnUntraced(function* (world: World, partitions: number, ...args: Parameters<typeof wakeUp>) {
  const layer = yield* wakeUp(...args)
  const seen = new Seen()
  const member = yield* world.join(seen.handler, { via: layer.via })
  yield* layer.asleep(partitions)
  return { layer, seen, member }
})

const texts = ({ key, value, headers }: Message.Message) => [key, value, ...headers.flat()].join()

/** What the wake-up layer promises, on one cluster. */
export const sleeping = (name: string, target: Target) =>
  describe.concurrent(`sleeping partitions ${name}`, () => {
    const { test, underEach } = testsOn(target)

    test("get the first message of an empty partition from the poller, and stay asleep", 3, function* (world) {
      const { layer, seen, member } = yield* sleeper(world, 3)
      expect((yield* layer.status).asleep).toEqual(range(3).map((n) => ({ groupId: world.groupId, ...world.at(n) })))
      expect(layer.open("member")).toEqual([])
      yield* world.produce(1)
      yield* seen.count(3)
      expect(yield* layer.status).toMatchObject({ sleeps: 3, wakes: 0, awake: [] })
      yield* member.stop
      expect(yield* world.committed).toEqual({ 0: 1, 1: 1, 2: 1 })
      expect(layer.open("poller")).toEqual([])
    })

    test("keep the old source until the new one has delivered, both ways", 1, function* (world) {
      const layer = yield* wakeUp({ wakeAt: 10 })
      const seen = new Seen()
      layer.holdNew.poller = true
      yield* world.join(seen.handler, { via: layer.via })
      const polled = yield* until("the poller's read", () => layer.open("poller")[0])
      yield* world.produce(2)
      yield* seen.count(2)
      expect((yield* layer.status).sleeps).toBe(0)
      layer.holdNew.poller = false
      polled.release()
      yield* layer.asleep(1)

      layer.holdNew.member = true
      yield* world.produce(20)
      const own = yield* until("the member's read", () => layer.open("member")[0])
      yield* world.produce(5)
      yield* seen.count(27)
      yield* until("a batch for the member", () => own.held!.length > 0)
      own.release()
      expect(layer.open("poller")).toEqual([])
      yield* world.produce(1)
      yield* seen.count(28)
      expect(seen.offsets()).toEqual(range(28))
    })

    test("get each message once and in order, while they fall asleep and wake", 2, function* (world) {
      const { layer, seen } = yield* sleeper(world, 2, { window: 10, wakeAt: 2, maxWait: 20 })
      let sent = 0
      // Pauses of every length put writes at every point of a hand-over.
      for (let round = 0; round < 20 || (yield* layer.status).wakes < 10; round++) {
        yield* world.produce(1 + (round % 3))
        sent += 1 + (round % 3)
        yield* round % 4 === 3 ? layer.asleep(2) : Effect.sleep((round * 7) % 60)
      }
      yield* seen.count(2 * sent)
      expect([seen.offsets(0), seen.offsets(1)]).toEqual([range(sent), range(sent)])
    })

    test("wake one by one in a burst, and sleep again", 2, function* (world) {
      const { layer, seen } = yield* sleeper(world, 2, { window: 500 })
      yield* world.produce(3000, [1])
      yield* seen.count(3000)
      expect(seen.offsets(1)).toEqual(range(3000))
      const { sleeps, wakes } = yield* layer.asleep(2)
      expect(wakes).toBeGreaterThan(0)
      expect(sleeps).toBe(2 + wakes)
    })

    test("outlast the session and stall timeouts in one session", 2, function* (world) {
      const layer = yield* wakeUp()
      const seen = new Seen()
      let setups = 0
      const handler = Handler.make({ setup: () => Effect.sync(() => setups++), consumeClaim: marking(seen.record) })
      const member = yield* world.join(handler, { via: layer.via, sessionTimeout: 3000, stallTimeout: 1500 })
      yield* layer.asleep(2)
      yield* Effect.sleep(4000)
      yield* world.produce(1)
      yield* seen.count(2)
      expect([setups, member.events("Assigned").length]).toEqual([1, 1])
      expect(yield* layer.status).toMatchObject({ sleeps: 2, wakes: 0 })
    })

    underEach("are handed over in a rebalance, and back", 4, function* (world) {
      const { layer, seen, member } = yield* sleeper(world, 4)
      const second = yield* world.join(seen.handler, { via: layer.via })
      yield* world.produce(1)
      yield* world.settle([member, second])
      yield* layer.asleep(4)
      yield* world.produce(1)
      yield* member.stop
      yield* world.produce(1)
      yield* seen.count(12)
      expect(range(4).map((n) => seen.offsets(n))).toEqual(range(4).map(() => range(3)))
    })

    test("share one read among groups that are behind and ahead of it", 1, function* (world) {
      const { layer, seen } = yield* sleeper(world, 1)
      const polled = layer.open("poller")[0]!
      polled.held = []
      yield* world.produce(3)
      const [ahead, behind] = [new Seen(), new Seen()]
      yield* world.join(ahead.handler, { via: layer.via, groupId: unique("ahead"), initialOffset: "latest" })
      yield* layer.reaches("two asleep", ({ asleep }) => asleep.length === 2)
      polled.release()
      yield* world.join(behind.handler, { via: layer.via, groupId: unique("behind") })
      yield* world.produce(1)
      yield* layer.asleep(3)
      yield* world.produce(1)
      yield* Effect.all([seen.count(5), ahead.count(2), behind.count(5)])
      expect([seen.offsets(), ahead.offsets(), behind.offsets()]).toEqual([range(5), [3, 4], range(5)])
      expect([layer.pollers, layer.open("poller")]).toEqual([["read_committed"], [polled]])
    })

    test("wake when the poller is ahead of them, and skip nothing", 1, function* (world) {
      const { layer, seen } = yield* sleeper(world, 1)
      const polled = layer.open("poller")[0]!
      const lost: NonNullable<typeof polled.held> = (polled.held = [])
      yield* world.produce(1)
      yield* until("the batch to lose", () => lost.some(({ count }) => count > 0))
      polled.held = undefined
      yield* world.produce(1)
      yield* seen.count(2)
      expect(seen.offsets()).toEqual([0, 1])
      expect((yield* layer.asleep(1)).wakes).toBe(1)
    })

    test("give each group messages of its own to change", 1, function* (world) {
      const layer = yield* wakeUp()
      const before: Array<string> = []
      const vandal = Handler.eachMessage((message) =>
        Effect.sync(() => {
          before.push(texts(message))
          for (const bytes of [message.key, message.value, message.headers[0]?.[1]]) bytes?.fill("#")
          Object.assign(message, { value: null, headers: [] })
        })
      )
      for (const n of range(3)) yield* world.join(vandal, { via: layer.via, groupId: `${world.groupId}-${n}` })
      yield* layer.asleep(3)
      yield* world.producer.send({ topic: world.topic, key: "k", value: "v", headers: { h: "w" } })
      yield* until("three groups", () => before.length === 3)
      expect(before).toEqual(["k,v,h,w", "k,v,h,w", "k,v,h,w"])
    })

    test("delay no other group behind a blocked claim, whose buffer stays bounded", 1, function* (world) {
      const { layer, seen } = yield* sleeper(world, 1, { wakeAt: 1000 })
      const [gate, slow] = [Latch.makeUnsafe(false), new Seen()]
      const handler = Handler.eachMessage((message) => Effect.andThen(gate.await, slow.record(message)))
      const blocked = yield* world.join(handler, { via: layer.via, groupId: unique("slow"), maxBufferBytes: 100_000 })
      yield* layer.asleep(2)
      for (const round of range(8, 1)) {
        yield* world.produce(5, [0], "x".repeat(10_000))
        yield* seen.count(5 * round)
      }
      expect((yield* blocked.claims)[0]!.bufferedBytes).toBeLessThan(150_000)
      gate.openUnsafe()
      yield* slow.count(40)
      expect(slow.offsets()).toEqual(range(40))
    })

    test("stay paused through a burst that wakes another group", 1, function* (world) {
      const { layer, seen, member } = yield* sleeper(world, 1, { wakeAt: 1 })
      const other = new Seen()
      yield* world.join(other.handler, { via: layer.via, groupId: unique("other") })
      yield* layer.asleep(2)
      yield* member.group.pauseAll
      yield* world.produce(5)
      yield* other.count(5)
      expect((yield* layer.asleep(1)).wakes).toBeGreaterThan(0)
      expect(seen.offsets()).toEqual([])
      yield* member.group.resumeAll
      yield* seen.count(5)
      expect(seen.offsets()).toEqual(range(5))
    })

    test("seek", 1, function* (world) {
      const layer = yield* wakeUp()
      const [go, seen] = [Latch.makeUnsafe(false), new Seen()]
      const handler = Handler.make({
        consumeClaim: (session, claim) =>
          Effect.all([marking(seen.record)(session, claim), Effect.andThen(go.await, session.seek(claim, 1))], {
            concurrency: 2
          })
      })
      yield* world.produce(3)
      yield* world.join(handler, { via: layer.via })
      yield* Effect.andThen(seen.count(3), layer.asleep(1))
      go.openUnsafe()
      yield* Effect.andThen(seen.count(5), layer.asleep(1))
      expect(seen.offsets()).toEqual([0, 1, 2, 1, 2])
    })

    test("stay asleep at markers and aborted messages, with a poller for each isolation level", 1, function* (world) {
      const producer = yield* Producer.make({ transactionalId: unique("transactions") })
      const send = (value: string) => producer.send({ topic: world.topic, value })
      const abort = Effect.flip(producer.transaction(Effect.andThen(send("aborted"), Effect.fail("no"))))
      yield* abort
      const { layer, seen } = yield* sleeper(world, 1)
      const dirty = new Seen()
      yield* world.join(dirty.handler, { via: layer.via, groupId: unique("dirty"), isolation: "read_uncommitted" })
      yield* layer.asleep(2)
      yield* producer.transaction(send("kept"))
      yield* abort
      yield* Effect.andThen(world.committedReaches({ 0: 6 }), dirty.count(3))
      expect([seen.offsets(), dirty.offsets()]).toEqual([[2], [0, 2, 4]])
      expect(yield* layer.status).toMatchObject({ sleeps: 2, wakes: 0, awake: [] })
      expect(layer.pollers).toEqual(["read_committed", "read_uncommitted"])
    })

    test("all wake when the poller fails, and sleep again once another can be made", 2, function* (world) {
      const error = KafkaError.make({ _tag: "Unknown", message: "Broken." })
      const broken = Deferred.makeUnsafe<never, KafkaError.KafkaError>()
      let [made, mayConnect] = [0, false]
      const { layer, seen } = yield* sleeper(world, 2, {}, (make) => {
        if (made++ > 0) return mayConnect ? make : Effect.fail(error)
        return Effect.map(make, ({ read }) => ({
          read: (of, ...rest) =>
            Effect.raceFirst(read(of, ...rest), of.partition === 0 ? Deferred.await(broken) : Effect.never)
        }))
      })
      yield* Deferred.fail(broken, error)
      yield* layer.reaches("both awake", ({ awake }) => awake.length === 2)
      yield* world.produce(2)
      yield* Effect.andThen(
        seen.count(4),
        until("a failed attempt", () => made > 1)
      )
      mayConnect = true
      expect(yield* layer.asleep(2)).toMatchObject({ sleeps: 4, wakes: 2 })
      yield* world.produce(1)
      yield* seen.count(6)
      expect([seen.offsets(0), seen.offsets(1)]).toEqual([range(3), range(3)])
      expect(world.logs.join()).toContain("The wake-up poller failed")
    })
  })
