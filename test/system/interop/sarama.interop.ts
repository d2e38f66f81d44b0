import { type Claim, Handler } from "@effect-sarama/consumer"
import { Kafka, Producer } from "@effect-sarama/core"
import { DirectFetch } from "@effect-sarama/fetch"
import { type Cluster, startCluster } from "@effect-sarama/tools/broker"
import { runCommand, startChild, temporaryFolder } from "@effect-sarama/tools/processes"
import { assert, beforeAll, describe } from "@effect/vitest"
import { Effect, Exit, Fiber, Layer, Scope, Stream } from "effect"
import { createHash } from "node:crypto"
import { join } from "node:path"
import { protocols, range, testsOn, until, type World } from "../../support/harness.ts"

let binaries: string
let cluster: Cluster
let bootstrap: string

const testsWith = (driver: typeof Kafka.layer) =>
  testsOn({
    layer: Layer.suspend(() => driver({ brokers: bootstrap })),
    evict: () => Effect.die("No test here evicts a member.")
  })
const { test, underEach } = testsWith(Kafka.layer)

beforeAll(async () => {
  const scope = Scope.makeUnsafe()
  binaries = await Effect.runPromise(Scope.provide(temporaryFolder("sarama"), scope))
  const args = ["build", "-C", join(import.meta.dirname, "sarama"), "-o", binaries, "./..."]
  await Effect.runPromise(runCommand({ name: "go build", program: "go", args }))
  // Two brokers, so that leaders can move.
  cluster = await Effect.runPromise(Scope.provide(startCluster({ brokers: 2, controller: "first" }), scope))
  bootstrap = cluster.brokers.join()
  return () => Effect.runPromise(Scope.close(scope, Exit.void))
})

const go = (name: string, ...args: ReadonlyArray<string>) => ({ name, program: join(binaries, name), args })

type Report = (partition: number, offset: number) => void

const joinSarama = Effect.fnUntraced(function* ({ groupId, topic }: World, assignor: string, report: Report) {
  const child = yield* startChild(
    go("consume", "-brokers", bootstrap, "-group", groupId, "-topic", topic, "-assignor", assignor),
    (line) => report(...(line.split(" ").map(Number) as [number, number]))
  )
  return { stop: Effect.map(child.end("SIGTERM"), (status) => assert.strictEqual(status, 0, child.stderr())) }
})

const joinOurs = (world: World, _assignor: string, report: Report) =>
  world.join(Handler.eachMessage(({ offset, partition }) => Effect.sync(() => report(partition, offset))))

const joins = { Sarama: joinSarama, ours: joinOurs }

const moveLeaders = ({ topic }: World, partitions: number) =>
  Effect.forEach(range(partitions), (partition) => cluster.moveLeader(topic, partition), { concurrency: "unbounded" })

