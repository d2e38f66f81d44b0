import { expect } from "@effect/vitest"
import { Effect } from "effect"
import { broker } from "../support/brokerTarget.ts"
import { range, Seen, testsOn, unique } from "../support/harness.ts"

const maxWait = 10_000

// Alone in its file, since it reads the CPU time of the whole process.
testsOn(broker).test("twenty idle members hold up no busy one, and spin on nothing", 1, function* (world) {
  const quiet = yield* world.createTopic(1)
  yield* world.producer.send({ topic: quiet, value: "x" })
  const caughtUp = new Seen()
  const options = { topics: [quiet], maxWait, heartbeatInterval: 3000 }
  yield* Effect.forEach(range(20), () => world.join(caughtUp.handler, { ...options, groupId: unique("idle") }))
  yield* caughtUp.count(20)

  const seen = new Seen()
  yield* world.settle([yield* world.join(seen.handler, { maxWait: 500 })])
  // Had an idle member's fetch parked a thread that the busy one needs, one round trip alone could take this long.
  yield* Effect.forEach(range(30, 1), (count) => Effect.andThen(world.produce(1), seen.count(count))).pipe(
    Effect.timeout(maxWait)
  )

  const before = process.cpuUsage()
  yield* Effect.sleep("3 seconds")
  const { system, user } = process.cpuUsage(before)
  expect((system + user) / 3e6, "share of a core").toBeLessThan(0.2)
})
