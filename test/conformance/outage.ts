import { ConsumerGroup, Handler, type Session } from "@effect-sarama/consumer"
import { expect } from "@effect/vitest"
import { Effect } from "effect"
import { kafkaErrorOf, marking, protocols, range, Seen, unique, until, type World } from "../support/harness.ts"

/** How to take a whole cluster away and bring it back. */
export interface Outage<R> {
  readonly down: Effect.Effect<unknown, unknown, R>
  readonly up: Effect.Effect<unknown, unknown, R>
}

const timeouts = { drainTimeout: 500, cleanupTimeout: 500, commitTimeout: 1000, stallTimeout: 3000 }

/** One outage that outlasts every timeout, as members of each protocol live it. The layer's `connectTimeout` is 5 s. */
export const liveThrough = Effect.fnUntraced(function* <R>(world: World, outage: Outage<R>) {
  const join = Effect.fnUntraced(function* (options: Parameters<World["join"]>[1]) {
    const seen = new Seen()
    const sessions: Array<Session.Session> = []
    const handler = Handler.make({
      setup: (session) => Effect.succeed(sessions.push(session)),
      consumeClaim: marking(seen.record)
    })
    return { seen, sessions, ...(yield* world.join(handler, { groupId: unique("group"), ...timeouts, ...options })) }
  })
  type Joined = Effect.Success<ReturnType<typeof join>>
  const reaches = (member: Joined, state: string) =>
    until(
      `a member ${state}`,
      Effect.map(member.group.status, (status) => status.state === state)
    )

  yield* world.produce(3)
  const survivors = yield* Effect.forEach(protocols, ({ options }) =>
    join("protocol" in options ? { ...options, autoCommit: 50 } : { ...options, autoCommit: 50, sessionTimeout: 3000 })
  )
  const leaver = yield* join({ autoCommit: false, sessionTimeout: "1 minute" })
  for (const member of [...survivors, leaver]) yield* member.seen.count(3)
  for (const member of survivors)
    yield* until(
      "a commit",
      Effect.map(member.claims, ([claim]) => claim?.committed === 3)
    )
  expect(world.logs).toEqual([])

  yield* outage.down
  for (const member of [...survivors, leaver]) yield* reaches(member, "disconnected")
  // The fast reader may notice before the member does.
  yield* until("Down", () => leaver.events("Down").length > 0)
  expect((yield* Effect.flip(leaver.sessions[0]!.commit)).reason._tag).toBe("Unreachable")
  yield* leaver.stop.pipe(Effect.timeout("10 seconds"))
  expect(leaver.events("SessionEnded")).toMatchObject([{ drained: true, committed: false, clean: false }])

  const latecomer = yield* ConsumerGroup.make({ groupId: unique("group") })
  expect(kafkaErrorOf(yield* Effect.exit(latecomer.consume(world.topic, new Seen().handler))).reason._tag).toBe(
    "Unreachable"
  )
  expect(world.logs.filter((line) => line.includes("coordinator is unreachable"))).toHaveLength(4)
  expect(world.logs.length, world.logs.join("\n")).toBeLessThan(30)

  yield* outage.up
  yield* Effect.eventually(world.admin.committedOffsets(world.groupId))
  yield* world.produce(2)
  for (const member of survivors) {
    yield* until(
      "a commit after the outage",
      Effect.map(member.claims, ([claim]) => claim?.committed === 5)
    )
    yield* reaches(member, "running")
    expect(member.seen.offsets()).toEqual(range(5))
    expect(member.events("Up")).toHaveLength(member.events("Down").length)
    yield* member.stop
  }
})
