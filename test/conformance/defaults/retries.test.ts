import { DeadLetter, RetryTopics } from "@effect-sarama/consumer"
import { Admin, Producer } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect } from "@effect/vitest"
import { Cause, Effect, Exit, Fiber } from "effect"
import { range, seriesOf, testsOn } from "../../support/harness.ts"
import { virtual } from "../../support/memoryTarget.ts"
import { declined, retrying } from "../../support/retries.ts"

const { test } = testsOn(virtual)
const aWhile = Effect.sleep("2 seconds")
const delays = ["10 minutes"] as const

describe.each(["partition", "key"] as const)("RetryTopics, ordered by %s,", (ordering) => {
  test("waits ten minutes without holding up its source, a rebalance or a stop", 1, function* (world) {
    const { attempts, join, steps, write } = yield* retrying(world, { delays, ordering })
    yield* write(1, 0)
    const first = yield* Effect.tap(join(), aWhile)
    expect([steps(), yield* world.committed]).toEqual([["0:1", "1:1"], { 0: 2 }])
    yield* Effect.andThen((yield* TestKafka.TestKafka).rebalance(world.groupId), Effect.sleep(10))
    expect(first.events("SessionEnded")).toMatchObject([{ clean: true }, { clean: true }])
    yield* Effect.timeout(first.stop, 10)
    yield* Effect.andThen(join(), Effect.sleep("11 minutes"))
    expect(steps()).toEqual(["0:1", "1:1", "0:2"])
    expect(attempts[2]!.at - attempts[0]!.at).toBe(600_000)
    expect((yield* seriesOf(world.groupId))["retries_total"]).toMatchObject({ count: 1 })
  })

  test("stops at a failure that while refuses, and at a defect", 1, function* (world) {
    const kafka = yield* TestKafka.TestKafka
    const { made, retryTopic, write } = yield* retrying(world, { delays })
    yield* write(1)
    for (const [failure, accepts] of [
      [Effect.fail(declined), () => false],
      [Effect.fail(declined), () => Effect.succeed(false)],
      [Effect.die(declined), () => true]
    ] as const) {
      const options = { groupId: world.groupId, topics: world.topic, delays, while: accepts, ordering }
      const joining = world.join(RetryTopics.make(() => failure, options).handler, made.subscription)
      const exit = yield* Fiber.await((yield* Effect.provideService(joining, Producer.Producer, world.producer)).fiber)
      expect(Exit.isFailure(exit) && Cause.squash(exit.cause)).toBe(declined)
    }
    expect([yield* kafka.messages(retryTopic(1)), yield* world.committed]).toEqual([[], {}])
  })

  test("closes a failed call's Scope with its failure", 1, function* (world) {
    const { made, write } = yield* retrying(world, { delays: [100] })
    const exits: Array<string> = []
    const { handler } = RetryTopics.make(
      (_, attempt) =>
        Effect.addFinalizer((exit) => Effect.sync(() => exits.push(exit._tag))).pipe(
          Effect.andThen(attempt === 1 ? Effect.fail(declined) : Effect.void)
        ),
      { groupId: world.groupId, topics: [world.topic], delays: [100], while: () => true, ordering }
    )
    yield* write(0)
    yield* Effect.provideService(world.join(handler, made.subscription), Producer.Producer, world.producer)
    yield* aWhile
    expect(exits).toEqual(["Failure", "Success"])
  })

  test("marks the source only once the broker has the copy, however long that takes", 1, function* (world) {
    const kafka = yield* TestKafka.TestKafka
    const { join, retryTopic, write } = yield* retrying(world, { delays, ordering })
    yield* Effect.andThen(write(1), kafka.failNext("produce", { times: 1000 }))
    const member = yield* Effect.tap(join(), Effect.sleep("1 minute"))
    expect([yield* world.committed, (yield* member.group.status).state]).toEqual([{}, "running"])
    yield* Effect.andThen(kafka.clearFaults, Effect.sleep("3 seconds"))
    expect([yield* world.committed, (yield* kafka.messages(retryTopic(1))).length]).toEqual([{ 0: 1 }, 1])
  })

  test("names a message on a retry topic whose headers are missing or garbled", 1, function* (world) {
    const kafka = yield* TestKafka.TestKafka
    const { join, retryTopic, write } = yield* retrying(world, { delays, ordering })
    const topic = retryTopic(1)
    yield* Effect.andThen(write(1), Effect.delay((yield* join()).stop, 1000))
    const { headers } = (yield* kafka.messages(topic))[0]!
    const changed = (name: string, text: string) => headers.map((it) => (it[0] === name ? ([name, text] as const) : it))
    for (const garbled of [
      [],
      headers.slice(1),
      headers.slice(0, -1),
      changed("retry.due", "soon"),
      changed("retry.origin.offset", "")
    ]) {
      const [place] = yield* kafka.produce(topic, [{ value: "0", headers: garbled }])
      yield* world.admin.resetOffsets(world.groupId, topic, place!.offset)
      const message = expect.stringContaining(`Offset ${place!.offset} of ${topic}/0`)
      expect((yield* (yield* join()).error).reason).toEqual({ _tag: "InvalidRecord", field: "headers", message })
    }
  })

  test("keeps waiting messages within maxBufferBytes", 1, function* (world) {
    const { attempts, join, retryTopic, write } = yield* retrying(world, { delays, ordering })
    yield* write(...range(20_000).map(() => 1))
    const member = yield* Effect.tap(join({ maxBufferBytes: 2 ** 18, partitionFetchBytes: 2 ** 14 }), aWhile)
    expect(attempts).toHaveLength(20_000)
    const claim = (yield* member.claims).find(({ topic }) => topic === retryTopic(1))!
    expect(claim).toMatchObject({ state: "waiting", position: 1 })
    expect(claim.bufferedBytes).toBeLessThan(2 ** 18)
  })
})

