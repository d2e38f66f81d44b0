/** The types of `TestKafka`'s controls, which users import from there. */
import type * as ConsumerGroup from "@effect-sarama/consumer/ConsumerGroup"
import type * as Handler from "@effect-sarama/consumer/Handler"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Isolation, Message } from "@effect-sarama/core/Message"
import type { PartitionOffset, TopicPartition } from "@effect-sarama/core/Partition"
import type { Io } from "@effect-sarama/core/Port"
import type * as Producer from "@effect-sarama/core/Producer"
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type * as Faults from "../network/faults.ts"
import type { Counts } from "../network/requests.ts"

/** What `Producer.send` takes, less the topic. */
export type TestRecord = Omit<Producer.ProducerRecord, "topic">

/** How many requests of each kind the code under test has sent. */
export type RequestCounts = Counts

/** A kind of request that can be failed or delayed. */
export type RequestKind = (typeof Faults.kinds)[number]

/** A member of a group, and the partitions that it holds. */
export interface Assignment {
  readonly memberId: string
  readonly instanceId: string | undefined
  readonly standIn: boolean
  readonly partitions: ReadonlyArray<TopicPartition>
}

/** A member that holds its share of a group's partitions and reads nothing. */
export interface StandIn {
  readonly memberId: string
  /** Makes it leave the group. */
  readonly remove: Effect.Effect<void>
}

/** How requests fail. */
export interface FailOptions {
  /** A retryable `TimedOut` by default. */
  readonly error?: KafkaError | undefined
  /** How many requests fail; 1 by default. */
  readonly times?: number | undefined
  /** If true, the request takes effect and only its answer is lost. */
  readonly applied?: boolean | undefined
}

/** A group's options, with what it reads and what handles it. */
export type ConsumeAllOptions<E, R> = ConsumerGroup.Options & {
  readonly topics: ConsumerGroup.Topics
  readonly handler: Handler.Handler<E, R>
}

/** Fills, inspects and disturbs the cluster. A `memberId` may be left out when the group has one real member. */
export interface Service {
  /** Writes records as another program would: faults and outages do not touch them, and `requests` leaves them out. */
  readonly produce: (
    topic: string,
    records: Iterable<TestRecord>,
    options?: Producer.Options
  ) => Io<ReadonlyArray<PartitionOffset>>
  /** A topic's messages by partition and offset, without those of open or aborted transactions unless asked. */
  readonly messages: (
    topic: string,
    options?: { readonly isolation?: Isolation | undefined }
  ) => Io<ReadonlyArray<Message>>
  /** A group's committed offsets, by topic and partition. */
  readonly committed: (groupId: string) => Io<ReadonlyArray<PartitionOffset>>
  /** A group's members, in the order in which they joined. */
  readonly assignments: (groupId: string) => Io<ReadonlyArray<Assignment>>
  /** The requests sent so far. */
  readonly requests: Effect.Effect<RequestCounts>
  /** Runs a member until the handler has marked all there is, stops it cleanly, and gives the committed offsets. */
  readonly consumeAll: <E, R>(
    options: ConsumeAllOptions<E, R>
  ) => Effect.Effect<ReadonlyArray<PartitionOffset>, E | KafkaError, R>
  /** Adds a stand-in, which subscribes to whatever the group's real members do. */
  readonly addMember: (groupId: string) => Io<StandIn>
  /** Revokes and reassigns every partition, under any protocol. */
  readonly rebalance: (groupId: string) => Io<void>
  /** Removes a member at once; it loses its partitions and rejoins. */
  readonly evict: (groupId: string, memberId?: string) => Io<void>
  /** Kills a member: it commits nothing more, its `consume` fails, and the group notices after the session timeout. */
  readonly crash: (groupId: string, memberId?: string) => Io<void>
  /** Waits until the partitions are shared out and every `setup` has returned, among exactly `members` if given. */
  readonly awaitStable: (groupId: string, options?: { readonly members?: number | undefined }) => Io<void>
  /** Waits until the group is stable and its real members have marked every message of their partitions. */
  readonly awaitCaughtUp: (groupId: string) => Io<void>
  /** Fails the next request of a kind, whichever client sends it. */
  readonly failNext: (kind: RequestKind, options?: FailOptions) => Io<void>
  /** Holds up the next request of a kind, and those that must keep their order behind it. */
  readonly delayNext: (kind: RequestKind, duration: Duration.Input) => Io<void>
  /** Drops the failures and delays that no request has met yet. */
  readonly clearFaults: Effect.Effect<void>
  /** Starts an outage. */
  readonly down: Effect.Effect<void>
  /** Ends an outage. */
  readonly up: Effect.Effect<void>
  /** Keeps only the last message of each key, tombstones included, and leaves gaps in the offsets. */
  readonly compact: (topic: string) => Io<void>
  /** Deletes the messages before each offset, as retention does. */
  readonly deleteRecords: (before: ReadonlyArray<PartitionOffset>) => Io<void>
  /** Elects a new leader cleanly: the leader epoch rises, and nothing is lost. */
  readonly electLeader: (of: TopicPartition) => Io<void>
  /** Elects a new leader uncleanly: the messages from `offset` on are lost, and new ones take their offsets. */
  readonly truncate: (at: PartitionOffset) => Io<void>
  /** Deletes a topic, with every group's offsets in it, and makes it again empty, with a new id. */
  readonly recreateTopic: (topic: string) => Io<void>
}
