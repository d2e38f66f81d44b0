import { Admin, Kafka } from "@effect-sarama/core"
import type * as Port from "@effect-sarama/core/Port"
import { brokers } from "@effect-sarama/tools/testBroker"
import { describe, expect } from "@effect/vitest"
import { Effect, Exit, Fiber, Schedule, Scope } from "effect"
import { spawn } from "node:child_process"
import { createInterface } from "node:readline"
import {
  filledTopic,
  joinedMember,
  newMember,
  newTopic,
  nextEvent,
  protocols,
  reasonOf,
  testOn,
  unique
} from "../../../../test/support/clients.ts"

const test = testOn(Kafka.layer({ brokers }))
const committed = (groupId: string) =>
  Effect.flatMap(
    Kafka.Kafka.use((kafka) => kafka.admin),
    (admin) => admin.committed(groupId)
  )

const nextPartitions = (member: Port.Member) =>
  Effect.repeat(
    Effect.map(nextEvent(member, "Assigned"), (event) => event.partitions),
    { until: (partitions) => partitions.length > 0 }
  )

/** A member in another process, which prints the tag of each event and of the commit that it then tries. */
const childMember = Effect.fnUntraced(function* (options: Partial<Port.MemberOptions>) {
  const args = [`${import.meta.dirname}/childMember.ts`, JSON.stringify({ brokers, ...options })]
  const child = yield* Effect.acquireRelease(
    Effect.sync(() => spawn(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"] })),
    (spawned) => Effect.sync(() => spawned.kill("SIGKILL"))
  )
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]()
  return { child, line: Effect.promise(async () => (await lines.next()).value as string) }
})

describe.concurrent.each(Object.entries(protocols))("a member (%s)", (_, protocol) => {
  test("may commit while it holds a revoke back for longer than its session, and is then assigned again", () =>
    Effect.gen(function* () {
      const topic = yield* newTopic(2)
      const groupId = unique("group")
      const first = yield* joinedMember(groupId, [topic], { protocol })
      const second = yield* newMember(groupId, [topic], { protocol })
      const { partitions, release } = yield* nextEvent(first, "Revoked")
      yield* Effect.sleep("7 seconds")
      const offsets = partitions.map((of) => ({ ...of, offset: 4, metadata: "né 😀" }))
      yield* Effect.retry(first.commit(offsets), { while: (error) => error.reason._tag === "Rebalancing" })
      yield* release
      yield* release
      expect((yield* first.next)._tag).toBe("Assigned")
      expect(yield* nextPartitions(second)).toHaveLength(1)
      expect(new Set(yield* committed(groupId))).toEqual(new Set(offsets))
    }))

  test("gets an empty assignment as a standby, and the partition when its owner leaves", () =>
    Effect.gen(function* () {
      const topic = yield* newTopic()
      const groupId = unique("group")
      const [scopeA, scopeB] = [yield* Scope.fork(yield* Effect.scope), yield* Scope.fork(yield* Effect.scope)]
      const a = yield* Scope.provide(joinedMember(groupId, [topic], { protocol }), scopeA)
      const b = yield* Scope.provide(newMember(groupId, [topic], { protocol }), scopeB)
      const releasing = yield* Effect.forkChild(nextEvent(a, "Lost"))
      // An eager assignor may as well move the partition to the newcomer.
      const standsBy = (yield* nextEvent(b, "Assigned")).partitions.length === 0
      expect(standsBy || protocol.assignor === "range").toBe(true)
      yield* Fiber.interrupt(releasing)
      yield* Scope.close(standsBy ? scopeA : scopeB, Exit.void)
      expect(yield* nextPartitions(standsBy ? b : a)).toEqual([{ topic, partition: 0 }])
    }))

  test("takes the topics that JavaScript's test takes, new topics and partitions too", () =>
    Effect.gen(function* () {
      const admin = yield* Admin.make
      const id = unique("pattern")
      const member = yield* newMember(unique("group"), new RegExp(`${id.toUpperCase()}\\.(?!dead)\\w|^__`, "i"), {
        protocol
      })
      expect(yield* member.next).toEqual({ _tag: "Assigned", partitions: [] })
      const topic = `x.${id}.live.y`
      for (const name of [`${id}.dead`, topic]) yield* admin.ensureTopic({ name, partitions: 1 })
      expect(yield* nextPartitions(member)).toEqual([{ topic, partition: 0 }])
      yield* admin.growTopic(topic, 2)
      expect(yield* nextPartitions(member)).toContainEqual({ topic, partition: 1 })
    }))

  test("is assigned nothing once its only topic is deleted", () =>
    Effect.gen(function* () {
      const topic = yield* newTopic()
      const member = yield* joinedMember(unique("group"), [topic], { protocol })
      yield* (yield* Admin.make).deleteTopic(topic)
      expect((yield* nextEvent(member, "Assigned")).partitions).toEqual([])
    }))

  test("is lost after a freeze, may not commit until it is assigned again, and rejoins", () =>
    Effect.gen(function* () {
      const admin = yield* Admin.make
      const groupId = unique("group")
      const { child, line } = yield* childMember({ groupId, topics: [yield* newTopic()], protocol })
      expect(yield* line).toBe("Assigned committed")
      child.kill("SIGSTOP")
      yield* Effect.repeat(admin.describeGroup(groupId), {
        until: (group) => group.state === "Empty",
        schedule: Schedule.spaced(200)
      })
      child.kill("SIGCONT")
      expect([yield* line, yield* line]).toEqual(["Lost NotOwner", "Assigned committed"])
    }))

  test("can be closed at any moment of joining", () =>
    Effect.gen(function* () {
      const topic = yield* newTopic(2)
      const admin = yield* Admin.make
      const groups = Array.from({ length: 40 }, () => unique("group"))
      for (const [ms, groupId] of groups.entries()) {
        const member = newMember(groupId, [topic], { protocol })
        yield* Effect.scoped(Effect.andThen(member, Effect.sleep(ms / 2)))
      }
      yield* Effect.repeat(admin.listGroups, {
        until: (all) => all.every(({ groupId, state }) => !groups.includes(groupId) || state === "Empty"),
        schedule: Schedule.spaced(200)
      })
    }))

  test("leaves at once when it closes with a revoke unanswered", () =>
    Effect.gen(function* () {
      const topic = yield* newTopic(2)
      const groupId = unique("group")
      const scope = yield* Scope.fork(yield* Effect.scope)
      const first = yield* Scope.provide(joinedMember(groupId, [topic], { protocol }), scope)
      const second = yield* newMember(groupId, [topic], { protocol })
      yield* nextEvent(first, "Revoked")
      yield* Scope.close(scope, Exit.void)
      yield* nextPartitions(second)
      expect((yield* (yield* Admin.make).describeGroup(groupId)).members).toHaveLength(1)
    }))
})

describe.concurrent("a member", () => {
  test("sends commits in the order of the calls, even after one is interrupted", () =>
    Effect.gen(function* () {
      const topic = yield* filledTopic(1)
      const groupId = unique("group")
      const member = yield* joinedMember(groupId, [topic])
      const commit = (offset: number) => member.commit([{ topic, partition: 0, offset, metadata: "" }])
      yield* Fiber.interrupt(yield* Effect.forkChild(commit(99), { startImmediately: true }))
      yield* Effect.forEach([3, 2, 1], commit, { concurrency: "unbounded" })
      expect(yield* committed(groupId)).toEqual([{ topic, partition: 0, offset: 1, metadata: "" }])
    }))

  test("fails a commit of which only a part is accepted", () =>
    Effect.gen(function* () {
      const topic = yield* newTopic(2)
      const member = yield* joinedMember(unique("group"), [topic])
      const offsets = ["x".repeat(5000), ""].map((metadata, partition) => ({ topic, partition, offset: 1, metadata }))
      expect(yield* reasonOf(member.commit(offsets))).toMatchObject({ _tag: "InvalidConfig", field: "metadata" })
    }))

  test("fails for an assignor that the group does not share, and a session that the broker does not allow", () =>
    Effect.gen(function* () {
      const topic = yield* newTopic()
      const groupId = unique("group")
      yield* joinedMember(groupId, [topic])
      const other = joinedMember(groupId, [topic], { protocol: protocols.cooperative })
      expect((yield* reasonOf(other))._tag).toBe("AssignorMismatch")
      const hasty = joinedMember(groupId, [topic], { protocol: { ...protocols.eager, sessionTimeoutMs: 900 } })
      expect(yield* reasonOf(hasty)).toMatchObject({ _tag: "InvalidConfig", field: "sessionTimeout" })
    }))

  test("is fenced by a classic member with its instanceId", () =>
    Effect.gen(function* () {
      const topic = yield* newTopic()
      const groupId = unique("group")
      const old = yield* joinedMember(groupId, [topic], { instanceId: "a" })
      yield* joinedMember(groupId, [topic], { instanceId: "a" })
      expect((yield* reasonOf(Effect.forever(old.next)))._tag).toBe("Fenced")
      expect((yield* reasonOf(old.commit([{ topic, partition: 0, offset: 0, metadata: "" }])))._tag).toBe("Fenced")
    }))

  test("waits out the session of a crashed KIP-848 predecessor with its instanceId", () =>
    Effect.gen(function* () {
      const topic = yield* newTopic()
      const options = { groupId: unique("group"), topics: [topic], instanceId: "a", protocol: protocols["KIP-848"] }
      const { child, line } = yield* childMember(options)
      expect(yield* line).toBe("Assigned committed")
      child.kill("SIGKILL")
      const successor = yield* newMember(options.groupId, [topic], options)
      expect(yield* successor.next).toEqual({ _tag: "Assigned", partitions: [{ topic, partition: 0 }] })
    }))
})
