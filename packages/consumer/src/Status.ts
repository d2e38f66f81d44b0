import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { TopicPartition } from "@effect-sarama/core/Partition"

/** Where a member is in its life; `"disconnected"` is an outage of its coordinator or of a claim, which it lives through. */
export type MemberState =
  | "idle"
  | "joining"
  | "running"
  | "rebalancing"
  | "disconnected"
  | "stopping"
  | "stopped"
  | "failed"

/** One claim at one moment. */
export interface ClaimStatus extends TopicPartition {
  readonly state: "idle" | "working" | "waiting" | "paused" | "disconnected" | "stalled"
  /** The offset after the last message handed over. */
  readonly position: number
  /** Everything before this offset is finished. */
  readonly mark: number
  readonly committed: number | undefined
  /** Undefined while it is unknown: before the first fetch, and in an outage. */
  readonly highWaterMark: number | undefined
  /** From the mark to the high-water mark. */
  readonly lag: number | undefined
  readonly bufferedBytes: number
  /** The offset that holds the mark back, and how long the handler has gone without progress or `before` has waited. */
  readonly held: { readonly offset: number; readonly forMillis: number } | undefined
  /** Why the partition cannot be read, or what its transaction keeps failing with. */
  readonly error: KafkaError | undefined
}

/** One member at one moment. */
export interface Status {
  readonly groupId: string
  readonly state: MemberState
  readonly claims: ReadonlyArray<ClaimStatus>
}
