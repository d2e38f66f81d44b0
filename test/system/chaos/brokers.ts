/** Three brokers, and what can be done to them. A fault that needs a Scope lasts until the groups have recovered. */
import { type ClusterNode, startCluster } from "@effect-sarama/tools/broker"
import { Effect } from "effect"
import { rewrittenTopic, topic } from "./groups.ts"
import { type Timings, timings } from "./timings.ts"

// It has one partition here, whose leader coordinates every group.
const offsetsTopic = "__consumer_offsets"

export const startBrokers = Effect.fnUntraced(function* (folder: string, mode: Timings) {
  const cluster = yield* startCluster({
    brokers: 3,
    proxy: true,
    timings: mode,
    properties: timings[mode].brokerProperties,
    logFolder: folder
  })
  const { nodes } = cluster
  let coordinator = yield* cluster.coordinator("first")

  const partitionsOf = (...topics: ReadonlyArray<string>) =>
    Effect.forEach(topics, (name) =>
      Effect.map(cluster.partitions(name), (all) => all.map((state, partition) => ({ ...state, name, partition })))
    ).pipe(Effect.map((lists) => lists.flat()))

  type Placed = Effect.Success<ReturnType<typeof partitionsOf>>[number]
  const onEach = <E>(topics: ReadonlyArray<string>, action: (of: Placed) => Effect.Effect<unknown, E>) =>
    Effect.flatMap(partitionsOf(...topics), (all) => Effect.forEach(all, action, { concurrency: "unbounded" }))

  const onAll = <E>(action: (node: ClusterNode) => Effect.Effect<void, E>) =>
    Effect.forEach(nodes, action, { concurrency: "unbounded", discard: true })

  /** The coordinator is 0, and the others are 1 and 2. */
  const nodeAt = (place: number) => nodes[(coordinator - 1 + place) % nodes.length]!

  return {
    cluster,
    /** Waits until all replicas are in sync, and has each partition led by its first. */
    healthy: Effect.gen(function* () {
      yield* onEach([offsetsTopic, topic, rewrittenTopic], ({ name, partition, replicas }) =>
        Effect.flatMap(
          cluster.awaitPartition(name, partition, ({ isr }) => isr.length === replicas.length),
          ({ leader }) => (leader === replicas[0] ? Effect.void : cluster.moveLeader(name, partition, replicas[0]))
        )
      )
      coordinator = yield* cluster.coordinator("first")
    }),
    kill: (place: number) => Effect.andThen(nodeAt(place).kill, Effect.delay(nodeAt(place).start, 1000)),
    killForGood: (place: number) => Effect.acquireRelease(nodeAt(place).kill, () => Effect.orDie(nodeAt(place).start)),
    restart: (place: number) => Effect.andThen(nodeAt(place).stop, nodeAt(place).start),
    killAll: Effect.andThen(
      onAll((node) => node.kill),
      onAll((node) => node.start)
    ),
    /** Resumes the broker once others have taken its place, and have had time to write. */
    freeze: Effect.fnUntraced(function* (place: number) {
      const node = nodeAt(place)
      yield* node.freeze
      yield* cluster.awaitPartition(offsetsTopic, 0, ({ isr }) => !isr.includes(node.id))
      yield* Effect.delay(node.resume, 2000)
    }),
    moveLeaders: onEach([offsetsTopic, topic], ({ name, partition, replicas }) =>
      cluster.moveLeader(name, partition, replicas[1])
    ),
    /** Takes each partition off its leader, and later has that broker copy it anew. */
    reassign: onEach([topic], ({ name, partition, replicas: [first, ...rest] }) =>
      Effect.andThen(cluster.reassign(name, partition, rest), cluster.reassign(name, partition, [...rest, first!]))
    )
  }
})

export type Brokers = Effect.Success<ReturnType<typeof startBrokers>>
