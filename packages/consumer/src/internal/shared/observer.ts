/** Lets History follow a handler without standing between it and its claim. */
import type { PartitionOffset, TopicPartition } from "@effect-sarama/core/Partition"
import * as Context from "effect/Context"

/** A step of a handler. Each is told before it takes effect, since the process may die at any point after that. */
export type Step =
  /** `setup` is called. */
  | { readonly _tag: "Opened"; readonly session: number; readonly claims: ReadonlyArray<TopicPartition> }
  /** `setup` has succeeded; `cleanup` is called; the session's Scope has closed. */
  | { readonly _tag: "SetUp" | "CleaningUp" | "Closed"; readonly session: number }
  | ({ readonly _tag: "ClaimStarted"; readonly session: number } & PartitionOffset)
  | ({ readonly _tag: "ClaimEnded"; readonly session: number } & TopicPartition)
  /** A run of one of the claim's streams begins; any after the first is a retry. */
  | ({ readonly _tag: "Reading" } & TopicPartition)
  | ({ readonly _tag: "Delivered"; readonly offsets: ReadonlyArray<number> } & TopicPartition)
  /** `seek` is called; `offset` is 0 for a position that is not a number. */
  | ({ readonly _tag: "Seeking" } & PartitionOffset)
  | ({ readonly _tag: "Marked" } & PartitionOffset)

export type Observe = ((step: Step) => void) | undefined

/** Hears the steps of the `consume` that it is provided to. */
export const Observer: Context.Reference<Observe> = Context.Reference<Observe>("@effect-sarama/consumer/Observer", {
  defaultValue: () => undefined
})
