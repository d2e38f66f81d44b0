import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import type { Position, TopicPartition } from "@effect-sarama/core/Partition"
import type * as Cause from "effect/Cause"
import type * as Effect from "effect/Effect"

/** Why a session ends; after `Lost`, nothing more is committed. */
export type EndCause =
  | { readonly _tag: "Rebalance" }
  | { readonly _tag: "Lost" }
  | { readonly _tag: "Shutdown" }
  | { readonly _tag: "Failed"; readonly cause: Cause.Cause<unknown> }

/** A message from a claim, as it came or as `Topic.decode` gave it. */
export type Markable = Omit<Message, "key" | "value"> & { readonly key?: unknown; readonly value?: unknown }

/** A fixed set of claims; once it is lost or over, its marks are ignored and its other calls fail with `NotOwner`. */
export interface Session {
  /** Counts this member's sessions from 1. */
  readonly id: number
  readonly groupId: string
  readonly claims: ReadonlyArray<TopicPartition>
  /** Says that this message, and all before it in its partition, are finished. */
  readonly markMessage: {
    (message: Markable): Effect.Effect<void>
    (message: Markable, metadata: string | undefined): Effect.Effect<void, KafkaError>
  }
  /** Says that everything before the offset `next` is finished. */
  readonly markOffset: (of: TopicPartition, next: number, metadata?: string) => Effect.Effect<void, KafkaError>
  /** Returns once the broker has acknowledged the marks, or fails within `commitTimeout`. */
  readonly commit: Effect.Effect<void, KafkaError>
  /** Asks for a commit and returns; the outcome is an event. */
  readonly commitAsync: Effect.Effect<void>
  /** Moves the mark, forwards or backwards; the claim's next message is the one at that position. */
  readonly seek: (of: TopicPartition, position: Position) => Effect.Effect<void, KafkaError>
  /** Waits for the session to start ending. */
  readonly done: Effect.Effect<EndCause>
}
