/** Looks up topics and offsets. */
import * as Effect from "effect/Effect"
import * as KafkaError from "../../../KafkaError.ts"
import type { Isolation } from "../../../Message.ts"
import { label, type PartitionOffset, type TopicPartition } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import type { TopicDetails } from "../../adminTypes.ts"
import { type Answer, type Done, type RawTopic, toTopicId } from "../native/binding.ts"
import { Code } from "../native/errors.ts"
import { persist } from "../native/time.ts"
import { type AdminClient, timeout } from "./adminClient.ts"

/** A topic, and whether the principal may read it. */
export interface Topic extends TopicDetails {
  readonly isReadable: boolean
  /** Only then can a deposed leader still answer for it. */
  readonly isReplicated: boolean
}

/** Each topic by name, or the reason why it cannot be described. */
export type Topics = ReadonlyMap<string, Topic | KafkaError.KafkaError>

/** An offset, with the epoch that the broker gave for it; for the end of a log, that is the leader's own. */
export interface Found extends PartitionOffset {
  readonly leaderEpoch?: number | undefined
}

/** The look-ups of one admin client. */
export interface LookUps extends Pick<Port.Admin, "describeTopic" | "requireTopics" | "listOffsets"> {
  /** Describes topics, and tells the client who their current leaders are. */
  readonly findLeaders: (topics: ReadonlyArray<string>) => Port.Io<Topics>
  /** Fails unless each partition exists and has a leader. */
  readonly requireLeaders: (partitions: ReadonlyArray<TopicPartition>) => Port.Io<void>
  /** Asks the leaders that the client knows. The partitions must be distinct; a time after the last message gives -1. */
  readonly askLeaders: (
    partitions: ReadonlyArray<TopicPartition>,
    at: "earliest" | "latest" | { readonly timestamp: number },
    isolation: Isolation
  ) => Port.Io<ReadonlyArray<Found>>
}

/** How long a new topic may take to be known to every broker. */
export const spreadMs = 3000

const firstTryMs = 1000
const readOperation = 3
const timestamps = { earliest: -2, latest: -1 }

/** Whether the error says that a topic or a partition does not exist. */
export const isUnknownTopic = (error: KafkaError.KafkaError): boolean => error.reason._tag === "UnknownTopic"

/** The retryable error for a leader or a topic that is in the middle of a change. */
export const moving = (message: string): KafkaError.KafkaError => KafkaError.make({ _tag: "Rebalancing", message })

const ids = (nodes: ReadonlyArray<{ readonly id: number }>): Array<number> => nodes.map(({ id }) => id)

const toTopic = ({ name, topicId, partitions, authorizedOperations }: RawTopic): Topic => ({
  name,
  id: toTopicId(topicId.base64),
  partitions: partitions
    .map(({ partition, leader, replicas, isr }) => ({
      partition,
      leader: leader?.id,
      replicas: ids(replicas),
      inSyncReplicas: ids(isr)
    }))
    .toSorted((a, b) => a.partition - b.partition),
  isReadable: authorizedOperations?.includes(readOperation) !== false,
  isReplicated: partitions.some(({ replicas }) => replicas.length > 1)
})

const isReplicated = (topic: Topic | KafkaError.KafkaError): boolean =>
  !KafkaError.isKafkaError(topic) && topic.isReplicated

