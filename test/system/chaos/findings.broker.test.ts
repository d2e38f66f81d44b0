/** Faults that chaos runs have found, each brought about on purpose. */

import { Handler } from "@effect-sarama/consumer"
import type { KafkaError } from "@effect-sarama/core"
import { brokers } from "@effect-sarama/tools/testBroker"
import { describe, expect } from "@effect/vitest"
import { Connection, consumerGroupHeartbeatV1 } from "@platformatic/kafka"
import { Effect, Latch } from "effect"
import { broker } from "../../support/brokerTarget.ts"
import { marking, Seen, testsOn, until, withAdmin, withMember, type World } from "../../support/harness.ts"

const { test } = testsOn(broker)

const waitsForItsInstanceId = (world: World) =>
  until("the wait", () => world.logs.some((line) => line.includes("Waiting for its session to end")))

describe.concurrent("a static member", () => {
  test("joins again when a stray JoinGroup with its instanceId overtakes its own", 2, function* (world) {
    const rebalanceMayEnd = yield* Latch.make()
    const slow = Handler.make({ consumeClaim: marking(), cleanup: () => rebalanceMayEnd.await })
    const resident = yield* world.join(slow, { assignor: "range", cleanupTimeout: "1 minute" })
    yield* world.settle([resident])

    const options = { assignor: "range", instanceId: "pod-0" } as const
    let commit: Effect.Effect<void, KafkaError.KafkaError> = Effect.void
    const via = withMember((own) => ((commit = own.commit([{ ...world.at(0), offset: 0, metadata: "" }])), {}))
    const member = yield* world.join(new Seen().handler, { ...options, via })
    yield* until(
      "its JoinGroup",
      Effect.map(world.describeGroup, ({ members }) => members.length === 2)
    )
    const stray = yield* world.join(new Seen().handler, options)
    yield* waitsForItsInstanceId(world)
    // Fenced would end consume, though the member is about to join again.
    expect((yield* Effect.flip(commit)).reason._tag).toBe("NotOwner")
    yield* stray.exitOnStop
    yield* rebalanceMayEnd.open
    yield* world.settle([resident, member])
  })

  test("rejoins under KIP-848 when its epoch is fenced and the group still holds it", 1, function* (world) {
    const seen = new Seen()
    const member = yield* world.join(seen.handler, { protocol: "consumer", instanceId: "pod-0" })
    yield* world.produce(1)
    yield* world.committedReaches({ 0: 1 })
    const { memberId } = (yield* world.describeGroup).members[0]!
    const topics = [world.topic, yield* world.createTopic(1)]

    const { hostname, port } = new URL(`kafka://${brokers[0]}`)
    const connection = yield* Effect.acquireRelease(
      Effect.sync(() => new Connection("impostor")),
      (opened) => Effect.promise(() => opened.close())
    )
    yield* Effect.promise(async () => connection.connect(hostname, Number(port)))
    const heartbeat = (epoch: number) =>
      consumerGroupHeartbeatV1.api.async(
        connection,
        world.groupId,
        memberId,
        epoch,
        "pod-0",
        null,
        60_000,
        topics,
        null,
        null,
        []
      )
    // Leaving and joining in its name moves its epoch on, as heartbeats whose answers are lost do.
    yield* Effect.promise(() => Promise.all([heartbeat(-1), heartbeat(0)]))

    yield* waitsForItsInstanceId(world)
    yield* world.produce(1)
    yield* world.committedReaches({ 0: 2 })
    yield* member.stop
  })
})

for (const protocol of ["classic", "consumer"] as const) {
  test(`a ${protocol} member does not start at the old offset that a deposed coordinator gives`, 1, function* (world) {
    yield* world.produce(5)
    yield* world.admin.resetOffsets(world.groupId, world.topic, 3)
    let answers = 0
    const deposed = withAdmin((admin) => ({
      committed: (...args) =>
        ++answers <= 2 ? Effect.succeed([{ ...world.at(0), offset: 1, metadata: "" }]) : admin.committed(...args)
    }))
    // A busy machine must not make the member's own coordinator seem silent.
    const patient = withMember((member) => ({
      confirmOffsets: (partitions) => until("a second opinion", member.confirmOffsets!(partitions))
    }))
    const seen = new Seen()
    yield* world.join(seen.handler, { protocol, via: (port) => patient(deposed(port)) })
    yield* seen.count(2)
    expect(seen.offsets()).toEqual([3, 4])
  })
}
