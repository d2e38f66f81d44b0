import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { PartitionOffset, TopicPartition } from "@effect-sarama/core/Partition"
import type { EndCause } from "./Session.ts"

/** A session has ended, and its partitions may be released. */
export interface SessionEnded {
  readonly _tag: "SessionEnded"
  readonly sessionId: number
  readonly claims: ReadonlyArray<TopicPartition>
  readonly cause: EndCause
  /** Its work ended in time. */
  readonly drained: boolean
  /** Its marks were acknowledged. */
  readonly committed: boolean
  /** Drained and committed, with no failure: the next owner repeats nothing. */
  readonly clean: boolean
}

/** Something that happened to a member. */
export type GroupEvent =
  | { readonly _tag: "Joined" }
  | { readonly _tag: "Assigned"; readonly partitions: ReadonlyArray<TopicPartition> }
  | { readonly _tag: "Revoked"; readonly partitions: ReadonlyArray<TopicPartition> }
  | { readonly _tag: "Lost"; readonly partitions: ReadonlyArray<TopicPartition> }
  | { readonly _tag: "SessionStarted"; readonly sessionId: number; readonly claims: ReadonlyArray<TopicPartition> }
  | SessionEnded
  | { readonly _tag: "Committed"; readonly offsets: ReadonlyArray<PartitionOffset> }
  | { readonly _tag: "CommitFailed"; readonly offsets: ReadonlyArray<PartitionOffset>; readonly error: KafkaError }
  | ({ readonly _tag: "Sought" } & PartitionOffset)
  | ({ readonly _tag: "OffsetReset"; readonly from: number; readonly to: number } & TopicPartition)
  | { readonly _tag: "Down"; readonly error: KafkaError }
  | { readonly _tag: "Up" }
  | { readonly _tag: "Left" }
