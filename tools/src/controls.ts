import {
  alterPartitionReassignmentsV0,
  Connection,
  createAPI,
  createTopicsV5,
  deleteTopicsV4,
  findCoordinatorV3,
  metadataV11,
  ResponseError,
  Writer
} from "@platformatic/kafka"
import * as Effect from "effect/Effect"
import { setTimeout as sleep } from "node:timers/promises"
import { host } from "./ports.ts"
import { ServerError } from "./ServerError.ts"

/** Where a partition is. */
export interface PartitionState {
  /** -1 while it has none. */
  readonly leader: number
  readonly leaderEpoch: number
  readonly replicas: ReadonlyArray<number>
  readonly isr: ReadonlyArray<number>
}

/** The shape of a new topic. */
export interface TopicOptions {
  /** A number, 1 by default; or each partition's brokers, with its leader first. */
  readonly partitions?: number | ReadonlyArray<ReadonlyArray<number>>
  readonly config?: Readonly<Record<string, string>>
}

type Control<A = void> = Effect.Effect<A, ServerError>

/** What an operator does to a cluster. Each waits until every broker that runs, and is not frozen, shows the result. */
export interface Controls {
  readonly createTopic: (topic: string, options?: TopicOptions) => Control
  readonly deleteTopic: (topic: string) => Control
  /** Deletes a topic and makes it again, empty and with a new id. */
  readonly recreateTopic: (topic: string, options?: TopicOptions) => Control
  readonly partitions: (topic: string) => Control<ReadonlyArray<PartitionState>>
  readonly awaitPartition: (
    topic: string,
    partition: number,
    isReached: (state: PartitionState) => boolean
  ) => Control<PartitionState>
  readonly reassign: (topic: string, partition: number, replicas: ReadonlyArray<number>) => Control
  /** Hands a partition cleanly to a broker, by default to another replica that is in sync. */
  readonly moveLeader: (topic: string, partition: number, to?: number) => Control
  /** Waits until a partition has no leader, and elects a replica that is not in sync. */
  readonly electUncleanly: (topic: string, partition: number) => Control
  /** The id of the broker that coordinates a group. */
  readonly coordinator: (groupId: string) => Control<number>
}

const requestMillis = 5000
const patienceSeconds = 60
const elections = { preferred: 0, unclean: 1 }

// @platformatic/kafka has no codec for ElectLeaders. Metadata shows the outcome, so the answer is not read.
const electLeaders = createAPI<[type: number, topic: string, partition: number], void>(
  43,
  2,
  (type: number, topic: string, partition: number) =>
    Writer.create()
      .appendInt8(type)
      .appendArray([topic], (writer) =>
        writer.appendString(topic).appendArray([partition], (inner) => inner.appendInt32(partition), true, false)
      )
      .appendInt32(requestMillis)
      .appendTaggedFields(),
  () => {}
)

const ask = async <A>(port: number, request: (connection: Connection) => Promise<A>): Promise<A> => {
  const connection = new Connection("controls", { requestTimeout: requestMillis })
  connection.on("error", () => {})
  try {
    await connection.connect(host, port)
    return await request(connection)
  } finally {
    connection.socket.destroy()
  }
}

const describe = async (port: number, topic: string): Promise<ReadonlyArray<PartitionState>> => {
  const { topics } = await ask(port, (connection) => metadataV11.api.async(connection, [topic], false)).catch(
    (error) => {
      // A missing topic or leader is a state like any other.
      if (error instanceof ResponseError) return error.response as metadataV11.MetadataResponse
      throw error
    }
  )
  return topics[0]!.partitions
    .toSorted((a, b) => a.partitionIndex - b.partitionIndex)
    .map((it) => ({ leader: it.leaderId, leaderEpoch: it.leaderEpoch, replicas: it.replicaNodes, isr: it.isrNodes }))
}

// A request that is sent again may find its own work done.
const unless = (code: string) => (error: unknown) => {
  if (!(error instanceof ResponseError && error.errors.some((cause) => cause.apiId === code))) throw error
}

// In real time, so that it also works under a test's TestClock.
const persist = <A>(goal: string, attempt: () => Promise<A>): Control<A> =>
  Effect.tryPromise({
    try: async (signal) => {
      const deadline = performance.now() + patienceSeconds * 1000
      while (true) {
        try {
          return await attempt()
        } catch (error) {
          if (performance.now() > deadline) throw error
          await sleep(100, undefined, { signal })
        }
      }
    },
    catch: (error) =>
      new ServerError({
        message: `Could not ${goal} in ${patienceSeconds} s: ${String(error instanceof AggregateError ? error.errors : error)}`
      })
  })

