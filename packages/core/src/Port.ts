/**
 * What an implementation of `Kafka` provides. Arguments are validated before they get here. Each call is one attempt
 * that ends in bounded time and can be interrupted; callers retry errors that are `isRetryable`.
 */
import type * as Cause from "effect/Cause"
import type * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { GroupDetails, GroupSummary, TopicDetails, TopicSpec } from "./internal/adminTypes.ts"
import type { Demand } from "./internal/shared/demand.ts"
import type { KafkaError } from "./KafkaError.ts"
import type { Header, Isolation, Message } from "./Message.ts"
import type { PartitionOffset, Position, TopicPartition } from "./Partition.ts"

/** An operation on the cluster. */
export type Io<A> = Effect.Effect<A, KafkaError>

/** A client that closes with its Scope, and fails with `Unreachable` if no broker answers within `connectTimeout`. */
export type Client<A> = Effect.Effect<A, KafkaError, Scope.Scope>

/** The one service that touches the outside; a Member never fetches, and a Reader never joins. */
export interface Port {
  readonly member: (options: MemberOptions) => Client<Member>
  readonly reader: (options: ReaderOptions) => Client<Reader>
  readonly producer: (options: ProducerOptions) => Client<Producer>
  readonly admin: Client<Admin>
}

/** An offset with the log that it belongs to, as far as that is known: a log can be cut, and a topic made again. */
export interface Place {
  readonly offset: number
  /** In Kafka's own spelling: 22 characters of URL-safe base64. */
  readonly topicId?: string | undefined
  /** The latest record before `offset` whose leader epoch is known; markers or a gap may lie between the two. */
  readonly previous?: { readonly offset: number; readonly leaderEpoch: number } | undefined
}

/** The next offset that a group reads, with the text stored beside it (empty if none). */
export interface Commit extends PartitionOffset {
  readonly metadata: string
}

/** How a group shares partitions out; under `"consumer"` (KIP-848) the broker sets the timeouts. */
export type Protocol =
  | {
      readonly name: "classic"
      readonly assignor: "cooperative-sticky" | "range" | "roundrobin"
      readonly sessionTimeoutMs: number
      readonly heartbeatIntervalMs: number
    }
  | { readonly name: "consumer"; readonly assignor: "uniform" | "range" }

/** Whether each rebalance revokes everything from everyone. */
export const isEager = (protocol: Protocol | undefined): boolean =>
  protocol?.name === "classic" && protocol.assignor !== "cooperative-sticky"

/** Who joins which group, for which topics. */
export interface MemberOptions {
  readonly groupId: string
  readonly instanceId: string | undefined
  /** A pattern has no flags but `i`, and takes the topics for which `test` is true, Kafka's internal ones aside. */
  readonly topics: ReadonlyArray<string> | RegExp
  readonly protocol: Protocol
  /** How long the group waits for this member to release partitions. */
  readonly rebalanceTimeoutMs: number
}

/**
 * A change of membership. The first join, and each `Revoked` (once released) or `Lost`, is followed by an `Assigned`,
 * even an empty one. Under an eager assignor each rebalance revokes everything, even if that is nothing.
 */
export type MemberEvent =
  /** Partitions added to those held. */
  | { readonly _tag: "Assigned"; readonly partitions: ReadonlyArray<TopicPartition> }
  /** The partitions stay owned, and commits are accepted, until `release` runs; it does not wait for the group. */
  | {
      readonly _tag: "Revoked"
      readonly partitions: ReadonlyArray<TopicPartition>
      readonly release: Effect.Effect<void>
    }
  /** The member was evicted: it holds nothing, and rejoins by itself. */
  | { readonly _tag: "Lost" }
  /** The coordinator cannot be reached. `Down` and `Up` alternate. */
  | { readonly _tag: "Down"; readonly error: KafkaError }
  | { readonly _tag: "Up" }

/** Proof of membership for a transaction, which only the implementation that made it can read. */
export type Membership = object

