import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Schedule from "effect/Schedule"
import type * as Scope from "effect/Scope"
import type { GroupDetails, GroupSummary, PartitionDetails, TopicDetails, TopicSpec } from "./internal/adminTypes.ts"
import * as Check from "./internal/shared/check.ts"
import { Kafka } from "./Kafka.ts"
import * as KafkaError from "./KafkaError.ts"
import { compare, label, type PartitionOffset, type Position, type TopicPartition } from "./Partition.ts"
import type * as Port from "./Port.ts"

/** Topics and groups, as `Admin` takes and describes them. */
export type {
  GroupDetails,
  GroupMember,
  GroupSummary,
  PartitionDetails,
  TopicDetails,
  TopicSpec
} from "./internal/adminTypes.ts"

/** How far a group is behind in one partition. */
export interface PartitionLag extends TopicPartition {
  /** Undefined if nothing is committed. */
  readonly committed: number | undefined
  /** The high-water mark. */
  readonly end: number
  readonly lag: number | undefined
}

/** A group with its members, and each partition that it holds or has an offset for. */
export interface GroupDescription extends GroupDetails {
  readonly offsets: ReadonlyArray<PartitionLag>
}

/** A partition's brokers, and the offsets in its log, which are undefined while it has no leader. */
export interface PartitionDescription extends PartitionDetails {
  /** The earliest offset that is still kept. */
  readonly start: number | undefined
  /** The high-water mark. */
  readonly end: number | undefined
}

/** A topic with its id and its partitions. */
export interface TopicDescription extends TopicDetails {
  readonly partitions: ReadonlyArray<PartitionDescription>
}

/** Manages topics and groups. */
export interface Service {
  /** The names, sorted, without Kafka's internal topics. */
  readonly listTopics: Port.Io<ReadonlyArray<string>>
  readonly describeTopic: (name: string) => Port.Io<TopicDescription>
  /** Creates the topic unless it exists, and gives true if this call did; an existing topic is left as it is. */
  readonly ensureTopic: (spec: TopicSpec) => Port.Io<boolean>
  readonly deleteTopic: (name: string) => Port.Io<void>
  /** Adds partitions up to a total, which changes the partition of most keys. */
  readonly growTopic: (name: string, partitions: number) => Port.Io<void>
  /** Deletes the messages before each offset. */
  readonly deleteRecords: (before: ReadonlyArray<PartitionOffset>) => Port.Io<void>
  /** Sorted by topic and partition. */
  readonly committedOffsets: (groupId: string) => Port.Io<ReadonlyArray<PartitionOffset>>
  /** Sorted by id. */
  readonly listGroups: Port.Io<ReadonlyArray<GroupSummary>>
  readonly describeGroup: (groupId: string) => Port.Io<GroupDescription>
  /** Deletes a group with its offsets, if it exists; refused while it has members. */
  readonly deleteGroup: (groupId: string) => Port.Io<void>
  /** The offset that a position stands for in each partition of a topic, or in some; it must be in the log. */
  readonly offsetsAt: (
    target: string | ReadonlyArray<TopicPartition>,
    position: Position
  ) => Port.Io<ReadonlyArray<PartitionOffset>>
  /** Moves a group in a topic or in some partitions, and gives the new offsets; refused while it has members. */
  readonly resetOffsets: (
    groupId: string,
    target: string | ReadonlyArray<TopicPartition>,
    position: Position
  ) => Port.Io<ReadonlyArray<PartitionOffset>>
}

/** The admin client that `layer` provides. */
export class Admin extends Context.Service<Admin, Service>()(
  "@effect-sarama/core/Admin (provide it with Admin.layer)"
) {}

// A leader or coordinator that is moving settles within moments; an outage is for the caller to judge.
const whileMoving = {
  while: (error: KafkaError.KafkaError) => error.reason._tag === "Rebalancing",
  schedule: Schedule.upTo(Schedule.spaced(100), { duration: "10 seconds" })
}

