import * as Effect from "effect/Effect"
import type { Isolation } from "../../../Message.ts"
import * as KafkaError from "../../../KafkaError.ts"
import { label, type PartitionOffset, type TopicPartition } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import * as AdminClient from "./adminClient.ts"
import type { Answer, Done } from "../native/binding.ts"
import { allOrNothing, type Driver } from "../native/client.ts"
import { Code } from "../native/errors.ts"
import * as Groups from "./groups.ts"
import { persist } from "../native/time.ts"

/** The port's admin, and the look-ups that the adapter's other clients need. */
export interface Admin extends Port.Admin {
  /** The names of the topics that the principal may see. */
  readonly topics: Port.Io<ReadonlyArray<string>>
  /** The number of partitions; fails with `NotAuthorized` unless the principal may read them. */
  readonly readablePartitions: (topic: string) => Port.Io<number>
}

const { timeout } = AdminClient
const changeTimeout = 15_000
const readOperation = 3

const isUnknownTopic = (error: KafkaError.KafkaError): boolean => error.reason._tag === "UnknownTopic"

const moving = (message: string): KafkaError.KafkaError => KafkaError.make({ _tag: "Rebalancing", message })

/** Connects an admin client. */
export const make = (driver: Driver): Port.Client<Admin> =>
  Effect.gen(function* () {
    const client = yield* AdminClient.open(driver)
    const { handle, request, whole, each } = client

    const describeTopic = (topic: string, includeAuthorizedOperations: boolean) => {
      const attempt = { action: `look up topic ${topic}`, topic }
      return request(attempt, (done: Done<Answer<"describeTopics">>) =>
        handle.describeTopics([topic], { timeout, includeAuthorizedOperations }, done)
      ).pipe(Effect.flatMap(([found]) => whole(found!, attempt)))
    }

    const partitionCount = (topic: string): Port.Io<number> =>
      Effect.map(describeTopic(topic, false), ({ partitions }) => partitions.length)

    /** Fails with `UnknownTopic` for a partition that does not exist, and brings the client's metadata up to date. */
    const requirePartitions = (partitions: ReadonlyArray<TopicPartition>): Port.Io<void> =>
      Effect.forEach(
        Map.groupBy(partitions, (of) => of.topic),
        ([topic, ofTopic]) =>
          Effect.flatMap(partitionCount(topic), (count) => {
            const missing = ofTopic.find((of) => of.partition >= count)
            if (missing === undefined) return Effect.void
            return Effect.fail(client.explain(Code.unknownPartition, { action: `look up ${label(missing)}`, topic }))
          }),
        { discard: true }
      )

    /** librdkafka finds leaders in its cache, so a failure may only mean that the cache is old. */
    const onLeaders = <A>(partitions: ReadonlyArray<TopicPartition>, io: Port.Io<A>): Port.Io<A> =>
      Effect.catchIf(
        io,
        (error) => isUnknownTopic(error) || error.reason._tag === "Rebalancing",
        () =>
          Effect.andThen(
            requirePartitions(partitions),
            Effect.mapError(io, (error) =>
              isUnknownTopic(error) ? moving("A new partition has no leader yet.") : error
            )
          )
      )

    const offsetsAt = (partitions: ReadonlyArray<TopicPartition>, timestamp: number, isolation: Isolation) =>
      onLeaders(
        partitions,
        request({ action: "look up offsets" }, (done: Done<Answer<"listOffsets">>) =>
          handle.listOffsets(
            partitions.map(({ topic, partition }) => ({ topic, partition, offset: { timestamp } })),
            { timeout, isolationLevel: isolation === "read_committed" ? 1 : 0 },
            done
          )
        ).pipe(Effect.flatMap((results) => each(results, "look up an offset of")))
      ).pipe(Effect.map((results) => new Map(results.map((result) => [label(result), result.offset]))))

    const listOffsets: Port.Admin["listOffsets"] = Effect.fnUntraced(function* (partitions, at, isolation) {
      if (partitions.length === 0) return []
      const distinct = [...new Map(partitions.map((of) => [label(of), of])).values()]
      // The end is read first, so that a message written between the two look-ups is not skipped.
      const edges = yield* offsetsAt(distinct, at === "earliest" ? -2 : -1, isolation)
      const found = typeof at === "string" ? edges : yield* offsetsAt(distinct, at.timestamp, isolation)
      const offsets = partitions.map((of): PartitionOffset => {
        const offset = found.get(label(of)) ?? -1
        return { topic: of.topic, partition: of.partition, offset: offset >= 0 ? offset : (edges.get(label(of)) ?? -1) }
      })
      const unknown = offsets.find(({ offset }) => offset < 0)
      return unknown === undefined ? offsets : yield* Effect.fail(moving(`${label(unknown)} has no leader yet.`))
    })

    /** The controller answers a change before the brokers have heard of it. */
    const untilServed = (topic: string, count: number): Port.Io<void> => {
      const partitions = Array.from({ length: count }, (_, partition) => ({ topic, partition }))
      const served = Effect.andThen(
        requirePartitions(partitions),
        listOffsets(partitions, "latest", "read_uncommitted")
      )
      return Effect.asVoid(persist(served, changeTimeout, (error) => error.isRetryable || isUnknownTopic(error)))
    }

    const untilGone = (topic: string): Port.Io<void> =>
      persist(
        partitionCount(topic).pipe(
          Effect.andThen(Effect.fail(moving(`Topic ${topic} is still being deleted.`))),
          Effect.catchIf(isUnknownTopic, () => Effect.void)
        ),
        changeTimeout,
        (error) => error.isRetryable
      )

    const listing = { action: "list groups" }

    return {
      partitionCount,
      requireTopics: (topics) => Effect.forEach(topics, partitionCount, { discard: true }),
      listOffsets,
      ...(yield* Groups.make(driver)),
      topics: request({ action: "list topics" }, (done: Done<Answer<"getMetadata">>) =>
        handle.getMetadata({ allTopics: true, timeout }, done)
      ).pipe(Effect.map(({ topics }) => topics.map(({ name }) => name))),
      readablePartitions: (topic) =>
        Effect.flatMap(describeTopic(topic, true), ({ partitions, authorizedOperations }) =>
          authorizedOperations?.includes(readOperation) === false
            ? Effect.fail(client.explain(Code.topicNotAuthorized, { action: `read topic ${topic}` }))
            : Effect.succeed(partitions.length)
        ),
      createTopic: ({ name, partitions, replicationFactor = -1, config = {} }) =>
        request(
          { action: `create topic ${name}` },
          (done) =>
            handle.createTopic(
              { topic: name, num_partitions: partitions, replication_factor: replicationFactor, config },
              changeTimeout,
              done
            ),
          changeTimeout
        ).pipe(
          Effect.as(true),
          Effect.catchIf(
            ({ reason }) => reason._tag === "Unknown" && reason.code === Code.topicExists,
            () => Effect.succeed(false)
          ),
          Effect.tap((created) => untilServed(name, created ? partitions : 1))
        ),
      deleteTopic: (topic) =>
        request(
          { action: `delete topic ${topic}`, topic },
          (done) => handle.deleteTopic(topic, changeTimeout, done),
          changeTimeout
        ).pipe(Effect.andThen(untilGone(topic))),
      growTopic: (topic, partitions) =>
        request(
          { action: `add partitions to topic ${topic}`, topic },
          (done) => handle.createPartitions(topic, partitions, changeTimeout, done),
          changeTimeout
        ).pipe(Effect.andThen(untilServed(topic, partitions))),
      deleteRecords: (before) =>
        onLeaders(
          before,
          request(
            { action: "delete records" },
            (done: Done<Answer<"deleteRecords">>) =>
              handle.deleteRecords(before, { timeout: changeTimeout, operationTimeout: changeTimeout }, done),
            changeTimeout
          ).pipe(Effect.flatMap((results) => each(results, "delete records of")))
        ).pipe(Effect.asVoid),
      listGroups: request(listing, (done: Done<Answer<"listGroups">>) => handle.listGroups({ timeout }, done)).pipe(
        Effect.flatMap(({ groups, errors: [error] }) =>
          error === undefined ? Effect.succeed(groups.map(Groups.summary)) : Effect.fail(client.explain(error, listing))
        )
      )
    } satisfies Admin
  }).pipe(allOrNothing)