test("a retry topic starts at its earliest offset, whatever initialOffset says", 1, function* (world) {
  const { join, steps, write } = yield* retrying(world, { delays })
  yield* Effect.andThen(write(1), Effect.delay((yield* join()).stop, 1000))
  yield* world.admin.deleteGroup(world.groupId)
  yield* Effect.andThen(join({ initialOffset: "latest" }), Effect.sleep("11 minutes"))
  expect(steps()).toEqual(["0:1", "0:2"])
})

test("the user's before sees the original message once it is due", 1, function* (world) {
  const seen: Array<string> = []
  const { join, write } = yield* retrying(world, { delays, before: ({ topic }) => Effect.sync(() => seen.push(topic)) })
  yield* Effect.all([write(1), join(), Effect.sleep("9 minutes")])
  expect(seen).toEqual([world.topic])
  yield* Effect.sleep("2 minutes")
  expect(seen).toEqual([world.topic, world.topic])
})

test("concurrency is shared by a source and its retry topics", 1, function* (world) {
  const { made, write } = yield* retrying(world, { delays: [0] })
  let [running, most] = [0, 0]
  const { handler } = RetryTopics.make(
    (_, attempt) =>
      Effect.suspend(() => ((most = Math.max(most, ++running)), Effect.sleep(10))).pipe(
        Effect.flatMap(() => (running--, attempt === 1 ? Effect.fail(declined) : Effect.void))
      ),
    { groupId: world.groupId, topics: [world.topic], delays: [0], while: () => true, ordering: "none", concurrency: 3 }
  )
  yield* write(...range(50))
  yield* Effect.provideService(world.join(handler, made.subscription), Producer.Producer, world.producer)
  yield* aWhile
  expect(most).toBe(3)
})

test("RetryTopics refuses bad options, and a member that does not fit them, before joining", 1, function* (world) {
  const long = yield* world.createTopic(1, "t".repeat(230))
  for (const [options, field] of [
    [{ groupId: "billing team" }, "groupId"],
    [{ topics: [long] }, "topics"],
    [{ delays: [] }, "delays"],
    [{ delays: ["soon"] }, "delays[0]"],
    [{ while: undefined }, "while"],
    [{ attempts: 3 }, "attempts"]
  ] as const) {
    const { join, made } = yield* retrying(world, { ...(options as object), ensure: false })
    const member = yield* join()
    expect([(yield* member.error).reason, member.log]).toMatchObject([{ _tag: "InvalidConfig", field }, []])
    const ensuring = Effect.provideService(made.ensureTopics(), Admin.Admin, world.admin)
    expect((yield* Effect.flip(ensuring)).reason).toMatchObject({ field })
  }
  const { join } = yield* retrying(world)
  expect((yield* (yield* join({ groupId: "another" })).error).reason).toMatchObject({ field: "groupId" })
  expect((yield* (yield* join({ topics: [world.topic] })).error).reason).toMatchObject({ field: "topics" })
  yield* world.admin.deleteTopic(`${world.topic}.DLT`)
  expect((yield* (yield* join()).error).reason).toMatchObject({ _tag: "UnknownTopic", topic: `${world.topic}.DLT` })
})

test("ensureTopics gives the topics the source's partitions, and a retention above the delay", 3, function* (world) {
  const specs: Array<Admin.TopicSpec> = []
  const admin = { ...world.admin, ensureTopic: (spec: Admin.TopicSpec) => Effect.sync(() => specs.push(spec) > 0) }
  const { made, retryTopic } = yield* retrying(world, { delays: ["30 days"], ensure: false })
  yield* Effect.provideService(made.ensureTopics({ replicationFactor: 2 }), Admin.Admin, admin)
  const config = { "cleanup.policy": "delete", "retention.ms": expect.toSatisfy((ms) => ms > 60 * 86_400_000) }
  expect(specs).toEqual(
    [retryTopic(1), `${world.topic}.DLT`].map((name) => ({ name, partitions: 3, replicationFactor: 2, config }))
  )
})

test("a re-drive refuses bad options by name", 1, function* (world) {
  const good = { from: world.topic, to: "origin", progressGroup: "progress" }
  for (const [options, field] of [
    [{ to: undefined }, "to"],
    [{ to: "orders" }, "to"],
    [{ to: { topic: world.topic } }, "to.topic"],
    [{ progressGroup: "" }, "progressGroup"],
    [{ filter: true }, "filter"]
  ] as const) {
    const redrive = DeadLetter.redrive({ ...good, ...options } as DeadLetter.RedriveOptions)
    const error = yield* Effect.flip(Effect.provideService(redrive, Producer.Producer, world.producer))
    expect(error.reason).toMatchObject({ _tag: "InvalidConfig", field })
  }
})
