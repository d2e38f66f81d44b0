/** Three brokers, and what can be done to them. */
import { runTool, startCluster } from "@effect-sarama/tools/broker"
import { host } from "@effect-sarama/tools/ports"
import { Connection, metadataV12 } from "@platformatic/kafka"
import { Effect } from "effect"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { sessionTimeoutMs, topic } from "./groups.ts"
import { until } from "./waiting.ts"

// It has one partition here, whose leader coordinates every group.
const offsetsTopic = "__consumer_offsets"

const brokerSessionMs = 3000

// Another client, because the Admin of this project does not show leaders.
const layoutAt = (port: number) =>
  Effect.tryPromise(async () => {
    const connection = new Connection("chaos").on("error", () => {})
    try {
      await connection.connect(host, port)
      const { topics } = await metadataV12.api.async(connection, [offsetsTopic, topic], false)
      return topics.flatMap(({ name, partitions }) => partitions.map((state) => ({ ...state, topic: name })))
    } finally {
      await connection.close()
    }
  })

export const startBrokers = Effect.fnUntraced(function* (folder: string) {
  const { brokers, nodes } = yield* startCluster({
    brokers: 3,
    properties: {
      "broker.session.timeout.ms": `${brokerSessionMs}`,
      "group.consumer.session.timeout.ms": `${sessionTimeoutMs}`,
      "leader.imbalance.check.interval.seconds": "1"
    }
  })

  let layout: Effect.Success<ReturnType<typeof layoutAt>> = []
  /** Waits until every broker sees all replicas in sync, and each partition led by its first. */
  const healthy = (holds: () => boolean = () => true) =>
    until(
      Effect.map(
        Effect.forEach(nodes, ({ port }) => layoutAt(port)),
        (views) => {
          layout = views[0]!
          return holds() && views.flat().every((of) => of.isrNodes.length === 3 && of.leaderId === of.replicaNodes[0])
        }
      ),
      () => `the cluster has not healed: ${JSON.stringify(layout)}`
    )
  const coordinator = () => layout.find((of) => of.topic === offsetsTopic)?.leaderId

  const onAll = <E>(action: (node: (typeof nodes)[number]) => Effect.Effect<void, E>) =>
    Effect.forEach(nodes, action, { concurrency: "unbounded", discard: true })

  /** The coordinator is 0, and the others are 1 and 2. */
  const nodeAt = (place: number) => nodes[(coordinator()! - 1 + place) % nodes.length]!

  return {
    addresses: brokers,
    healthy: healthy(),
    kill: (place: number) => Effect.andThen(nodeAt(place).kill, Effect.delay(nodeAt(place).start, 1000)),
    restart: (place: number) => Effect.andThen(nodeAt(place).stop, nodeAt(place).start),
    killAll: Effect.andThen(
      onAll((node) => node.kill),
      onAll((node) => node.start)
    ),
    freeze: Effect.fnUntraced(function* (place: number) {
      const { pid } = nodeAt(place)
      process.kill(pid, "SIGSTOP")
      yield* Effect.sleep(2 * brokerSessionMs)
      process.kill(pid, "SIGCONT")
    }),
    moveLeaders: Effect.gen(function* () {
      const before = coordinator()
      const moves = layout.map(({ partitionIndex: partition, replicaNodes: [first, ...rest], topic: name }) => ({
        topic: name,
        partition,
        replicas: [...rest, first]
      }))
      const file = join(folder, "reassignment.json")
      writeFileSync(file, JSON.stringify({ version: 1, partitions: moves }))
      const args = ["--bootstrap-server", brokers.join(), "--execute", "--reassignment-json-file", file]
      yield* runTool("org.apache.kafka.tools.reassign.ReassignPartitionsCommand", args)
      yield* healthy(() => coordinator() !== before)
    })
  }
})

export type Brokers = Effect.Success<ReturnType<typeof startBrokers>>