const operation = <Args, A>(check: () => Args, run: (args: Args) => Port.Io<A>): Port.Io<A> =>
  Effect.flatMap(Check.run(check), (args) => Effect.retry(run(args), whileMoving))

const partitionCount = (value: unknown): number => Check.integer("partitions", value, 1, 100_000)

const topicSpec = (spec: TopicSpec): TopicSpec => {
  Check.options("topic options", spec, ["name", "partitions", "replicationFactor", "config"])
  const { config = {}, replicationFactor } = spec
  if (typeof config !== "object" || config === null) throw Check.expected("config", "an object", config)
  return {
    name: Check.topic("name", spec.name),
    partitions: partitionCount(spec.partitions),
    replicationFactor:
      replicationFactor === undefined ? undefined : Check.integer("replicationFactor", replicationFactor, 1, 10_000),
    config: Object.fromEntries(
      Object.entries(config).map(([name, value]) => [Check.id("config", name), Check.text(`config.${name}`, value)])
    )
  }
}

const ensureTopic = (port: Port.Admin, spec: TopicSpec): Port.Io<boolean> =>
  // Looking first lets a principal that may not create topics start against one that exists.
  port.partitionCount(spec.name).pipe(
    Effect.as(false),
    Effect.catchReason("KafkaError", "UnknownTopic", () => port.createTopic(spec))
  )

const growTopic = (port: Port.Admin, name: string, partitions: number): Port.Io<void> =>
  Effect.flatMap(port.partitionCount(name), (count) => {
    if (partitions === count) return Effect.void
    if (partitions > count) return port.growTopic(name, partitions)
    return Effect.fail(Check.expected("partitions", `at least ${count}, since ${name} cannot shrink`, partitions))
  })

/** Fails for the first offset that is not in its log; `low` is whether one before the start counts. */
const requireInLog = Effect.fnUntraced(function* (
  port: Port.Admin,
  offsets: ReadonlyArray<PartitionOffset>,
  low: "refuse" | "allow"
) {
  const starts = yield* port.listOffsets(offsets, "earliest", "read_uncommitted")
  const ends = yield* port.listOffsets(offsets, "latest", "read_uncommitted")
  for (const [index, at] of offsets.entries()) {
    const start = starts[index]!.offset
    const end = ends[index]!.offset
    if (at.offset <= end && (at.offset >= start || low === "allow")) continue
    const message = `Offset ${at.offset} is not in ${label(at)}, whose log runs from ${start} to ${end}.`
    yield* Effect.fail(KafkaError.make({ _tag: "OutOfRange", ...at, message }))
  }
})

const describeTopic = Effect.fnUntraced(function* (port: Port.Admin, topic: string) {
  const { id, partitions } = yield* port.describeTopic(topic)
  const led = partitions.filter(({ leader }) => leader !== undefined).map(({ partition }) => ({ topic, partition }))
  const offsets = (at: "earliest" | "latest") =>
    Effect.map(
      port.listOffsets(led, at, "read_uncommitted"),
      (found) => new Map(found.map(({ partition, offset }) => [partition, offset]))
    )
  const starts = yield* offsets("earliest")
  const ends = yield* offsets("latest")
  return {
    name: topic,
    id,
    partitions: partitions.map((one) => ({ ...one, start: starts.get(one.partition), end: ends.get(one.partition) }))
  }
})

const describeGroup = Effect.fnUntraced(function* (port: Port.Admin, groupId: string) {
  const group = yield* port.describeGroup(groupId)
  const commits = new Map((yield* port.committed(groupId)).map((commit) => [label(commit), commit]))
  const uncommitted = group.members.flatMap((member) => member.assignment).filter((of) => !commits.has(label(of)))
  const partitions = [...new Map([...commits, ...uncommitted.map((of) => [label(of), of] as const)]).values()]
  const ends =
    partitions.length === 0 ? [] : yield* port.listOffsets(partitions.toSorted(compare), "latest", "read_uncommitted")
  const offsets = ends.map(({ topic, partition, offset: end }): PartitionLag => {
    const committed = commits.get(label({ topic, partition }))?.offset
    return { topic, partition, committed, end, lag: committed === undefined ? undefined : end - committed }
  })
  return { ...group, offsets }
})

