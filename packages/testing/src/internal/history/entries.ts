/** The data of a history and the names of its rules, which users import from `History`. */
import type { Step } from "@effect-sarama/consumer/internal/shared/observer"
import type { EndCause } from "@effect-sarama/consumer/Session"
import type { PartitionOffset } from "@effect-sarama/core/Partition"

/** What a member records. Those up to `Finished` are written as they happen; the group's events may come later. */
export type MemberFact =
  | Step
  /** The offset of a mark is the next to handle; that of `Finished` is the message's own. */
  | ({ readonly _tag: "Finished" } & PartitionOffset)
  | ({ readonly _tag: "Sought" } & PartitionOffset)
  /** `outOfRange` has moved the partition to `offset`, since `from` was not in the log. */
  | ({ readonly _tag: "OffsetReset"; readonly from?: number | undefined } & PartitionOffset)
  | { readonly _tag: "Committed"; readonly offsets: ReadonlyArray<PartitionOffset> }
  | { readonly _tag: "CommitFailed"; readonly reason: string }
  | {
      readonly _tag: "SessionEnded"
      readonly session: number
      readonly cause: EndCause["_tag"]
      readonly drained: boolean
      readonly clean: boolean
    }
  | { readonly _tag: "Joined" | "Lost" | "Down" | "Up" | "Left" }

/** What whoever causes the faults adds. */
export type DriverFact =
  /** The member was killed, or was frozen or put out of its group so that it may work on without owning anything. */
  | { readonly _tag: "Crashed" | "Evicted"; readonly member: string }
  /** Offsets as the broker stores them, at that very moment. */
  | { readonly _tag: "Stored"; readonly offsets: ReadonlyArray<PartitionOffset> }
  /** The log has lost its messages from `offset` up to `end`, by an unclean election or because its topic was made again. */
  | ({ readonly _tag: "Truncated" | "Recreated"; readonly end: number } & PartitionOffset)
  /** Any other fault or step, for the timeline alone. */
  | { readonly _tag: "Note"; readonly text: string }

/** One line of a history, which survives JSON; `at` is in milliseconds. */
export type Entry = { readonly at: number } & ((MemberFact & { readonly member: string }) | DriverFact)

/** A message that the group must handle; its key matters only under `ordering: "key"`. */
export interface Produced extends PartitionOffset {
  readonly key?: string | null | undefined
}

/** A whole run, which ends after the faults have stopped and the group has had time to catch up and stop cleanly. */
export interface History {
  /** In the order of time. */
  readonly entries: ReadonlyArray<Entry>
  /** In any order, and without those that a truncation or a new topic has lost. */
  readonly produced: ReadonlyArray<Produced>
  /** The group's offsets at the end. */
  readonly committed: ReadonlyArray<PartitionOffset>
  /** Which messages must finish in order; by default `"none"`, which checks only the order of deliveries. */
  readonly ordering?: "partition" | "key" | "none" | undefined
  /** The group's option, to have its resets checked. Leave it out if retention may delete unread messages. */
  readonly outOfRange?: "fail" | "earliest" | "latest" | undefined
}

/** What each rule says. */
export const rules = {
  "all-handled": "every message is handled",
  "commit-after-work": "no commit passes unfinished work",
  "commit-forward": "no commit goes backwards",
  order: "messages keep their order within a partition or key",
  "one-owner": "a partition has one owner at a time in clean hand-overs",
  "setup-cleanup": "each setup gets one cleanup, after its claims",
  repeats: "only a crash, an eviction, a retry, a seek or an unclean hand-over repeats, and from the last commit on",
  "out-of-range": "an offset is reset only if it is not in the log, and only as outOfRange says",
  progress: "every partition moves again once the faults stop"
} as const

/** The name of a rule. */
export type Rule = keyof typeof rules

/** A broken rule. */
export interface Violation {
  readonly rule: Rule
  readonly message: string
  /** The last entries that bear on it. */
  readonly timeline: ReadonlyArray<Entry>
}

/** Where one member's entries go. */
export interface Recording {
  /** Names one call of `consume`: a restarted process needs a new name. */
  readonly member: string
  /** Must have stored the entry when it returns, if the process may be killed. */
  readonly write: (entry: Entry) => void
  /** By default the system's monotonic clock, which all processes of a machine share. */
  readonly now?: (() => number) | undefined
}
