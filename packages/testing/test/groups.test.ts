import { TestKafka } from "@effect-sarama/testing"
import { describe, expect, it } from "@effect/vitest"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Random from "effect/Random"
import * as TestClock from "effect/testing/TestClock"
import { at, classic, join, kip848, openAdmin, protocols, reasonOf, settle } from "./clients.ts"

const cluster = Effect.provide(TestKafka.layer({ topics: { orders: 4, refunds: 3 }, patience: 20 }))
const pass = (ms: number) => Effect.andThen(TestClock.adjust(ms), settle)
const sticky = [classic("cooperative-sticky"), kip848]

describe("rebalances", () => {
  it.effect.each([
    ["range", "Assigned 0 1", "Assigned 2 3"],
    ["roundrobin", "Assigned 0 2", "Assigned 1 3"]
  ] as const)("%s takes everything back, and assigns nothing until it is released", ([assignor, first, second]) =>
    Effect.gen(function* () {
      const a = yield* join({ protocol: classic(assignor) })
      a.holding = true
      const b = yield* join({ protocol: classic(assignor) })
      expect([a.news(), b.news()]).toEqual([["Assigned 0 1 2 3", "Revoked 0 1 2 3"], []])
      yield* a.port.commit([at(1)])
      yield* Effect.andThen(a.release, settle)
      expect([a.news(), b.news()]).toEqual([[first], [second]])
    }).pipe(cluster)
  )

  it.effect.each(sticky)("$assignor moves only what it must, and only after its release", (protocol) =>
    Effect.gen(function* () {
      const a = yield* join({ protocol })
      a.holding = true
      const b = yield* join({ protocol })
      expect(a.news()).toEqual(["Assigned 0 1 2 3", "Revoked 2 3"])
      expect(b.news()).toEqual(protocol.name === "classic" ? ["Assigned"] : [])
      yield* Effect.andThen(a.release, settle)
      expect([a.news(), b.news()]).toEqual([["Assigned"], ["Assigned 2 3"]])
    }).pipe(cluster)
  )

  it.effect.each(protocols)("$assignor evicts a member that does not release in time", (protocol) =>
    Effect.gen(function* () {
      const a = yield* join({ protocol, rebalanceTimeoutMs: 5000 })
      a.holding = true
      const b = yield* join({ protocol })
      yield* pass(4999)
      expect(b.held.size).toBe(0)
      a.holding = false
      yield* pass(1)
      expect(a.news()).toContain("Lost")
      expect([a.held.size, b.held.size]).toEqual([2, 2])
    }).pipe(cluster)
  )

  it.effect.each(protocols)("$assignor gives everything up and back on `rebalance`", (protocol) =>
    Effect.gen(function* () {
      const kafka = yield* TestKafka.TestKafka
      const a = yield* join({ protocol })
      yield* kafka.rebalance("billing")
      yield* kafka.awaitStable("billing")
      expect(a.news()).toEqual(["Assigned 0 1 2 3", "Revoked 0 1 2 3", "Assigned 0 1 2 3"])
    }).pipe(cluster)
  )

  it.effect.each(protocols)("$assignor follows growth, new topics and deleted ones", (protocol) =>
    Effect.gen(function* () {
      const admin = yield* openAdmin
      const a = yield* join({ protocol, topics: /^ORD/i })
      yield* admin.growTopic("orders", 5)
      yield* admin.createTopic({ name: "ordinals", partitions: 1 })
      yield* settle
      expect(a.held.size).toBe(6)
      yield* Effect.andThen(admin.deleteTopic("orders"), settle)
      expect([...a.held]).toEqual(["ordinals/0"])
      expect(yield* admin.describeGroup("billing")).toMatchObject({
        state: "Stable",
        protocol: protocol.name,
        assignor: protocol.assignor
      })
    }).pipe(cluster)
  )

  it.effect.each(protocols)("$assignor never gives a partition two owners, and ends balanced", (protocol) =>
    Effect.gen(function* () {
      const kafka = yield* TestKafka.TestKafka
      const options = { protocol, topics: ["orders", "refunds"] }
      const members = [yield* join(options)]
      const held = () => members.flatMap((member) => [...member.held])
      for (let step = 0; step < 150; step++) {
        const index = yield* Random.nextIntBetween(0, members.length - 1)
        const member = members[index]!
        const dice = yield* Random.nextIntBetween(0, 4)
        if (dice === 0 && members.length < 9) members.push(yield* join(options))
        else if (dice === 1 && members.length > 1) yield* members.splice(index, 1)[0]!.close
        else if (dice === 2) member.holding = !member.holding
        else if (dice === 3) yield* kafka.rebalance("billing")
        else yield* member.release
        yield* settle
        expect(new Set(held()).size).toBe(held().length)
      }
      for (const member of members) member.holding = false
      for (const member of members) yield* member.release
      yield* kafka.awaitStable("billing", { members: members.length })
      expect(held()).toHaveLength(7)
      const sizes = members.map((member) => member.held.size)
      expect(Math.max(...sizes) - Math.min(...sizes)).toBeLessThanOrEqual(protocol.assignor === "range" ? 2 : 1)
    }).pipe(cluster, Random.withSeed(7))
  )

  it.effect.each(protocols)("$assignor gives a member only the topics that it asked for", (protocol) =>
    Effect.gen(function* () {
      const both = yield* join({ protocol, topics: ["orders", "refunds"] })
      const one = yield* join({ protocol, topics: ["refunds"] })
      expect([...one.held].map((label) => label.split("/")[0])).toEqual(expect.arrayContaining(["refunds"]))
      expect([...both.held].filter((label) => label.startsWith("orders"))).toHaveLength(4)
      expect(both.held.size + one.held.size).toBe(7)
    }).pipe(cluster)
  )

  it.effect("shares partitions with a stand-in until it is removed", () =>
    Effect.gen(function* () {
      const kafka = yield* TestKafka.TestKafka
      const standIn = yield* kafka.addMember("billing")
      const a = yield* join({ protocol: classic("range") })
      expect(yield* kafka.assignments("billing")).toMatchObject([
        { memberId: standIn.memberId, standIn: true, partitions: [{ partition: 0 }, { partition: 1 }] },
        { memberId: "member-1", standIn: false, partitions: [{ partition: 2 }, { partition: 3 }] }
      ])
      yield* standIn.remove
      yield* kafka.awaitStable("billing")
      expect(a.held.size).toBe(4)
    }).pipe(cluster)
  )
})