/** Hears how far a member has got, so that a test cluster can wait for a state. */
export interface Progress {
  /** True when the sessions match every event taken so far, each `setup` has returned and each claim has started. */
  readonly settled: (settled: boolean) => void
  /** Called when a claim starts, and each time its mark moves. */
  readonly marked: (of: TopicPartition, next: number) => void
  /** Called when a handler fails, before the other claims drain. */
  readonly failed: (cause: Cause.Cause<unknown>) => void
}

/** A place in a group. It joins when made; closing releases all it holds and, unless it is static, leaves. */
export interface Member {
  /** Fails when the membership cannot go on; with `Fenced`, its partitions are already another's. */
  readonly next: Io<MemberEvent>
  /**
   * One request, which succeeds once the broker has acknowledged every offset; a refusal of one topic fails it.
   * Commits reach the broker in the order of the calls, even after one is interrupted. Ownership is not checked, but it
   * fails with `NotOwner` if the group no longer knows the member, and from a loss until the `Assigned` after it has
   * been taken.
   */
  readonly commit: (offsets: ReadonlyArray<Commit>) => Io<void>
  /**
   * The committed offsets as the member's own coordinator has them, or undefined if it does not say so promptly. A
   * broker that was replaced as coordinator while frozen goes on answering `Admin.committed` for a while.
   */
  readonly confirmOffsets?:
    | ((partitions: ReadonlyArray<TopicPartition>) => Effect.Effect<ReadonlyArray<PartitionOffset> | undefined>)
    | undefined
  readonly membership: Membership
  readonly progress?: Progress | undefined
}

/** Fetch settings. */
export interface ReaderOptions {
  readonly isolation: Isolation
  readonly maxWaitMs: number
  readonly minBytes: number
  readonly partitionFetchBytes: number
  /** What the Reader itself may hold, fetched and not yet delivered. */
  readonly maxBufferBytes: number
  /** A group that the principal may describe. It is never joined, but librdkafka looks up some group's coordinator. */
  readonly groupId?: string | undefined
  /** Hears that a connection to a broker broke or was refused. The reads go on, and it may stop or start any. */
  readonly onDisconnect?: (() => void) | undefined
}

/** A run of one partition's log. Its fields and those of its messages are own properties, so that a spread copies them. */
export interface Batch {
  /** The range covered, gaps and transaction markers included. `from` is at or below the previous batch's `next`. */
  readonly from: number
  readonly next: number
  /** `next` as a place, from which another read can go on. */
  readonly place: Place
  /** That of all its messages: a batch ends where the epoch changes. */
  readonly leaderEpoch: number | undefined
  /** At the last stable offset, which an open transaction keeps below the high-water mark. */
  readonly caughtUp: boolean
  readonly highWaterMark: number
  /** At most this many messages, and 0 only if there are none. */
  readonly count: number
  /** The memory that holding the batch takes. */
  readonly bytes: number
  /** Decoded on demand, in offset order. The array is shared: nobody changes it. */
  readonly messages: Io<ReadonlyArray<Message>>
}

/** The owner of a read. Its callbacks may interrupt this read or start another. */
export interface Receiver {
  readonly deliver: (batch: Batch) => void
  /** Without it, there is always room. */
  readonly demand?: Demand | undefined
  /**
   * Hears why the partition cannot be read for now, within `maxWaitMs` and 10 seconds even if the broker only falls
   * silent, and `undefined` once its leader answers again. A read with no room need not notice.
   */
  readonly onOutage?: ((error: KafkaError | undefined) => void) | undefined
  /** Hears, as soon and then about once a second, that an answer is slow to arrive, so the log may have grown unseen. */
  readonly onSlow?: (() => void) | undefined
}

/** Reads partitions from given places. */
export interface Reader {
  /**
   * Delivers until interrupted, and a batch with messages only while the demand has room. It may repeat messages, but
   * never skips one. Each time it reaches the end of the log, at the start too, it delivers a batch that is
   * `caughtUp`, if need be an empty one. It lives through outages and leader changes. A new read of a partition replaces
   * the one before.
   *
   * It fails with `OutOfRange` when its place, the first or a later one, is not in the log: the offset is outside it, the
   * topic has another id, or the previous record has another epoch. That verdict is final, so it never rests on a
   * deposed leader's word, or on a previous record that is gone or hidden.
   */
  readonly read: (of: TopicPartition, from: Place, receiver: Receiver) => Io<never>
}

