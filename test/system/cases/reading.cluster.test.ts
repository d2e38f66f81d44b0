/** Both readers against bad links, lost brokers, and logs that are no longer the ones they knew. */
import { ConsumerGroup, Handler, SqlOffsets, WakeUp } from "@effect-sarama/consumer"
import { Admin, Kafka, type Message, Producer } from "@effect-sarama/core"
import { DirectFetch } from "@effect-sarama/fetch"
import { type Cluster, startCluster } from "@effect-sarama/tools/broker"
import { SqliteClient } from "@effect/sql-sqlite-node"
import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { Context, Duration, Effect, Exit, Fiber, Layer, Logger, Scope } from "effect"
import type { SqlClient } from "effect/sql"
import { randomBytes } from "node:crypto"
import { kafkaErrorOf, range, Seen, unique, until } from "../../support/harness.ts"

const drivers = { Kafka, DirectFetch }
type Driver = keyof typeof drivers
const eachDriver = Object.keys(drivers) as Array<Driver>

const scope = Scope.makeUnsafe()
let cluster: Cluster

// Broker 1 is the controller and the coordinator, so the other two may be frozen and killed.
const start = startCluster({ brokers: 3, controller: "first", proxy: true, properties: { "min.insync.replicas": "1" } })
beforeAll(async () => {
  cluster = await Effect.runPromise(Scope.provide(start, scope))
  await Effect.runPromise(cluster.createTopic("__consumer_offsets", { partitions: [[1]] }))
})
afterAll(() => Effect.runPromise(Scope.close(scope, Exit.void)))

const test = (name: string, body: () => Generator<Effect.Effect<any, any, Scope.Scope>, void>) =>
  it.live(name, () => Effect.gen(body).pipe(Effect.scoped, Effect.provide(Logger.layer([]))))

const all = <A, B, E, R>(items: ReadonlyArray<A>, each: (item: A) => Effect.Effect<B, E, R>) =>
  Effect.forEach(items, each, { concurrency: "unbounded" })

const secondsOf = <A, E, R>(effect: Effect.Effect<A, E, R>) =>
  Effect.map(Effect.timed(effect), ([duration]) => Duration.toSeconds(duration))

/** Writes past the proxy, and through a new client, which has no old idea of who leads. */
const write = (records: ReadonlyArray<Producer.ProducerRecord>, via = 1) =>
  Effect.flatMap(Producer.make(), (producer) => producer.sendAll(records)).pipe(
    Effect.scoped,
    Effect.provide(Kafka.layer({ brokers: [cluster.direct[via - 1]!] }))
  )

const numbered = (topic: string, count: number, prefix = "old", partition = 0) =>
  range(count).map((n) => ({ topic, partition, value: `${prefix} ${n}` }))

const newTopic = (partitions: ReadonlyArray<ReadonlyArray<number>>) => {
  const topic = unique("topic")
  return Effect.as(cluster.createTopic(topic, { partitions }), topic)
}

interface Setup {
  readonly groupId?: string
  readonly brokers?: ReadonlyArray<string>
  readonly wakeUp?: boolean
}

/** A process with a layer of its own, and the part of the network that only it uses. */
const newClient = Effect.fnUntraced(function* (driver: Driver, setup: Setup = {}) {
  const { groupId = unique("group"), brokers = cluster.brokers, wakeUp = false } = setup
  const clientId = unique("client")
  const layer = drivers[driver].layer({ brokers, clientId })
  const context = yield* Layer.build(wakeUp ? Layer.provideMerge(WakeUp.layer({ window: 200 }), layer) : layer)
  const database = yield* Layer.build(SqliteClient.layer({ filename: ":memory:" }))
  const provide = Effect.provideContext(Context.merge(context, database))
  const seen = new Seen()
  const join = Effect.fnUntraced(function* (
    topic: string,
    options: Partial<ConsumerGroup.ClassicOptions> = {},
    handler: Handler.Handler<unknown, SqlClient.SqlClient | Kafka.Kafka> = seen.handler
  ) {
    const group = yield* ConsumerGroup.make({ groupId, heartbeatInterval: 500, ...options })
    const fiber = yield* Effect.forkScoped(group.consume([topic], handler))
    const whileRunning = <A, E2>(wait: Effect.Effect<A, E2>) =>
      Effect.raceFirst(wait, Effect.andThen(Fiber.join(fiber), Effect.die("consume has ended")))
    const status = (what: string, holds: (status: Effect.Success<typeof group.status>) => boolean) =>
      whileRunning(until(what, Effect.map(group.status, holds)))
    return { group, fiber, status, count: (count: number) => whileRunning(seen.count(count)) }
  }, provide)
  return { clientId, net: cluster.proxy.only({ clientId }), seen, provide, join }
})

