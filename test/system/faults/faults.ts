/** The faults of the matrix. Each starts the groups, and leaves the cluster well. */
import type { Cluster } from "@effect-sarama/tools/broker"
import type { Moment, Proxy } from "@effect-sarama/tools/proxy"
import { Effect, Scope } from "effect"
import type { Group } from "./group.ts"
import { replicas, type Topic } from "./topic.ts"

export interface World {
  readonly cluster: Cluster
  readonly topic: Topic
  /** The network as the clients of all groups see it. */
  readonly network: Proxy
  /** Does something to all groups at once. */
  readonly each: <E, R>(action: (group: Group) => Effect.Effect<unknown, E, R>) => Effect.Effect<void, E, R>
}

/** Its scope stays open until the groups have been judged. */
type Script = (world: World) => Effect.Effect<unknown, unknown, Scope.Scope>

export interface Fault {
  readonly name: string
  readonly run: Script
  /** It strikes a broker, so no other fault may run beside it. */
  readonly isExclusive?: boolean
  /** It replaces a log, so it runs under both values of `outOfRange`. */
  readonly replacesLog?: boolean
  readonly onlyTransactional?: boolean
  /** How soon work must resume, if not in the usual time. */
  readonly resumeSeconds?: number
  /** Short unless given, since falling asleep takes twice as long. */
  readonly wakeUpMaxWait?: number
}

const started = Effect.fnUntraced(function* ({ each, topic }: World) {
  yield* topic.write(10)
  yield* each((group) => Effect.all([group.start, group.caughtUp(), group.asleep]))
})

/** Strikes running groups while messages keep coming. */
const inFlight =
  (strike: Script): Script =>
  (world) =>
    Effect.flatMap(Effect.andThen(started(world), Effect.scope), (scope) =>
      world.topic.whileWriting(Scope.provide(Effect.delay(strike(world), 1000), scope))
    )

const during = <E, R>(fault: Effect.Effect<unknown, E, Scope.Scope>, meanwhile: Effect.Effect<unknown, E, R>) =>
  Effect.scoped(Effect.andThen(fault, meanwhile))

const handOver = ({ each }: World) => each((group) => Effect.andThen(group.handOver, group.caughtUp()))

// Longer than status may take to notice, with the wake-up layer too.
const outage = Effect.sleep("26 seconds")

const closings: ReadonlyArray<{ name: string; moment: Moment; all: boolean }> = [
  { name: "a connection closes before", moment: "before", all: false },
  { name: "a connection closes in place of the answer to", moment: "answered", all: false },
  { name: "all connections close just after", moment: "after", all: true }
]

const closingFaults = closings.flatMap(({ all, moment, name }): ReadonlyArray<Fault> => {
  /** Sets a trap for each type, and gives a wait until all have sprung. */
  const arm = Effect.fnUntraced(function* (group: Group, types: ReadonlyArray<string>) {
    const left = new Set(types)
    for (const type of types) {
      const struck = yield* group.network.closeAt(moment, type, { all })
      yield* Effect.forkScoped(Effect.map(struck, () => left.delete(type)))
    }
    return Effect.forEach(types, (type) =>
      group.until(
        `${type} request`,
        Effect.sync(() => !left.has(type))
      )
    )
  })
  const inTurn = (types: ReadonlyArray<string>) =>
    inFlight(({ each }) =>
      each((group) =>
        Effect.forEach(
          // Transactions commit their offsets with a request of their own.
          types.filter((type) => type !== "OffsetCommit" || group.cell.handler.exactlyOnce !== "transaction"),
          (type) => Effect.all([Effect.flatten(arm(group, [type])), group.caughtUp()])
        )
      )
    )
  const joining = ["Metadata", "FindCoordinator", "JoinGroup", "SyncGroup", "OffsetFetch"]
  const startUp = Effect.fnUntraced(function* (group: Group, types: ReadonlyArray<string>) {
    const own = group.cell.handler.exactlyOnce === "transaction" ? ["InitProducerId"] : []
    const sprung = yield* arm(group, [...types, ...own])
    yield* Effect.all([group.start, sprung, group.caughtUp(), group.stop])
  })
  return [
    { name: `${name} each request of a running member`, run: inTurn(["Fetch", "OffsetCommit", "Heartbeat"]) },
    {
      name: `${name} each request of a transaction`,
      onlyTransactional: true,
      run: inTurn(["Produce", "TxnOffsetCommit", "EndTxn"])
    },
    {
      name: `${name} each request of a starting member`,
      run: Effect.fnUntraced(function* ({ each, topic }) {
        yield* topic.write(10)
        yield* each((group) => startUp(group, [...joining, "ListOffsets"]))
        yield* topic.write(10)
        yield* each((group) => Effect.andThen(startUp(group, ["OffsetFetch"]), group.start))
      })
    }
  ]
})

