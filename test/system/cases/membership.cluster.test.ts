import { ConsumerGroup, Handler } from "@effect-sarama/consumer"
import { Admin, type Connection, Kafka, type KafkaError, type Message, Producer } from "@effect-sarama/core"
import type * as Port from "@effect-sarama/core/Port"
import { type Cluster, startCluster } from "@effect-sarama/tools/broker"
import type { Proxy } from "@effect-sarama/tools/proxy"
import { isAtLeast, kafkaVersion } from "../../../tools/setup/kafkaVersion.ts"
import { afterAll, beforeAll, describe, expect, it } from "@effect/vitest"
import { Admin as RawAdmin, Connection as RawConnection, joinGroupV5 } from "@platformatic/kafka"
import { Effect, Exit, Fiber, Logger, Option, Schedule, Scope } from "effect"
import {
  filledTopic,
  joinedMember,
  newMember,
  newTopic,
  nextEvent,
  protocols,
  reasonOf,
  unique
} from "../../support/clients.ts"
import { range, Seen, until } from "../../support/harness.ts"

const start = startCluster({
  brokers: 2,
  controller: "first",
  proxy: true,
  properties: ({ id }) => ({
    "group.consumer.session.timeout.ms": "45000",
    "group.consumer.heartbeat.interval.ms": "2000",
    "broker.rack": `rack-${id}`,
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"
  })
})
const hasKip848 = isAtLeast(kafkaVersion(), "4.0")
const scope = Scope.makeUnsafe()
let cluster: Cluster

beforeAll(async () => {
  cluster = await Effect.runPromise(Scope.provide(start, scope))
})
afterAll(() => Effect.runPromise(Scope.close(scope, Exit.void)))

/** Declares a test whose faults strike only its own clients. */
const test = (
  name: string,
  body: (net: Proxy) => Effect.Effect<unknown, unknown, Kafka.Kafka | Scope.Scope>,
  options: Partial<Connection.Options> = {}
) =>
  it.live(
    name,
    () => {
      const clientId = options.clientId ?? unique("client")
      return body(cluster.proxy.only({ clientId })).pipe(
        Effect.scoped,
        Effect.provide(Kafka.layer({ brokers: cluster.brokers, ...options, clientId })),
        Effect.provide(Logger.layer([]))
      )
    },
    120_000
  )

const consume = (
  options: ConsumerGroup.Options,
  topics: ReadonlyArray<string>,
  handler: Handler.Handler = new Seen().handler
) => Effect.scoped(Effect.flatMap(ConsumerGroup.make(options), (group) => group.consume(topics, handler)))

const usual = (assignor: "cooperative-sticky" | "range"): Port.Protocol => ({
  name: "classic",
  assignor,
  sessionTimeoutMs: 45_000,
  heartbeatIntervalMs: 3000
})
const usualProtocols = { classic: usual("cooperative-sticky"), ...(hasKip848 && { "KIP-848": protocols["KIP-848"] }) }

/** A member that has joined, the tags of its later events, and a commit that is checked at the broker. */
const watchedMember = Effect.fnUntraced(function* (protocol: Port.Protocol) {
  const [groupId, topic] = [unique("group"), yield* newTopic()]
  const member = yield* newMember(groupId, [topic], { protocol })
  yield* Effect.repeat(nextEvent(member, "Assigned"), { until: ({ partitions }) => partitions.length > 0 })
  const events: Array<string> = []
  yield* Effect.forkScoped(Effect.forever(Effect.map(member.next, ({ _tag }) => events.push(_tag))))
  const admin = yield* Admin.make
  const patiently = { while: (error: KafkaError.KafkaError) => error.isRetryable, schedule: Schedule.spaced(100) }
  const commit = Effect.fnUntraced(function* (offset: number) {
    yield* Effect.retry(member.commit([{ topic, partition: 0, offset, metadata: "" }]), patiently)
    expect(yield* Effect.retry(admin.committedOffsets(groupId), patiently)).toMatchObject([{ offset }])
  })
  return { commit, events }
})