const texts = (messages: ReadonlyArray<Message.Message>) => messages.map(({ value }) => String(value))

const ways = ["running", "paused", "asleep", "restarted", "restarted with SqlOffsets", "resetting"] as const

/** A member that has read a topic to its end. `verdict` has it look at the log again. */
const readToEnd = Effect.fnUntraced(function* (driver: Driver, way: (typeof ways)[number], topic: string, end: number) {
  const client = yield* newClient(driver, { wakeUp: way === "asleep" })
  const { seen } = client
  yield* client.provide(SqlOffsets.migrate())
  const join =
    way === "restarted with SqlOffsets"
      ? client.join(
          topic,
          {},
          SqlOffsets.eachBatch((messages) => Effect.forEach(messages, seen.record))
        )
      : client.join(topic, { outOfRange: way === "resetting" ? "earliest" : "fail" })
  let member = yield* join
  yield* member.status("every message marked", ({ claims }) => claims[0]?.mark === end)
  if (way.startsWith("restarted")) yield* Fiber.interrupt(member.fiber)
  if (way === "paused") yield* member.group.pauseAll
  if (way === "asleep") {
    const { status } = yield* Effect.flatMap(client.provide(Effect.serviceOption(WakeUp.WakeUp)), Effect.fromOption)
    yield* until(
      "the partition asleep",
      Effect.map(status, ({ asleep }) => asleep.length === 1)
    )
  }
  const verdict = Effect.fnUntraced(function* (log: ReadonlyArray<string>) {
    if (way.startsWith("restarted")) member = yield* join
    if (way === "paused") yield* member.group.resumeAll
    const name = `${driver}, ${way}`
    if (way === "resetting") {
      yield* until(name, () => texts(seen.messages).at(-1) === log.at(-1))
      return expect.soft(texts(seen.messages.slice(end)), name).toEqual(log)
    }
    yield* until(name, () => member.fiber.pollUnsafe() !== undefined || seen.messages.length > end)
    expect.soft(texts(seen.messages.slice(end)), name).toEqual([])
    if (seen.messages.length > end) return
    const { reason } = kafkaErrorOf(yield* Fiber.await(member.fiber))
    expect.soft(reason, name).toMatchObject({ _tag: "OutOfRange", topic, partition: 0, offset: end })
  })
  return { net: client.net, verdict }
})

const readInEachWay = (topic: string, end: number, among: ReadonlyArray<(typeof ways)[number]>) =>
  all(
    eachDriver.flatMap((driver) => among.map((way) => readToEnd(driver, way, topic, end))),
    (reading) => reading
  )

