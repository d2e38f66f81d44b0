import type { Message } from "@effect-sarama/core/Message"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { NonEmptyReadonlyArray } from "effect/Array"
import type * as Duration from "effect/Duration"
import type * as Stream from "effect/Stream"

/** How messages are gathered into batches. */
export interface BatchOptions {
  /** The most messages in a batch; the group's `maxBatchSize` by default. */
  readonly maxSize?: number | undefined
  /** How long a batch waits to fill, from its first message; 0 by default. A full buffer ends the wait. */
  readonly maxWait?: Duration.Input | undefined
}

/** One partition for one session; each run of one of its streams starts at the mark, and ends with the session. */
export interface Claim extends TopicPartition {
  /** The offset at which the claim starts. */
  readonly initialOffset: number
  /** The text committed with that offset, or an empty one. */
  readonly metadata: string
  /** The end of the log as last seen; undefined until the first fetch has been answered. */
  readonly highWaterMark: number | undefined
  readonly messages: Stream.Stream<Message>
  /** Whatever is buffered, up to the group's `maxBatchSize`. */
  readonly batches: Stream.Stream<NonEmptyReadonlyArray<Message>>
  /** Batches that wait to fill. A partial one is handed over when the session ends cleanly. */
  readonly batchesOf: (options: BatchOptions) => Stream.Stream<NonEmptyReadonlyArray<Message>>
}
