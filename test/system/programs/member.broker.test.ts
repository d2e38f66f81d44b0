import { brokers } from "@effect-sarama/tools/testBroker"
import { describe, expect } from "@effect/vitest"
import { Effect } from "effect"
import { broker } from "../../support/brokerTarget.ts"
import { protocols, range, Seen, testsOn, until, type World } from "../../support/harness.ts"
import { startProgram } from "./program.ts"

const { test, underEach } = testsOn(broker)

const startMember = (world: World, mode: string, options: object = {}) =>
  startProgram("test/system/programs/member.ts", [world.groupId, world.topic, JSON.stringify(options), mode], {
    KAFKA_BROKERS: brokers.join()
  })

describe.concurrent("a member's process", () => {
  test("ends by itself when the handler fails", 1, function* (world) {
    yield* world.produce(10)
    const member = yield* startMember(world, "fail")
    expect(yield* member.exited).toBe(0)
    expect(member.lines.at(-1)).toContain("declined")
    expect(yield* world.committed).toEqual({ 0: 3 })
  })

  for (const moment of ["started", "Joined"]) {
    test(`ends by itself on a SIGTERM just after "${moment}"`, 1, function* (world) {
      const member = yield* startMember(world, "work")
      yield* member.prints(moment)
      expect(yield* member.end("SIGTERM")).toBe(0)
      expect(member.lines.at(-1)).toContain("Interrupt")
    })
  }

  test("stops its intake on SIGTERM under endless load, and commits all that it handled", 1, function* (world) {
    yield* Effect.forkScoped(Effect.forever(Effect.delay(world.produce(200), 20)))
    const member = yield* startMember(world, "work")
    yield* member.prints("handled", 100)
    expect(yield* member.end("SIGTERM")).toBe(0)
    const handled = member.matching("handled").map((line) => Number(line.split(" ")[1]))
    expect(handled.toSorted((a, b) => a - b)).toEqual(range(handled.length))
    expect(yield* world.committed).toEqual({ 0: handled.length })
  })

  test(
    "killed while message 3 hangs and later ones are finished, leaves 3 to be delivered again",
    1,
    function* (world) {
      yield* world.produce(10)
      const member = yield* startMember(world, "hang", { autoCommit: 50, sessionTimeout: 3000 })
      yield* member.prints("handled", 9)
      yield* world.committedReaches({ 0: 3 })
      yield* member.end("SIGKILL")
      const seen = new Seen()
      yield* world.join(seen.handler)
      yield* seen.count(7)
      expect(seen.offsets()).toEqual(range(7, 3))
    }
  )

  underEach(
    "frozen past its session, finds its partition lost and commits nothing over the new owner",
    1,
    function* (world, protocol) {
      const timeouts = protocol === protocols[2] ? {} : { sessionTimeout: 3000 }
      yield* world.produce(5)
      const frozen = yield* startMember(world, "hang", { ...protocol.options, ...timeouts, autoCommit: false })
      yield* frozen.prints("handled", 4)
      frozen.signal("SIGSTOP")
      const heir = yield* world.join(new Seen().handler, { autoCommit: 50 })
      yield* world.settle([heir])
      yield* world.committedReaches({ 0: 5 })
      frozen.signal("SIGCONT")
      yield* frozen.prints("Lost")
      yield* until(
        "the member back in its group",
        Effect.map(world.describeGroup, ({ members }) => members.length === 2)
      )

      expect(yield* frozen.end("SIGTERM")).toBe(0)
      expect(frozen.matching("Committed")).toEqual([])
      expect(yield* world.committed).toEqual({ 0: 5 })
    }
  )
})
