import * as Effect from "effect/Effect"
import * as KafkaError from "../../KafkaError.ts"
import { label, type PartitionOffset, type TopicPartition } from "../../Partition.ts"
import type * as Port from "../../Port.ts"
import type { AdminHandle, Done, Failure, PartitionResult, RawGroup } from "./binding.ts"
import * as Client from "./client.ts"
import * as Commits from "./commits.ts"
import * as Consumer from "./consumer.ts"
import { type Attempt, Code } from "./errors.ts"
import * as Properties from "./properties.ts"
import { persist, within } from "./time.ts"

/** The port's admin, and the look-ups that the adapter's other clients need. */
export interface Admin extends Port.Admin {
  /** The names of the topics that the principal may see. */
  readonly topics: Port.Io<ReadonlyArray<string>>
  /** The number of partitions; fails with `NotAuthorized` unless the principal may read them. */
  readonly readablePartitions: (topic: string) => Port.Io<number>
}

const timeout = 5000
const changeTimeout = 15_000
// The wait for a turn, behind other users of the shared client.
const queueMs = 5000
// The binding rounds this down to 6,993 ms for its own wait, which so ends before librdkafka's; see `describeGroup`.
const describeTimeout = 6999

const readOperation = 3
const consumerGroupType = 1
const groupStates = ["Rebalancing", "Rebalancing", "Rebalancing", "Stable", "Dead", "Empty"] as const

const summary = ({ groupId, state, type }: RawGroup): Port.GroupSummary => ({
  groupId,
  // KIP-848's Assigning and Reconciling arrive as 0, for unknown.
  state: groupStates[state] ?? "Rebalancing",
  protocol: type === consumerGroupType ? "consumer" : "classic"
})

const bare = ({ topic, partition }: TopicPartition): TopicPartition => ({ topic, partition })

const isUnknownTopic = (error: KafkaError.KafkaError): boolean => error.reason._tag === "UnknownTopic"

const moving = (message: string): KafkaError.KafkaError => KafkaError.make({ _tag: "Rebalancing", message })

/** The admin API cannot change offsets, but a consumer that has not joined may commit while the group is empty. */
const setOffsets = (driver: Client.Driver, groupId: string, offsets: ReadonlyArray<Port.Commit>): Port.Io<void> =>
  Effect.gen(function* () {
    const consumer = yield* Consumer.open(driver, Properties.consumer(groupId), {
      committed: (code) => commits.settle(code)
    })
    const commits: Commits.Commits = Commits.make(consumer, groupId, () => undefined)
    yield* commits.commit(offsets)
  }).pipe(
    Effect.scoped,
    Effect.catchReason("KafkaError", "NotOwner", () =>
      Effect.fail(
        KafkaError.make({
          _tag: "GroupNotEmpty",
          message: `Group ${groupId} has members, which would overwrite new offsets. Stop them first.`
        })
      )
    )
  )