describe.concurrent("a member", () => {
  const refusesKip848 = Effect.gen(function* () {
    const reason = yield* reasonOf(consume({ groupId: unique("group"), protocol: "consumer" }, [yield* newTopic()]))
    expect(reason).toEqual({ _tag: "Unsupported", message: expect.stringContaining('protocol: "classic"') })
  })

  test("names the classic protocol where the broker has KIP-848 turned off", (net) =>
    Effect.gen(function* () {
      // UNSUPPORTED_VERSION, after the header and the throttle time, is the answer when group.version is 0.
      yield* net.rewrite("ConsumerGroupHeartbeat", (answer) => answer.fill(Buffer.of(0, 35), 9, 11))
      yield* refusesKip848
    }))

  test("names the classic protocol where the broker lacks the KIP-848 heartbeat", (net) =>
    Effect.gen(function* () {
      // Request 68 at versions 0 to 1 becomes 0 to 0, which is what Kafka 3.9 lists.
      yield* net.rewrite("ApiVersions", (answer) => {
        const at = answer.indexOf(Buffer.of(0, 68, 0, 0, 0, 1))
        if (at >= 0) answer[at + 5] = 0
        return answer
      })
      yield* refusesKip848
      expect(net.requests("ConsumerGroupHeartbeat")).toBe(0)
    }))

  test(
    "works with a backslash and a quote in its clientId",
    () =>
      Effect.gen(function* () {
        const [topic, groupId, seen] = [yield* filledTopic(2), unique("group"), new Seen()]
        yield* Effect.forkScoped(consume({ groupId, initialOffset: "earliest" }, [topic], seen.handler))
        yield* seen.count(2)
        // This event comes only from librdkafka's statistics, which hold the clientId unescaped.
        const standby = yield* joinedMember(unique("group"), /^no-such-topic$/)
        expect(standby.membership).toBeDefined()
        const { members } = yield* (yield* Admin.make).describeGroup(groupId)
        expect(members).toMatchObject([{ clientId: 'CORP\\svc "a"' }])
      }),
    { clientId: 'CORP\\svc "a"' }
  )

  test(
    "stays in its group when idle connections are closed",
    (net) =>
      Effect.gen(function* () {
        const topic = yield* newTopic()
        const member = yield* joinedMember(unique("group"), [topic])
        const event = yield* Effect.forkScoped(member.next)
        const before = net.connections()
        yield* until("idle connections replaced", () => net.connections() > before + 6)
        yield* member.commit([{ topic, partition: 0, offset: 0, metadata: "" }])
        expect(event.pollUnsafe()).toBeUndefined()
      }),
    { rdkafka: { "connections.max.idle.ms": 1000 } }
  )

  test("spaces its connection attempts while the cluster is down", (net) =>
    Effect.gen(function* () {
      const topic = yield* Effect.scoped(newTopic())
      const member = yield* joinedMember(unique("group"), [topic])
      yield* Effect.scoped(
        Effect.gen(function* () {
          yield* net.refuse
          yield* nextEvent(member, "Down")
          const [before, since] = [net.connections(), performance.now()]
          yield* nextEvent(member, "Lost")
          expect((1000 * (net.connections() - before)) / (performance.now() - since)).toBeLessThan(25)
        })
      )
      yield* nextEvent(member, "Assigned")
    }))

  describe.each(["cooperative-sticky", "range"] as const)("that is static (%s)", (assignor) => {
    /** Runs a static member until it has read a new message from each of its topics. */
    const readsEach = Effect.fnUntraced(function* (groupId: string, topics: ReadonlyArray<string>) {
      const seen = new Seen()
      const value = unique("value")
      yield* (yield* Producer.make()).sendAll(topics.map((topic) => ({ topic, value })))
      const options = { groupId, instanceId: "a", assignor, initialOffset: "earliest" } as const
      yield* until(
        "a message of each topic",
        () => seen.messages.filter((message) => String(message.value) === value).length === topics.length
      ).pipe(Effect.raceFirst(consume(options, topics, seen.handler)))
      expect(topics).toEqual(expect.arrayContaining(seen.messages.map(({ topic }) => topic)))
    })

    test("reads the topics that it is restarted with, and no others", () =>
      Effect.gen(function* () {
        const groupId = unique("group")
        const [a, b, c] = [yield* newTopic(), yield* newTopic(), yield* newTopic()]
        yield* readsEach(groupId, [a])
        yield* readsEach(groupId, [a, b])
        yield* (yield* Producer.make()).send({ topic: a, value: "unwanted" })
        yield* readsEach(groupId, [c])
      }))

    test("is restarted with no rebalance, unless a partition was added meanwhile", (net) =>
      Effect.gen(function* () {
        const [groupId, topic] = [unique("group"), yield* newTopic()]
        const run = (partitions: number) =>
          Effect.gen(function* () {
            const member = yield* newMember(groupId, [topic], { instanceId: "a", protocol: usual(assignor) })
            yield* Effect.repeat(nextEvent(member, "Assigned"), {
              until: (got) => got.partitions.length === partitions
            })
            yield* member.commit([{ topic, partition: 0, offset: 0, metadata: "" }])
            return member
          })
        yield* Effect.scoped(run(1))
        yield* Effect.scoped(Effect.flatMap(run(1), (member) => Effect.timeoutOption(member.next, "2 seconds"))).pipe(
          Effect.map((event) => expect(event).toEqual(Option.none()))
        )
        expect(net.requests("LeaveGroup")).toBe(0)
        yield* (yield* Admin.make).growTopic(topic, 2)
        yield* run(2)
      }))
  })

  describe.each(Object.entries(usualProtocols))("with the usual timeouts (%s)", (_, protocol) => {
    test("commits through connections that close at each step, and keeps its partitions", (net) =>
      Effect.gen(function* () {
        const { commit, events } = yield* watchedMember(protocol)
        for (const [offset, moment] of (["before", "after", "answered"] as const).entries()) {
          const closed = yield* net.closeAt(moment, "OffsetCommit", { all: true })
          yield* commit(offset)
          yield* closed
        }
        yield* until("Up after any Down", () => events.at(-1) !== "Down")
        expect(events.join("")).toMatch(/^(DownUp)*$/)
      }))

    test("is down while its connections are silent, and opens new ones before it is evicted", (net) =>
      Effect.gen(function* () {
        const { commit, events } = yield* watchedMember(protocol)
        const testScope = yield* Effect.scope
        yield* Effect.scoped(
          Effect.gen(function* () {
            yield* net.silence
            yield* Effect.timeout(
              until("Down", () => events.length > 0),
              "20 seconds"
            )
            yield* Scope.provide(net.silenceExisting, testScope)
          })
        )
        yield* until("Up", () => events.length > 1)
        yield* commit(1)
        // The search for the coordinator may meet another of the connections that stay silent.
        yield* until("Up after any Down", () => events.at(-1) !== "Down")
        expect(events.join("")).toMatch(/^(DownUp)+$/)
      }))
  })
})

