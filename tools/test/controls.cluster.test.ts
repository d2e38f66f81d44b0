import { assert, it } from "@effect/vitest"
import { Admin, Producer, stringSerializers } from "@platformatic/kafka"
import { Effect } from "effect"
import { startCluster } from "../src/broker.ts"

const closing = <A extends { close(): Promise<void> }>(make: () => A) =>
  Effect.acquireRelease(Effect.sync(make), (client) => Effect.promise(() => client.close()))

it.live("advertises the proxy, moves a partition, cuts its log, and makes its topic again", () =>
  Effect.gen(function* () {
    const cluster = yield* startCluster({
      brokers: 2,
      controller: "separate",
      proxy: true,
      properties: { "broker.session.timeout.ms": "3000" }
    })
    const append = Effect.gen(function* () {
      const bootstrapBrokers = cluster.nodes.filter((node) => node.isServing()).map((node) => node.address)
      const producer = yield* closing(
        () => new Producer({ clientId: "writer", bootstrapBrokers, serializers: stringSerializers, retries: 20 })
      )
      const { offsets } = yield* Effect.promise(() =>
        producer.send({ messages: [{ topic: "t", value: "v" }], acks: -1 })
      )
      return Number(offsets![0]!.offset)
    }).pipe(Effect.scoped)

    const admin = yield* closing(() => new Admin({ clientId: "proxied", bootstrapBrokers: [cluster.brokers[0]!] }))
    const { brokers } = yield* Effect.promise(() => admin.metadata({ topics: [] }))
    assert.sameMembers(
      [...brokers.values()].map(({ host, port }) => `${host}:${port}`),
      [...cluster.brokers]
    )
    assert.isAbove(cluster.proxy.only({ clientId: "proxied" }).requests("Metadata"), 0)
    assert.oneOf(yield* cluster.coordinator("group"), [1, 2])

    yield* cluster.createTopic("t", { partitions: [[2]] })
    yield* cluster.reassign("t", 0, [2, 1])
    yield* cluster.moveLeader("t", 0)
    assert.strictEqual((yield* cluster.partitions("t"))[0]!.leader, 1)
    assert.strictEqual(yield* append, 0)

    const [leader, follower] = [cluster.nodes[0]!, cluster.nodes[1]!]
    yield* follower.freeze
    yield* cluster.awaitPartition("t", 0, ({ isr }) => isr.length === 1)
    assert.deepStrictEqual([yield* append, yield* append], [1, 2])
    yield* leader.kill
    yield* follower.resume
    yield* cluster.electUncleanly("t", 0)
    assert.strictEqual(yield* append, 1)

    yield* cluster.recreateTopic("t", { partitions: [[2]] })
    assert.strictEqual(yield* append, 0)
    assert.strictEqual(cluster.proxy.only({ clientId: "writer" }).connections(), 0)
  })
)
