import { Handler } from "@effect-sarama/consumer"
import { describe, expect } from "@effect/vitest"
import { Effect } from "effect"
import { marking, protocols, range, Seen, type Target, testsOn, unique } from "../support/harness.ts"

const [, cooperative, kip848] = protocols
const sizes = (shares: ReadonlyArray<ReadonlyArray<unknown>>) =>
  shares.map((share) => share.length).toSorted((a, b) => b - a)

export const assignment = (target: Target) => {
  const { test, underEach } = testsOn(target)

  describe("sharing partitions", () => {
    underEach("gives each of 6 partitions one owner among 1, 2, 3, 6 and 8 members", 6, function* (world) {
      const seen = new Seen()
      const members = []
      for (const [round, count] of [1, 2, 3, 6, 8].entries()) {
        while (members.length < count) members.push(yield* world.join(seen.handler))
        const shares = yield* world.settle(members)
        expect(shares.flat().toSorted((a, b) => a - b)).toEqual(range(6))
        expect(sizes(shares)).toEqual(range(count).map((index) => (count <= 6 ? 6 / count : index < 6 ? 1 : 0)))
        yield* world.produce(1)
        yield* seen.count(6 * (round + 1))
      }
      for (const partition of range(6)) expect(seen.offsets(partition)).toEqual(range(5))
    })

    for (const [options, expected] of [
      [{ assignor: "range" }, [4, 2]],
      [{ assignor: "roundrobin" }, [3, 3]],
      [{ protocol: "consumer", assignor: "range" }, [4, 2]]
    ] as const) {
      test(
        `splits two topics of 3 as ${expected.join(" and ")} under ${Object.values(options).join(" ")}`,
        3,
        function* (world) {
          const topics = [world.topic, yield* world.createTopic(3)]
          const join = world.join(new Seen().handler, { ...options, topics })
          if ("protocol" in options && world.lacks("KIP-848")) {
            return expect((yield* (yield* join).error).reason._tag).toBe("Unsupported")
          }
          expect(sizes(yield* world.settle([yield* join, yield* join], 6))).toEqual(expected)
          expect((yield* world.describeGroup).assignor).toBe(options.assignor)
        }
      )
    }

    underEach(
      "gives a standby a session with no claims, and the partition when its owner leaves",
      1,
      function* (world) {
        const owner = yield* world.join(new Seen().handler)
        yield* world.settle([owner])
        const seen = new Seen()
        const standby = yield* world.join(Handler.make({ consumeClaim: marking(seen.record) }))
        const shares = yield* world.settle([owner, standby])
        const [leaver, heir] = shares[0]!.length === 1 ? [owner, standby] : [standby, owner]
        // An eager assignor may have moved the partition.
        if (heir === standby) expect(standby.events("SessionStarted").at(-1)!.claims).toEqual([])
        yield* leaver.stop
        expect(yield* world.settle([heir])).toEqual([[0]])
      }
    )

    test("gives every group all the messages", 2, function* (world) {
      const [billing, audit] = [new Seen(), new Seen()]
      yield* world.produce(5)
      yield* world.join(billing.handler)
      yield* world.join(audit.handler, { groupId: unique("audit") })
      yield* Effect.all([billing.count(10), audit.count(10)])
      expect([billing, audit].map((seen) => seen.offsets(1))).toEqual([range(5), range(5)])
    })

    underEach("notices new partitions, and topics that match its pattern", 1, function* (world) {
      const seen = new Seen()
      const stranger = yield* world.createTopic(1, `${world.topic}.DLT`)
      const member = yield* world.join(seen.handler, { topics: new RegExp(`${world.topic.slice(1)}(-\\d+)?$`, "g") })
      yield* world.settle([member])
      const newcomer = yield* world.createTopic(1, `${world.topic}-2`)
      yield* world.admin.growTopic(world.topic, 2)
      yield* world.producer.sendAll([stranger, newcomer].map((topic) => ({ topic, value: "x" })))
      yield* world.produce(1, [1])
      yield* seen.count(2)
      yield* world.settle([member], 3)
      expect(seen.messages.map((message) => `${message.topic}/${message.partition}`).toSorted()).toEqual([
        `${newcomer}/0`,
        `${world.topic}/1`
      ])
    })

    underEach("lives on when one of its topics is deleted", 1, function* (world) {
      const doomed = yield* world.createTopic(1, `${world.topic}-2`)
      const seen = new Seen()
      const member = yield* world.join(seen.handler, {
        topics: [world.topic, doomed],
        autoCommit: false,
        commitTimeout: 2000
      })
      yield* world.producer.send({ topic: doomed, value: "x" })
      yield* seen.count(1)
      yield* world.admin.deleteTopic(doomed)
      yield* world.settle([member], 1)
      yield* world.produce(1)
      yield* seen.count(2)
      yield* member.stop
      expect(yield* world.committed).toEqual({ 0: 1 })
    })
  })

  describe("static members", () => {
    underEach("restart with the same partitions, and disturb nobody", 2, function* (world) {
      const seen = new Seen()
      const join = (instanceId: string) =>
        world.join(Handler.make({ consumeClaim: marking(seen.record) }), { instanceId })
      const [steady, restarting] = [yield* join("a"), yield* join("b")]
      const before = yield* world.settle([steady, restarting])
      yield* world.produce(2)
      yield* seen.count(4)
      const sessions = steady.events("SessionStarted").length
      yield* restarting.stop

      expect(yield* world.settle([steady, yield* join("b")])).toEqual(before)
      yield* world.produce(1)
      yield* seen.count(6)
      expect(steady.events("SessionStarted")).toHaveLength(sessions)
      expect([seen.offsets(0), seen.offsets(1)]).toEqual([range(3), range(3)])
    })

    underEach(
      "report a duplicate instanceId, and leave one owner",
      1,
      function* (world, protocol) {
        const causes: Array<string> = []
        const handler = Handler.make({
          consumeClaim: marking(),
          cleanup: (session) => Effect.map(session.done, ({ _tag }) => causes.push(_tag))
        })
        const first = yield* world.join(handler, { instanceId: "pod-0" })
        yield* world.settle([first])
        const second = yield* world.join(handler, { instanceId: "pod-0" })
        const [loser, winner] = protocol === kip848 ? [second, first] : [first, second]

        const error = yield* loser.error
        expect(error.reason._tag).toBe("Fenced")
        expect(error.message).toContain("instanceId")
        expect(causes).toEqual(protocol === kip848 ? [] : ["Lost"])
        expect(yield* world.settle([winner])).toEqual([[0]])
      },
      [cooperative, kip848]
    )
  })
}
