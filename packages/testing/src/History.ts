/** What the members of one group did, as plain data, and the rules that it must keep under any faults. */
import type * as ConsumerGroup from "@effect-sarama/consumer/ConsumerGroup"
import type { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { PartitionOffset } from "@effect-sarama/core/Partition"
import type * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import * as Checker from "./internal/history/checker.ts"
import * as Entries from "./internal/history/entries.ts"
import * as Recorder from "./internal/history/recorder.ts"
import * as Timeline from "./internal/history/timeline.ts"

/** The data of a history, and of what is found in it. */
export type {
  DriverFact,
  Entry,
  History,
  MemberFact,
  Produced,
  Recording,
  Rule,
  Violation
} from "./internal/history/entries.ts"

/** What each rule says. */
export const rules: Readonly<Record<Entries.Rule, string>> = Entries.rules

/**
 * Gives the first violation of each broken rule, earliest first, in time linear in the history. A message is finished
 * by its `Finished` entry or, in a history that has none, by a mark of the claim that it was delivered to.
 */
export const check: (history: Entries.History) => ReadonlyArray<Entries.Violation> = Checker.check

/** A violation as text: the rule, what broke it, and the timeline. */
export const format: (violation: Entries.Violation) => string = Timeline.format

/** `ConsumerGroup.make` for a member that records its events and what its handler does, all by the end of its Scope. */
export const record: (
  options: ConsumerGroup.Options,
  recording: Entries.Recording
) => Effect.Effect<ConsumerGroup.ConsumerGroup, KafkaError, Kafka | Scope.Scope> = Recorder.record

/** Says that the work on these messages is done for good; outside a recorded handler it does nothing. */
export const finished: (messages: PartitionOffset | Iterable<PartitionOffset>) => Effect.Effect<void> =
  Recorder.finished