/** Makes the look-ups. */
export const make = ({ handle, request, whole, each, explain }: AdminClient): LookUps => {
  const describe = (topics: ReadonlyArray<string>): Port.Io<Topics> => {
    const names = [...new Set(topics)]
    if (names.length === 0) return Effect.succeed(new Map())
    const attempt = { action: `look up ${names.length === 1 ? `topic ${names[0]}` : `${names.length} topics`}` }
    const ask = (ms: number) =>
      request(
        attempt,
        (done: Done<Answer<"describeTopics">>) =>
          handle.describeTopics(names, { timeout: ms, includeAuthorizedOperations: true }, done),
        ms
      )
    // The request goes to the broker that the last metadata named as controller, even if that has died since. This
    // one goes to any broker that is up. It must name a topic, or librdkafka has the broker create all that it knows.
    const chooseAnotherBroker = request(attempt, (done: Done<unknown>) =>
      handle.getMetadata({ topic: names[0]!, allTopics: false, timeout: timeout - firstTryMs }, done)
    )
    const entryOf = (raw: RawTopic) =>
      Effect.match(whole(raw, { action: `look up topic ${raw.name}`, topic: raw.name }), {
        onFailure: (error) => [raw.name, error] as const,
        onSuccess: () => [raw.name, toTopic(raw)] as const
      })
    return ask(firstTryMs).pipe(
      Effect.catchIf(
        (error) => error.isRetryable,
        () => Effect.andThen(chooseAnotherBroker, ask(timeout))
      ),
      Effect.flatMap(Effect.forEach(entryOf)),
      Effect.map((entries) => new Map<string, Topic | KafkaError.KafkaError>(entries))
    )
  }

  // A broker that was deposed while frozen still names itself as leader. Each answer sends the next request to a
  // broker picked at random, and librdkafka keeps the leader with the highest epoch.
  const findLeaders: LookUps["findLeaders"] = (names) =>
    Effect.tap(describe(names), (topics) =>
      Effect.replicateEffect(describe(names), topics.values().some(isReplicated) ? 3 : 0, { discard: true })
    )

  const pick = (topics: Topics, name: string): Port.Io<Topic> => {
    const topic = topics.get(name)!
    return KafkaError.isKafkaError(topic) ? Effect.fail(topic) : Effect.succeed(topic)
  }

  const requireLeader = (topics: Topics, of: TopicPartition): Port.Io<void> =>
    Effect.flatMap(pick(topics, of.topic), ({ partitions }) => {
      const found = partitions[of.partition]
      if (found?.leader !== undefined) return Effect.void
      if (found !== undefined) return Effect.fail(moving(`${label(of)} has no leader.`))
      return Effect.fail(explain(Code.unknownPartition, { action: `look up ${label(of)}`, topic: of.topic }))
    })

  const requireLeaders: LookUps["requireLeaders"] = (partitions) =>
    Effect.flatMap(findLeaders(partitions.map((of) => of.topic)), (topics) =>
      Effect.forEach(partitions, (of) => requireLeader(topics, of), { discard: true })
    )

  const askLeaders: LookUps["askLeaders"] = Effect.fnUntraced(
    function* (partitions, at, isolation) {
      if (partitions.length === 0) return []
      const timestamp = typeof at === "string" ? timestamps[at] : at.timestamp
      const results = yield* request({ action: "look up offsets" }, (done: Done<Answer<"listOffsets">>) =>
        handle.listOffsets(
          partitions.map(({ topic, partition }) => ({ topic, partition, offset: { timestamp } })),
          { timeout, isolationLevel: isolation === "read_committed" ? 1 : 0 },
          done
        )
      )
      // When the request to one leader fails, librdkafka gives its partitions the offset -1001, and no error.
      const lost = results.find(({ offset, error }) => !error && offset < (typeof at === "string" ? 0 : -1))
      if (lost === undefined) return yield* each(results, "look up an offset of")
      return yield* Effect.fail(explain(Code.transport, { action: `look up an offset of ${label(lost)}` }))
    },
    Effect.mapError((error) => (isUnknownTopic(error) ? moving("A leader has not heard of its partition yet.") : error))
  )

  return {
    findLeaders,
    requireLeaders,
    askLeaders,
    describeTopic: (name) => Effect.flatMap(describe([name]), (topics) => pick(topics, name)),
    requireTopics: (names) =>
      persist(
        Effect.flatMap(describe(names), (topics) =>
          Effect.forEach(names, (name) => pick(topics, name), { discard: true })
        ),
        spreadMs,
        isUnknownTopic
      ),
    listOffsets: Effect.fnUntraced(function* (partitions, at, isolation) {
      const distinct = [...new Map(partitions.map((of) => [label(of), of])).values()]
      yield* persist(requireLeaders(distinct), spreadMs, isUnknownTopic)
      // The end is read first, so that a message written between the two look-ups is not skipped.
      const edges = yield* askLeaders(distinct, typeof at === "string" ? at : "latest", isolation)
      const byTime = typeof at === "string" ? [] : yield* askLeaders(distinct, at, isolation)
      const found = [...edges, ...byTime.filter(({ offset }) => offset >= 0)]
      const offsets = new Map(found.map((one) => [label(one), one.offset]))
      return partitions.map((of) => ({ topic: of.topic, partition: of.partition, offset: offsets.get(label(of))! }))
    })
  }
}