/** Connects an admin client. */
export const make = (driver: Client.Driver): Port.Client<Admin> =>
  Effect.gen(function* () {
    const succeeds = (code: number): Effect.Effect<void, Failure> =>
      code === 0 ? Effect.void : Effect.fail({ code, message: driver.binding.err2str(code) })
    const client = yield* Client.open<AdminHandle>(driver, {
      properties: {},
      create: (all) => new driver.binding.AdminClient(all),
      connect: (made) => Effect.suspend(() => succeeds(made.connect())),
      disconnect: (made) => Effect.suspend(() => succeeds(made.disconnect()))
    })
    const { handle } = client

    const request = <A = void>(attempt: Attempt, start: (done: Done<A>) => void, ms = timeout): Port.Io<A> =>
      within(client.call("request", start), ms + queueMs, () => Effect.fail(Code.timedOut)).pipe(
        Effect.mapError((failure) => client.explain(failure, attempt))
      )

    const whole = <A extends { readonly error?: Failure }>(result: A, attempt: Attempt): Port.Io<A> =>
      result.error === undefined ? Effect.succeed(result) : Effect.fail(client.explain(result.error, attempt))

    const each = <A extends PartitionResult>(results: ReadonlyArray<A>, action: string): Port.Io<ReadonlyArray<A>> => {
      const failed = results.find((result) => result.error !== undefined)
      if (failed === undefined) return Effect.succeed(results)
      return Effect.as(whole(failed, { action: `${action} ${label(failed)}`, topic: failed.topic }), results)
    }

    const describeTopic = (topic: string, includeAuthorizedOperations: boolean) => {
      const attempt = { action: `look up topic ${topic}`, topic }
      return request(attempt, (done: Parameters<AdminHandle["describeTopics"]>[2]) =>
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

    const offsetsAt = (partitions: ReadonlyArray<TopicPartition>, timestamp: number, isolation: Port.Isolation) =>
      onLeaders(
        partitions,
        request({ action: "look up offsets" }, (done: Parameters<AdminHandle["listOffsets"]>[2]) =>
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
        return { ...bare(of), offset: offset >= 0 ? offset : (edges.get(label(of)) ?? -1) }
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

    const committed: Port.Admin["committed"] = (groupId, partitions) => {
      // The binding takes an empty list for all partitions.
      if (partitions?.length === 0) return Effect.succeed([])
      const attempt = { action: `look up the offsets of group ${groupId}` }
      return request(attempt, (done: Parameters<AdminHandle["listConsumerGroupOffsets"]>[2]) =>
        handle.listConsumerGroupOffsets(
          [{ groupId, partitions }],
          { timeout, requireStableOffsets: partitions !== undefined },
          done
        )
      ).pipe(
        Effect.flatMap(([group]) => whole(group!, attempt)),
        Effect.flatMap((group) => each(group.partitions, `look up the offset of group ${groupId} in`)),
        Effect.map((results) =>
          results
            .filter(({ offset }) => offset >= 0)
            .map(({ topic, partition, offset, metadata }) => ({ topic, partition, offset, metadata: metadata ?? "" }))
        )
      )
    }

    const describeGroup: Port.Admin["describeGroup"] = (groupId) => {
      const attempt = { action: `describe group ${groupId}` }
      // The binding crashes the process on a description that holds an error. Looking up offsets needs the same
      // permission and the same coordinator, and fails safely, so it goes first.
      return committed(groupId).pipe(
        Effect.andThen(
          request(
            attempt,
            (done: Parameters<AdminHandle["describeGroups"]>[2]) =>
              handle.describeGroups([groupId], { timeout: describeTimeout }, done),
            describeTimeout
          )
        ),
        Effect.flatMap(({ groups }) => whole(groups[0]!, attempt)),
        Effect.map((group) => ({
          ...summary(group),
          assignor: group.partitionAssignor,
          members: group.members.map((member) => ({
            memberId: member.memberId,
            instanceId: member.groupInstanceId || undefined,
            clientId: member.clientId,
            host: member.clientHost,
            assignment: member.assignment.topicPartitions.map(bare)
          }))
        }))
      )
    }

    const listing = { action: "list groups" }

    return {
      partitionCount,
      listOffsets,
      committed,
      describeGroup,
      topics: request({ action: "list topics" }, (done: Parameters<AdminHandle["getMetadata"]>[1]) =>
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
            (done: Parameters<AdminHandle["deleteRecords"]>[2]) =>
              handle.deleteRecords(before, { timeout: changeTimeout, operationTimeout: changeTimeout }, done),
            changeTimeout
          ).pipe(Effect.flatMap((results) => each(results, "delete records of")))
        ).pipe(Effect.asVoid),
      listGroups: request(listing, (done: Parameters<AdminHandle["listGroups"]>[1]) =>
        handle.listGroups({ timeout }, done)
      ).pipe(
        Effect.flatMap(({ groups, errors: [error] }) =>
          error === undefined ? Effect.succeed(groups.map(summary)) : Effect.fail(client.explain(error, listing))
        )
      ),
      // The look-up proves that the coordinator answers: a commit would wait for it, and could not be taken back.
      setOffsets: (groupId, offsets) => Effect.andThen(committed(groupId), setOffsets(driver, groupId, offsets))
    } satisfies Admin
  })