describe("static members", () => {
  it.effect.each(protocols)("$assignor lets one restart without a rebalance", (protocol) =>
    Effect.gen(function* () {
      const a = yield* join({ protocol, instanceId: "a" })
      const b = yield* join({ protocol, instanceId: "b" })
      b.news()
      yield* a.close
      yield* pass(9000)
      const again = yield* join({ protocol, instanceId: "a" })
      yield* pass(60_000)
      expect(again.held).toEqual(a.held)
      expect(b.news()).toEqual([])
      yield* again.close
      yield* pass(45_000)
      expect(b.held.size).toBe(4)
    }).pipe(cluster)
  )

  it.effect.each(protocols)("$assignor gives one that restarts with other topics those, and no others", (protocol) =>
    Effect.gen(function* () {
      yield* (yield* join({ protocol, instanceId: "a" })).close
      const again = yield* join({ protocol, instanceId: "a", topics: ["refunds"] })
      expect([...again.held]).toEqual(["refunds/0", "refunds/1", "refunds/2"])
    }).pipe(cluster)
  )

  it.effect("classic fences the older of two with one id", () =>
    Effect.gen(function* () {
      const older = yield* join({ instanceId: "a" })
      const newer = yield* join({ instanceId: "a" })
      expect(older.error?.reason._tag).toBe("Fenced")
      expect(yield* reasonOf(older.port.commit([at(1)]))).toBe("NotOwner")
      yield* older.close
      yield* pass(60_000)
      yield* newer.port.commit([at(1)])
      expect(newer.news()).toEqual(["Assigned 0 1 2 3"])
    }).pipe(cluster)
  )

  it.effect("KIP-848 refuses the newer after a session timeout, but admits the successor of a dead one", () =>
    Effect.gen(function* () {
      const kafka = yield* TestKafka.TestKafka
      const options = { protocol: kip848, instanceId: "a" }
      const older = yield* join(options)
      const newer = yield* join(options)
      yield* pass(44_999)
      expect(newer.error).toBeUndefined()
      yield* pass(1)
      expect([older.error, newer.error?.reason._tag]).toEqual([undefined, "Fenced"])
      yield* kafka.crash("billing")
      const successor = yield* join(options)
      yield* pass(45_000)
      expect([successor.error, successor.held.size]).toEqual([undefined, 4])
    }).pipe(cluster)
  )
})