/** Controls for the brokers whose plaintext ports `serving` gives at the time of each request. */
export const makeControls = (serving: () => ReadonlyArray<number>): Controls => {
  const askAny = <A>(request: (connection: Connection) => Promise<A>) => ask(serving()[0]!, request)

  const agreed = async (topic: string, isReached: (partitions: ReadonlyArray<PartitionState>) => boolean) => {
    const views = await Promise.all(serving().map((port) => describe(port, topic)))
    if (views.length === 0 || !views.every(isReached)) throw new Error(`the brokers show ${JSON.stringify(views)}`)
    return views[0]!
  }
  const agreedOn = async (topic: string, partition: number, isReached: (state: PartitionState) => boolean) =>
    (await agreed(topic, (all) => all[partition] !== undefined && isReached(all[partition])))[partition]!

  const awaitPartition: Controls["awaitPartition"] = (topic, partition, isReached) =>
    persist(`see ${topic}/${partition} reach ${String(isReached)}`, () => agreedOn(topic, partition, isReached))

  const elect = (type: number, topic: string, partition: number, isReached: (state: PartitionState) => boolean) =>
    persist(`elect a leader of ${topic}/${partition}`, async () => {
      await askAny((connection) => electLeaders.async(connection, type, topic, partition))
      await agreedOn(topic, partition, isReached)
    })

  const createTopic: Controls["createTopic"] = (name, { config = {}, partitions = 1 } = {}) =>
    persist(`create ${name}`, async () => {
      const placed = typeof partitions === "number" ? [] : partitions
      const topic = {
        name,
        numPartitions: typeof partitions === "number" ? partitions : -1,
        replicationFactor: -1,
        assignments: placed.map((brokers, partitionIndex) => ({ partitionIndex, brokerIds: [...brokers] })),
        configs: Object.entries(config).map(([key, value]) => ({ name: key, value }))
      }
      await askAny((connection) => createTopicsV5.api.async(connection, [topic], requestMillis, false)).catch(
        unless("TOPIC_ALREADY_EXISTS")
      )
      await agreed(name, (all) => all.length > 0 && all.every(({ leader }) => leader >= 0))
    })

  const deleteTopic: Controls["deleteTopic"] = (name) =>
    persist(`delete ${name}`, async () => {
      await askAny((connection) => deleteTopicsV4.api.async(connection, [{ name }], requestMillis)).catch(
        unless("UNKNOWN_TOPIC_OR_PARTITION")
      )
      await agreed(name, (all) => all.length === 0)
    })

  const reassign: Controls["reassign"] = (name, partitionIndex, replicas) =>
    persist(`reassign ${name}/${partitionIndex}`, () =>
      askAny((connection) =>
        alterPartitionReassignmentsV0.api.async(connection, requestMillis, true, [
          { name, partitions: [{ partitionIndex, replicas: [...replicas] }] }
        ])
      )
    ).pipe(
      Effect.andThen(awaitPartition(name, partitionIndex, (state) => state.replicas.join() === replicas.join())),
      Effect.asVoid
    )

  return {
    createTopic,
    deleteTopic,
    recreateTopic: (topic, options) => Effect.andThen(deleteTopic(topic), createTopic(topic, options)),
    partitions: (topic) => persist(`describe ${topic}`, () => agreed(topic, (all) => all.length > 0)),
    awaitPartition,
    reassign,
    moveLeader: Effect.fnUntraced(function* (topic, partition, to) {
      const { isr, leader, replicas } = yield* awaitPartition(topic, partition, (state) =>
        to === undefined ? state.isr.length > 1 : true
      )
      const next = to ?? isr.find((id) => id !== leader)!
      const others = replicas.filter((id) => id !== (replicas.includes(next) ? next : leader))
      yield* reassign(topic, partition, [next, ...others])
      yield* elect(elections.preferred, topic, partition, (state) => state.leader === next)
    }),
    electUncleanly: (topic, partition) =>
      Effect.andThen(
        awaitPartition(topic, partition, ({ leader }) => leader < 0),
        elect(elections.unclean, topic, partition, ({ leader }) => leader >= 0)
      ),
    coordinator: (groupId) =>
      persist(`find the coordinator of ${groupId}`, async () => {
        const { coordinators } = await askAny((connection) => findCoordinatorV3.api.async(connection, 0, [groupId]))
        return coordinators[0]!.nodeId
      })
  }
}