describe.concurrent("on a bad link", () => {
  for (const driver of eachDriver) {
    test(`says that a silent connection is an outage, and reads on through another (${driver})`, function* () {
      const topic = yield* newTopic([[1]])
      const { join, net } = yield* newClient(driver)
      const member = yield* join(topic)
      yield* write(numbered(topic, 1))
      yield* member.count(1)
      const fetching = net.only({ carried: "Fetch" })
      yield* fetching.silenceExisting
      const noticed = member.status("the outage", ({ state, claims }) =>
        [state, claims[0]?.state].every((one) => one === "disconnected")
      )
      expect(yield* Effect.scoped(Effect.andThen(fetching.silence, secondsOf(noticed)))).toBeLessThan(10.5)
      yield* write(numbered(topic, 1))
      expect(yield* secondsOf(member.count(2))).toBeLessThan(15)
      yield* member.status("the end of the outage", ({ state }) => state === "running")
    })

    test(`reads a batch that takes 14 seconds to arrive, and calls that no outage (${driver})`, function* () {
      const topic = yield* newTopic([[1]])
      yield* write([{ topic, value: randomBytes(700_000) }])
      const { join, net, seen } = yield* newClient(driver)
      yield* net.limit(50_000)
      const member = yield* join(topic)
      const states = new Set<string>()
      yield* member.status("the message", ({ state }) => (states.add(state), seen.messages.length === 1))
      expect(states).not.toContain("disconnected")
    })

    test(`goes on through a backlog when the link falls to 50 kB a second (${driver})`, function* () {
      const topic = yield* newTopic(range(20).map(() => [1]))
      const { join, net } = yield* newClient(driver)
      const member = yield* join(topic)
      const round = range(20).map((partition) => ({ topic, partition, value: randomBytes(40_000) }))
      const backlog = Effect.flatMap(Producer.make({ linger: 0 }), (producer) =>
        Effect.replicateEffect(producer.sendAll(round), 10)
      ).pipe(Effect.provide(Kafka.layer({ brokers: cluster.direct })))
      // A fast start has the reader ask for much at a time.
      yield* backlog
      yield* member.count(200)
      yield* net.limit(50_000)
      yield* Effect.scoped(Effect.andThen(net.only({ carried: "Fetch" }).refuse, backlog))
      expect(yield* secondsOf(member.count(205))).toBeLessThan(40)
    })

    test(`never takes a look-up by time that lost its connection for the end of the log (${driver})`, function* () {
      const topic = yield* newTopic([[1]])
      const timestamp = Date.now() - 1000
      yield* write(range(10).map((n) => ({ topic, value: "", timestamp: timestamp - 4 + n })))
      const { net, provide } = yield* newClient(driver)
      const asked = Buffer.alloc(8)
      asked.writeBigInt64BE(BigInt(timestamp))
      let drops = 0
      yield* net.rewrite("ListOffsets", (answer, request) => {
        if (request.bytes.includes(asked) && drops++ === 0) Effect.runSync(net.closeAll)
        return answer
      })
      const admin = yield* provide(Admin.make)
      const found = yield* Effect.retry(admin.offsetsAt(topic, { timestamp }), { while: (error) => error.isRetryable })
      expect(found).toEqual([{ topic, partition: 0, offset: 4 }])
      expect(drops).toBe(2)
    })

    test(`waits for brokers to hear of a topic that was just made (${driver})`, function* () {
      const topic = yield* newTopic([[1]])
      yield* write(numbered(topic, 1))
      const { join, net } = yield* newClient(driver)
      let firstAskedAt: number | undefined
      yield* net.rewrite("Metadata", (answer) => {
        const name = answer.indexOf(topic)
        if (name < 0 || performance.now() > (firstAskedAt ??= performance.now()) + 1000) return answer
        // UNKNOWN_TOPIC_OR_PARTITION, in the field before the name's length.
        answer.writeInt16BE(3, name - 3)
        return answer
      })
      yield* (yield* join(topic)).count(1)
      expect(firstAskedAt).toBeDefined()
    })
  }
})

describe("when the log is another", () => {
  test("goes by outOfRange after a topic is made again with more messages", function* () {
    const topic = yield* newTopic([[1]])
    yield* write(numbered(topic, 50))
    // Kafka deletes a group's offsets with their topic.
    const members = yield* readInEachWay(
      topic,
      50,
      ways.filter((way) => way !== "restarted")
    )
    const log = numbered(topic, 80, "new")
    yield* Effect.gen(function* () {
      yield* all(members, ({ net }) => net.silence)
      yield* cluster.recreateTopic(topic, { partitions: [[1]] })
      yield* write(log)
    }).pipe(Effect.scoped)
    yield* all(members, ({ verdict }) => verdict(log.map(({ value }) => value)))
  })

  test("goes by outOfRange after an unclean election, though the log has grown past the offset", function* () {
    const [, leader, follower] = cluster.nodes
    yield* Effect.addFinalizer(() => Effect.andThen(leader!.resume, follower!.resume))
    const topic = yield* newTopic([[2, 3]])
    const kept = numbered(topic, 100)
    yield* write(kept)
    yield* follower!.freeze
    yield* cluster.awaitPartition(topic, 0, ({ isr }) => isr.length === 1)
    yield* write(numbered(topic, 100, "lost"))
    const members = yield* readInEachWay(topic, 200, ways)
    const added = numbered(topic, 150, "new")
    yield* Effect.gen(function* () {
      yield* all(members, ({ net }) => net.only({ carried: "Fetch" }).refuse)
      yield* Effect.andThen(leader!.freeze, follower!.resume)
      yield* cluster.electUncleanly(topic, 0)
      yield* write(added)
      yield* leader!.resume
    }).pipe(Effect.scoped)
    yield* all(members, ({ verdict }) => verdict([...kept, ...added].map(({ value }) => value)))
  })
})