const targetAndPosition = (target: string | ReadonlyArray<TopicPartition>, position: Position) =>
  [
    typeof target === "string" ? Check.topic("topic", target) : Check.topicPartitions("partitions", target),
    Check.position("position", position)
  ] as const

const offsetsAt = Effect.fnUntraced(function* (
  port: Port.Admin,
  target: string | ReadonlyArray<TopicPartition>,
  position: Position
) {
  const partitions =
    typeof target === "string"
      ? Array.from({ length: yield* port.partitionCount(target) }, (_, partition) => ({ topic: target, partition }))
      : target
  if (partitions.length === 0) return []
  // The end for a committed reader lies before any open transaction, so "latest" cuts none in two.
  const offsets =
    typeof position === "number"
      ? partitions.map((of) => ({ ...of, offset: position }))
      : yield* port.listOffsets(partitions, position, "read_committed")
  if (typeof position === "number") yield* requireInLog(port, offsets, "refuse")
  return offsets
})

const resetOffsets = Effect.fnUntraced(function* (
  port: Port.Admin,
  groupId: string,
  ...where: ReturnType<typeof targetAndPosition>
) {
  const offsets = yield* offsetsAt(port, ...where)
  if (offsets.length === 0) return offsets
  yield* port.setOffsets(
    groupId,
    offsets.map((at) => ({ ...at, metadata: "" }))
  )
  return offsets
})

/** Connects an admin client. */
export const make: Effect.Effect<Service, KafkaError.KafkaError, Kafka | Scope.Scope> = Effect.map(
  Kafka.use((kafka) => kafka.admin),
  (port): Service => ({
    listTopics: Effect.map(port.listTopics, (names) => names.toSorted()),
    describeTopic: (name) =>
      operation(
        () => Check.topic("name", name),
        (valid) => describeTopic(port, valid)
      ),
    ensureTopic: (spec) =>
      operation(
        () => topicSpec(spec),
        (valid) => ensureTopic(port, valid)
      ),
    deleteTopic: (name) => operation(() => Check.topic("name", name), port.deleteTopic),
    growTopic: (name, partitions) =>
      operation(
        () => [Check.topic("name", name), partitionCount(partitions)] as const,
        (valid) => growTopic(port, ...valid)
      ),
    deleteRecords: (before) =>
      operation(
        () => Check.partitionOffsets("before", before),
        (valid) =>
          valid.length === 0
            ? Effect.void
            : Effect.flatMap(requireInLog(port, valid, "allow"), () => port.deleteRecords(valid))
      ),
    committedOffsets: (groupId) =>
      operation(
        () => Check.id("groupId", groupId),
        (valid) =>
          Effect.map(port.committed(valid), (commits) =>
            commits.map(({ topic, partition, offset }) => ({ topic, partition, offset })).toSorted(compare)
          )
      ),
    listGroups: Effect.map(Effect.retry(port.listGroups, whileMoving), (groups) =>
      groups.toSorted((a, b) => (a.groupId < b.groupId ? -1 : 1))
    ),
    describeGroup: (groupId) =>
      operation(
        () => Check.id("groupId", groupId),
        (valid) => describeGroup(port, valid)
      ),
    deleteGroup: (groupId) => operation(() => Check.id("groupId", groupId), port.deleteGroup),
    offsetsAt: (target, position) =>
      operation(
        () => targetAndPosition(target, position),
        (valid) => offsetsAt(port, ...valid)
      ),
    resetOffsets: (groupId, target, position) =>
      operation(
        () => [Check.id("groupId", groupId), ...targetAndPosition(target, position)] as const,
        (valid) => resetOffsets(port, ...valid)
      )
  })
)

/** Provides `Admin`. */
export const layer: Layer.Layer<Admin, KafkaError.KafkaError, Kafka> = Layer.effect(Admin, make)