const networkFaults: ReadonlyArray<Fault> = [
  {
    name: "all connections close, five times",
    run: inFlight(({ network }) => Effect.replicateEffect(Effect.delay(network.closeAll, 900), 5))
  },
  { name: "connections are refused", run: inFlight(({ network }) => during(network.refuse, outage)) },
  { name: "nothing is forwarded", run: inFlight(({ network }) => during(network.silence, outage)) },
  {
    name: "nothing is forwarded until the group has evicted its member",
    run: inFlight(({ each, network }) =>
      during(
        network.silence,
        each((group) => group.evicted)
      )
    )
  },
  {
    name: "open connections go silent for good",
    // A member and a producer find out by their own timeouts.
    resumeSeconds: 90,
    run: inFlight(({ network }) => Effect.andThen(network.silenceExisting, Effect.sleep(1000)))
  },
  {
    name: "a round trip takes 300 ms, through a hand-over",
    run: inFlight((world) => during(world.network.delay(300), handOver(world)))
  },
  {
    name: "a link carries 50 kB/s",
    run: Effect.fnUntraced(function* (world) {
      yield* started(world)
      yield* world.network.limit(50_000)
      // One answer then takes longer than a connection may stay silent.
      yield* world.topic.write(8, 100_000)
      yield* world.each((group) => group.caughtUp(60))
    })
  }
]

const coordinatorTopics = ["__consumer_offsets", "__transaction_state"]

/** Waits until every broker is back in sync, and broker 1 coordinates. */
export const restore = (cluster: Cluster) =>
  Effect.forEach(coordinatorTopics, (topic) =>
    Effect.andThen(
      cluster.awaitPartition(topic, 0, ({ isr }) => isr.length === 3),
      cluster.moveLeader(topic, 0, 1)
    )
  )

/** Broker 2, which leads partition 0, and now coordinates too. */
const victim = Effect.fnUntraced(function* ({ cluster, each }: World) {
  const node = cluster.nodes[1]!
  yield* Effect.addFinalizer(() => Effect.orDie(Effect.andThen(node.resume, node.start)))
  yield* Effect.forEach(coordinatorTopics, (topic) => cluster.moveLeader(topic, 0, node.id))
  yield* each((group) => group.caughtUp())
  return node
})

const deposed = ({ cluster, topic }: World) => cluster.awaitPartition(topic.name, 0, ({ leader }) => leader === 3)

const brokerFaults: ReadonlyArray<Fault> = [
  {
    name: "leaders move, through hand-overs",
    run: inFlight((world) =>
      Effect.forEach([0, 1, 0], (partition) =>
        Effect.andThen(world.cluster.moveLeader(world.topic.name, partition), handOver(world))
      )
    )
  },
  {
    name: "partitions are reassigned to other brokers",
    run: inFlight(({ cluster, topic }) =>
      Effect.all([cluster.reassign(topic.name, 0, [1]), cluster.reassign(topic.name, 1, [2])])
    )
  },
  {
    name: "the leader and coordinator dies for good",
    isExclusive: true,
    run: inFlight((world) =>
      Effect.flatMap(victim(world), (node) =>
        Effect.all([node.kill, deposed(world), world.each((group) => group.caughtUp()), handOver(world)])
      )
    )
  },
  {
    name: "the leader and coordinator freezes, is deposed, and resumes",
    isExclusive: true,
    run: inFlight((world) =>
      Effect.flatMap(victim(world), (node) =>
        Effect.all([node.freeze, deposed(world), Effect.sleep(3000), node.resume, Effect.sleep(2000)])
      )
    )
  }
]

/** A member that is away meanwhile finds the new log longer than the old one, so its offset is in range. */
const absences: Record<string, Script> = {
  "under running members": () => Effect.void,
  "while members are cut off": ({ network }) => network.refuse,
  "between two runs": ({ each }) =>
    Effect.acquireRelease(
      each((group) => group.stop),
      () => each((group) => group.start)
    )
}

const logFaults = Object.entries(absences).flatMap(([when, absence]): ReadonlyArray<Fault> => [
  {
    name: `a log is cut ${when}`,
    isExclusive: true,
    replacesLog: true,
    run: Effect.fnUntraced(function* (world) {
      const { cluster, each, topic } = world
      const [leader, follower] = [cluster.nodes[1]!, cluster.nodes[2]!]
      yield* Effect.addFinalizer(() => Effect.andThen(leader.resume, follower.resume))
      yield* started(world)
      yield* follower.freeze
      yield* cluster.awaitPartition(topic.name, 0, ({ isr }) => isr.length === 1)
      yield* topic.write(10)
      yield* each((group) => group.caughtUp())
      yield* during(
        absence(world),
        Effect.all([
          leader.freeze,
          follower.resume,
          cluster.electUncleanly(topic.name, 0),
          leader.resume,
          topic.replaced([0], false),
          topic.write(20)
        ])
      )
    })
  },
  {
    name: `the topic is made again ${when}`,
    replacesLog: true,
    run: Effect.fnUntraced(function* (world) {
      const { cluster, topic } = world
      yield* started(world)
      yield* during(
        absence(world),
        Effect.all([
          cluster.recreateTopic(topic.name, { partitions: replicas }),
          topic.replaced([0, 1], true),
          topic.write(20)
        ])
      )
    })
  }
])

export const faults: ReadonlyArray<Fault> = [
  // These turn on timeouts, so the poller waits as long as it does by default.
  ...networkFaults.map((fault) => ({ ...fault, wakeUpMaxWait: 10_000 })),
  ...closingFaults,
  ...brokerFaults,
  ...logFaults
]