describe("losses", () => {
  it.effect.each(protocols)("$assignor notices a crash after the session timeout, closed or not", (protocol) =>
    Effect.gen(function* () {
      const kafka = yield* TestKafka.TestKafka
      const a = yield* join({ protocol })
      const b = yield* join({ protocol })
      yield* Effect.andThen(kafka.crash("billing", "member-1"), settle)
      expect(a.error).toMatchObject({ reason: { _tag: "Fenced" }, message: expect.stringContaining("crashed") })
      expect(yield* reasonOf(a.port.commit([at(1)]))).toBe("NotOwner")
      yield* a.close
      yield* pass(protocol.name === "classic" ? 9999 : 44_999)
      expect(b.held.size).toBe(2)
      expect((yield* Effect.flip(kafka.awaitStable("billing"))).message).toContain("TestClock.adjust(1)")
      yield* TestClock.adjust(1)
      yield* kafka.awaitStable("billing")
      expect(b.held.size).toBe(4)
    }).pipe(cluster)
  )

  const withLateCommit = Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    const a = yield* join()
    yield* kafka.delayNext("commit", 1000)
    const late = yield* Effect.forkChild(reasonOf(a.port.commit([at(3)])))
    yield* settle
    return { kafka, a, late }
  })

  it.effect("refuses commits from an eviction until the member has rejoined, and one that was held up even then", () =>
    Effect.gen(function* () {
      const { a, kafka, late } = yield* withLateCommit
      yield* kafka.evict("billing")
      expect(yield* reasonOf(a.port.commit([at(1)]))).toBe("NotOwner")
      yield* kafka.awaitStable("billing")
      expect(a.news()).toEqual(["Assigned 0 1 2 3", "Lost", "Assigned 0 1 2 3"])
      yield* pass(1000)
      expect(yield* Fiber.join(late)).toBe("NotOwner")
      yield* a.port.commit([at(2)])
      expect(yield* kafka.committed("billing")).toEqual([{ topic: "orders", partition: 0, offset: 2 }])
    }).pipe(cluster)
  )

  it.effect("cannot commit with a request that a rebalance has overtaken", () =>
    Effect.gen(function* () {
      const { kafka, late } = yield* withLateCommit
      yield* kafka.rebalance("billing")
      yield* kafka.awaitStable("billing")
      yield* pass(1000)
      expect(yield* Fiber.join(late)).toBe("Rebalancing")
      expect(yield* kafka.committed("billing")).toEqual([])
    }).pipe(cluster)
  )

  it.effect.each([
    [classic("range"), 9999, ["Down", "Up"]],
    [classic("range"), 10_000, ["Down", "Lost", "Up", "Assigned 0 1 2 3"]],
    [kip848, 3_600_000, ["Down", "Up"]]
  ] as const)("loses partitions only in an outage longer than a classic session (%#)", ([protocol, ms, events]) =>
    Effect.gen(function* () {
      const kafka = yield* TestKafka.TestKafka
      const a = yield* join({ protocol })
      a.news()
      yield* kafka.down
      expect(yield* reasonOf(a.port.commit([at(1)]))).toBe("Unreachable")
      yield* pass(ms)
      yield* kafka.up
      yield* kafka.awaitStable("billing")
      expect(a.news()).toEqual(events)
    }).pipe(cluster)
  )
})