test(
  "reads from the replica in its rack",
  (net) =>
    Effect.gen(function* () {
      const topic = unique("topic")
      yield* cluster.createTopic(topic, { partitions: [[1, 2]] })
      const producer = yield* Producer.make()
      const seen = new Seen()
      yield* Effect.forkScoped(consume({ groupId: unique("group"), initialOffset: "earliest" }, [topic], seen.handler))
      const follower = net.only({ broker: 2 })
      let fromFollower = false
      yield* follower.rewrite("Fetch", (answer) => {
        fromFollower ||= answer.includes("nearby")
        return answer
      })
      let sent = 0
      yield* until(
        "a message from the follower",
        Effect.gen(function* () {
          yield* producer.send({ topic, value: "nearby" })
          yield* seen.count(++sent)
          return fromFollower
        })
      )
      expect(seen.messages.map(({ offset }) => offset)).toEqual(range(sent))
    }),
  { rack: "rack-2" }
)

test("looks offsets up once if their metadata ends with a marker, and again if it may have been cut", (net) =>
  Effect.gen(function* () {
    const admin = yield* (yield* Kafka.Kafka).admin
    const [groupId, topic] = [unique("group"), yield* newTopic()]
    for (const [metadata, requests] of [
      ["note\x1e1,0@0,;", 1],
      ["note", 2]
    ] as const) {
      const offsets = [{ topic, partition: 0, offset: 1, metadata }]
      yield* admin.setOffsets(groupId, offsets)
      const before = net.requests("OffsetFetch")
      expect(yield* admin.committed(groupId, offsets)).toEqual(offsets)
      expect(net.requests("OffsetFetch") - before).toBe(requests)
    }
  }))