describe.concurrent("beside Sarama", () => {
  // The oldest member leads and assigns, so each order has both kinds assign for the other.
  for (const [old, next] of [["Sarama", "ours"] as const, ["ours", "Sarama"] as const]) {
    underEach(
      `loses and repeats nothing as leaders move and pods are replaced, from ${old} to ${next} and back`,
      6,
      function* (world, { reported: { assignor } }) {
        const handled = range(6).map((): Array<number> => [])
        const owners: Array<number> = []
        let produced = 0
        let pods = 0
        const round = Effect.uninterruptible(Effect.map(world.produce(1), () => produced++))
        const producing = yield* Effect.forkScoped(Effect.forever(Effect.delay(round, 5)))

        const start = (kind: keyof typeof joins) => {
          const pod = pods++
          return joins[kind](world, assignor, (partition, offset) => {
            handled[partition]!.push(offset)
            owners[partition] = pod
          })
        }
        // Each owner then reads on under a new leader epoch, before the next hand-over.
        const shareAmong = Effect.fnUntraced(function* (...running: ReadonlyArray<number>) {
          yield* until(`equal shares for pods ${running.join()}`, () =>
            running.every((pod) => owners.filter((owner) => owner === pod).length === 6 / running.length)
          )
          yield* moveLeaders(world, 6)
          const next = produced + 1
          yield* until("messages from the new leaders", () => handled.every((offsets) => offsets.includes(next)))
        })

        const first = yield* start(old)
        yield* shareAmong(0)
        const second = yield* start(next)
        yield* shareAmong(0, 1)
        const third = yield* start(next)
        yield* shareAmong(0, 1, 2)
        assert.strictEqual((yield* world.describeGroup).assignor, assignor)
        yield* first.stop
        yield* shareAmong(1, 2)
        const fourth = yield* start(old)
        yield* shareAmong(1, 2, 3)
        yield* second.stop
        yield* shareAmong(2, 3)
        yield* third.stop
        yield* shareAmong(3)

        yield* Fiber.interrupt(producing)
        yield* until("the last messages", () => handled.every((offsets) => offsets.includes(produced - 1)))
        yield* fourth.stop
        for (const offsets of handled) {
          assert.deepStrictEqual(
            offsets.toSorted((a, b) => a - b),
            range(produced)
          )
        }
        assert.deepStrictEqual(Object.values(yield* world.committed), Array(6).fill(produced))
      },
      protocols.filter(({ reported }) => reported.protocol === "classic")
    )
  }

  // Sarama commits the leader epoch that it first fetched with every later offset.
  for (const [name, driver] of Object.entries({ Kafka: Kafka.layer, DirectFetch: DirectFetch.layer })) {
    testsWith(driver).test(`takes turns with it across elections, and sees no cut log (${name})`, 1, function* (world) {
      const handled: Array<number> = []
      let produced = 0
      const readOn = Effect.gen(function* () {
        yield* world.produce(2)
        produced += 2
        yield* world.committedReaches({ 0: produced })
      })
      for (const kind of ["Sarama", "ours", "Sarama", "ours"] as const) {
        const member = yield* joins[kind](world, "cooperative-sticky", (_, offset) => handled.push(offset))
        yield* Effect.all([readOn, moveLeaders(world, 1), readOn, member.stop, moveLeaders(world, 1)])
      }
      assert.deepStrictEqual(handled, range(produced))
    })
  }

  test("passes an offset and its metadata both ways", 1, function* (world) {
    const bySarama: Array<number> = []
    const saramaHandles = Effect.fnUntraced(function* (last: number) {
      const member = yield* joinSarama(world, "cooperative-sticky", (_, offset) => bySarama.push(offset))
      yield* until(`offset ${last}`, () => bySarama.includes(last))
      yield* member.stop
    })
    yield* world.produce(3)
    yield* saramaHandles(2)

    yield* world.produce(2)
    const claims: Array<Claim.Claim> = []
    const ours = yield* world.join(
      Handler.make({
        consumeClaim: (session, claim) => {
          claims.push(claim)
          return Stream.runForEach(claim.messages, (message) => session.markMessage(message, `né ${message.offset}`))
        }
      })
    )
    yield* world.committedReaches({ 0: 5 })
    yield* ours.stop
    assert.deepInclude(claims[0], { initialOffset: 3, metadata: "go after 2" })

    // Other clients see our marker after the text, and the NUL that the Confluent binding adds.
    const commit = JSON.parse(yield* runCommand(go("offsets", bootstrap, world.groupId, world.topic)))
    assert.strictEqual(commit.Offset, 5)
    assert.strictEqual(commit.Metadata.replace(/[\w+/-]{22};/, "ID;"), "né 4\u001e5,0@4,ID;\0")
    yield* world.produce(1)
    yield* saramaHandles(5)
    assert.deepStrictEqual(bySarama, [0, 1, 2, 5])
  })

  for (const partitions of [7, 12]) {
    test(`"fnv1a" places keys as Sarama does, among ${partitions} partitions`, partitions, function* ({ topic }) {
      const binary = (index: number) =>
        createHash("sha256")
          .update(`${index}`)
          .digest()
          .subarray(index % 32)
      // The last text hashes to -2^31, the one value that has no positive counterpart.
      const texts = ["", "é", "注文", "1468509572224"]
      const keys = [...range(500).map(binary), ...texts.map((text) => Buffer.from(text))]
      const input = keys.map((key) => `${key.toString("hex")}\n`).join("")
      const theirs = yield* runCommand(go("produce", bootstrap, topic), input)
      const producer = yield* Producer.make({ partitioner: "fnv1a" })
      const ours = yield* producer.sendAll(keys.map((key) => ({ topic, key, value: null })))
      assert.deepStrictEqual(
        ours.map(({ partition }) => partition),
        theirs.trim().split("\n").map(Number)
      )
    })
  }
})