/** How keys map to partitions: as Java's client, as Sarama, or as librdkafka by default. */
export type Partitioner = "murmur2" | "fnv1a" | "crc32"

/** Settings of a producer, which is always idempotent and waits for all replicas. */
export interface ProducerOptions {
  readonly deliveryTimeoutMs: number
  readonly lingerMs: number
  readonly compression: "none" | "gzip" | "snappy" | "lz4" | "zstd"
  readonly partitioner: Partitioner
  readonly maxRecordBytes: number
  /** Making the producer fences any other with this id, and aborts its open transaction. */
  readonly transaction: { readonly id: string; readonly timeoutMs: number } | undefined
}

/** A validated record. */
export interface OutgoingRecord {
  readonly topic: string
  readonly partition: number | undefined
  readonly timestamp: number | undefined
  readonly key: Buffer | null
  readonly value: Buffer | null
  readonly headers: ReadonlyArray<Header>
}

/** Writes records; the transaction calls need `ProducerOptions.transaction`. */
export interface Producer {
  /** Gives each record's place once all are acknowledged. It keeps the order of calls, and waits when too much is in flight. */
  readonly send: (records: ReadonlyArray<OutgoingRecord>) => Io<ReadonlyArray<PartitionOffset>>
  readonly begin: Io<void>
  /** Adds offsets to the open transaction; fails with `NotOwner` where `Member.commit` would. */
  readonly sendOffsets: (membership: Membership, offsets: ReadonlyArray<Commit>) => Io<void>
  /** After `TimedOut` or `Unreachable` the outcome is open: commit again. After `TransactionAborted`, abort. */
  readonly commit: Io<void>
  readonly abort: Io<void>
}

/** Manages topics and groups, and looks up offsets. A change to a topic is visible when its call returns. */
export interface Admin {
  /** Fails with `UnknownTopic` if there is no such topic. */
  readonly partitionCount: (topic: string) => Io<number>
  /** Fails with `UnknownTopic` for a topic that is still missing once metadata has had a few seconds to spread. */
  readonly requireTopics: (topics: ReadonlyArray<string>) => Io<void>
  /** The topics that the principal may see, without Kafka's internal ones. */
  readonly listTopics: Io<ReadonlyArray<string>>
  /** Fails with `UnknownTopic` if there is no such topic. */
  readonly describeTopic: (topic: string) => Io<TopicDetails>
  /** False if it was there already. */
  readonly createTopic: (spec: TopicSpec) => Io<boolean>
  readonly deleteTopic: (topic: string) => Io<void>
  readonly growTopic: (topic: string, partitions: number) => Io<void>
  /** Deletes the messages before each offset. */
  readonly deleteRecords: (before: ReadonlyArray<PartitionOffset>) => Io<void>
  /** One offset for each partition, in the order asked. A time after the last message gives the end of the log. No answer is a deposed leader's. */
  readonly listOffsets: (
    partitions: ReadonlyArray<TopicPartition>,
    at: Exclude<Position, number>,
    isolation: Isolation
  ) => Io<ReadonlyArray<PartitionOffset>>
  readonly listGroups: Io<ReadonlyArray<GroupSummary>>
  readonly describeGroup: (groupId: string) => Io<GroupDetails>
  /**
   * Leaves out partitions that have no offset, and fails if any one could not be looked up. With `partitions` it gives
   * no offset that an open transaction may still replace: it waits, or fails with a retryable error.
   */
  readonly committed: (groupId: string, partitions?: ReadonlyArray<TopicPartition>) => Io<ReadonlyArray<Commit>>
  /** Fails with `GroupNotEmpty` if the group has members, and succeeds if there is no such group. */
  readonly deleteGroup: (groupId: string) => Io<void>
  /** Fails with `GroupNotEmpty` if the group has members. */
  readonly setOffsets: (groupId: string, offsets: ReadonlyArray<Commit>) => Io<void>
}