describe.concurrent("describeGroup", () => {
  test("fails for a group that is not of consumers", () =>
    Effect.gen(function* () {
      const groupId = unique("group")
      const admin = yield* Admin.make
      yield* Effect.eventually(admin.committedOffsets(groupId))
      const [host, port] = cluster.direct[(yield* cluster.coordinator(groupId)) - 1]!.split(":")
      const worker = yield* Effect.acquireRelease(
        Effect.sync(() => new RawConnection("worker")),
        (made) => Effect.promise(() => made.close())
      )
      yield* Effect.promise(async () => {
        await worker.connect(host!, Number(port))
        const protocols = [{ name: "sessioned", metadata: Buffer.alloc(4) }]
        await joinGroupV5.api.async(worker, groupId, 60_000, 60_000, "", "worker", "connect", protocols)
      })
      expect(yield* reasonOf(admin.describeGroup(groupId))).toEqual({
        _tag: "Unsupported",
        message: expect.stringContaining("not a consumer group")
      })
    }))

  test("outlives an answer that the coordinator has moved, and a connection that closes", (net) =>
    Effect.gen(function* () {
      const groupId = unique("group")
      yield* joinedMember(groupId, [yield* newTopic()], { protocol: usual("range") })
      const describeGroup = (yield* Admin.make).describeGroup(groupId)
      yield* Effect.scoped(
        Effect.gen(function* () {
          // The error code follows the header, the throttle time and the number of groups.
          yield* net.rewrite("DescribeGroups", (answer, { version }) => {
            answer.writeInt16BE(16, version >= 5 ? 10 : 12)
            return answer
          })
          expect((yield* Effect.flip(describeGroup)).isRetryable).toBe(true)
        })
      )
      const closed = yield* net.closeAt("after", "DescribeGroups")
      yield* Effect.catchIf(
        describeGroup,
        (error) => error.isRetryable,
        () => Effect.void
      )
      yield* closed
      expect((yield* describeGroup).members).toHaveLength(1)
    }))
})

test("repeats nothing after a clean stop with 500 topics on a slow link", (net) =>
  Effect.gen(function* () {
    const groupId = unique("group")
    const topics = range(500).map((n) => `${groupId}-${n}`)
    // In one request, which this SDK's Admin cannot do.
    const creator = yield* Effect.acquireRelease(
      Effect.sync(
        () =>
          new RawAdmin({
            clientId: "creator",
            bootstrapBrokers: [...cluster.direct],
            timeout: 60_000,
            requestTimeout: 60_000
          })
      ),
      (made) => Effect.promise(() => made.close())
    )
    yield* Effect.promise(() => creator.createTopics({ topics, partitions: 1, replicas: 1 }))
    const admin = yield* (yield* Kafka.Kafka).admin
    yield* Effect.eventually(
      admin.listOffsets(
        topics.map((topic) => ({ topic, partition: 0 })),
        "latest",
        "read_committed"
      )
    )
    const producer = yield* Producer.make()
    const write = (value: string) => producer.sendAll(topics.map((topic) => ({ topic, value })))
    const seen: Array<Message.Message> = []
    const handler = Handler.eachMessage((message) => Effect.sync(() => void seen.push(message)))
    const readUpTo = (value: string) =>
      Effect.gen(function* () {
        const fiber = yield* Effect.forkScoped(consume({ groupId, initialOffset: "earliest" }, topics, handler))
        yield* until(
          value,
          () => seen.filter((message) => String(message.value) === value).length >= topics.length
        ).pipe(Effect.raceFirst(Fiber.join(fiber)))
        yield* Fiber.interrupt(fiber)
      })

    yield* write("first")
    yield* Effect.scoped(Effect.andThen(net.delay(50), readUpTo("first")))
    yield* write("second")
    yield* readUpTo("second")
    expect(seen.length - 2 * topics.length).toBe(0)
  }))

// Last, since the broker stays dead.
test("moves to a new coordinator when its own dies for good, and keeps its partitions", () =>
  Effect.gen(function* () {
    const members = yield* Effect.forEach(Object.values(usualProtocols), watchedMember, { concurrency: 2 })
    yield* cluster.moveLeader("__consumer_offsets", 0, 2)
    yield* Effect.forEach(members, ({ commit }) => commit(1), { concurrency: 2 })
    for (const { events } of members) yield* until("Up after any Down", () => events.at(-1) !== "Down")
    const seen = members.map(({ events }) => events.length)
    yield* cluster.nodes[1]!.kill
    for (const [index, { commit, events }] of members.entries()) {
      yield* until("Down and Up", () => events.length >= seen[index]! + 2)
      yield* commit(2)
      expect(events.join("")).toMatch(/^(DownUp)+$/)
    }
  }))