describe("when a leader is lost", () => {
  test("does not believe a deposed leader whose log ends before the offset", function* () {
    const [controller, leader] = cluster.nodes
    yield* Effect.addFinalizer(() => Effect.andThen(leader!.resume, controller!.resume))
    yield* cluster.reassign("__consumer_offsets", 0, [3])
    const topic = yield* newTopic([[2, 3]])
    yield* cluster.awaitPartition(topic, 0, ({ isr }) => isr.length === 2)
    yield* write(numbered(topic, 10))
    yield* leader!.freeze
    yield* cluster.awaitPartition(topic, 0, (state) => state.leader === 3)
    yield* write(numbered(topic, 10, "new"))
    // One commit has the leader epoch with it, and one, like those of other clients, has none.
    const groups = yield* all(
      eachDriver.flatMap((driver) => [true, false].map((read) => ({ driver, read }))),
      ({ driver, read }) =>
        Effect.gen(function* () {
          const groupId = unique("group")
          const { join, provide } = yield* newClient(driver, { groupId, brokers: [cluster.brokers[2]!] })
          if (read) yield* (yield* join(topic)).status("every message marked", ({ claims }) => claims[0]?.mark === 20)
          else yield* Effect.eventually((yield* provide(Admin.make)).resetOffsets(groupId, topic, 20))
          return { driver, groupId }
        }).pipe(Effect.scoped)
    )
    yield* write(numbered(topic, 5, "later"))

    // With the controller away, the old leader never learns that it was deposed.
    yield* cluster.proxy.only({ broker: 1 }).refuse
    yield* Effect.andThen(controller!.freeze, leader!.resume)
    yield* all(groups, ({ driver, groupId }) =>
      Effect.gen(function* () {
        const { join, seen } = yield* newClient(driver, { groupId, brokers: [cluster.brokers[1]!] })
        yield* (yield* join(topic, { outOfRange: "latest" })).count(5)
        expect(seen.offsets()).toEqual(range(5, 20))
      })
    )
  })

  test("takes over from a broker that stays dead, and starts what has a leader", function* () {
    const [, dying] = cluster.nodes
    const half = yield* newTopic([[1], [2], [3]])
    yield* write([0, 2].flatMap((partition) => numbered(half, 1, "old", partition)))
    const takeOvers = yield* all(eachDriver, (driver) =>
      Effect.gen(function* () {
        const groupId = unique("group")
        const topic = yield* newTopic([
          [3, 1],
          [2, 3]
        ])
        const clients = yield* all([0, 1], () => newClient(driver, { groupId }))
        // `range` gives partitions in the order of the members' ids, which begin with their client ids.
        const [staying, leaving] = clients.toSorted((a, b) => (a.clientId < b.clientId ? -1 : 1))
        const other = yield* leaving!.join(topic, { assignor: "range" })
        yield* other.status("both partitions", ({ claims }) => claims.length === 2)
        const member = yield* staying!.join(topic, { assignor: "range" })
        yield* member.status("partition 0", ({ claims }) => claims.map(({ partition }) => partition).join() === "0")
        return Effect.gen(function* () {
          yield* Fiber.interrupt(other.fiber)
          yield* cluster.awaitPartition(topic, 1, ({ leader }) => leader === 3)
          yield* write(numbered(topic, 1, "new", 1))
          expect.soft(yield* secondsOf(member.count(1)), driver).toBeLessThan(15)
          expect.soft(staying!.net.only({ broker: 2 }).connections(), driver).toBeLessThan(300)
        })
      })
    )
    yield* dying!.kill
    yield* all(takeOvers, (takeOver) => takeOver)
    yield* all(eachDriver, (driver) =>
      Effect.gen(function* () {
        const { join, seen } = yield* newClient(driver)
        expect.soft(yield* secondsOf((yield* join(half)).count(2)), driver).toBeLessThan(15)
        expect([seen.offsets(0), seen.offsets(2)]).toEqual([[0], [0]])
      })
    )
  })
})
