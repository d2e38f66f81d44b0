/** The options of a simulation, which users import from `Simulation`. */
import type * as ConsumerGroup from "@effect-sarama/consumer/ConsumerGroup"
import type { Handler } from "@effect-sarama/consumer/Handler"
import type { Message } from "@effect-sarama/core/Message"
import type { PartitionOffset } from "@effect-sarama/core/Partition"
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type * as Layer from "effect/Layer"
import type { TestRecord } from "../controls/service.ts"
import type * as History from "../history/entries.ts"

/** The kinds of fault that a simulation has unless it names its own. */
export const defaultFaults = ["join", "leave", "crash", "evict", "rebalance", "commit", "request", "outage"] as const

/** The kinds of fault that change a log. */
export const logFaults = ["election", "truncate", "recreate"] as const

export const faultKinds: ReadonlyArray<FaultKind> = [...defaultFaults, ...logFaults]

/** A kind of fault. */
export type FaultKind = (typeof defaultFaults | typeof logFaults)[number]

/** The member that a handler is made for. */
export interface Member {
  /** `pod-1`, `pod-2` and so on; a restarted member keeps it, so it can be a `transactionalId`. */
  readonly name: string
}

/** What a run has left, once its members have stopped. */
export interface Outcome {
  /** What the group had to handle, by topic, partition and offset: what the logs hold at the end. */
  readonly messages: ReadonlyArray<Message>
  readonly committed: ReadonlyArray<PartitionOffset>
  readonly entries: ReadonlyArray<History.Entry>
}

/** A check fails by throwing, failing, rejecting or giving `false`. */
export type Verdict<R> = Effect.Effect<unknown, unknown, R> | PromiseLike<unknown> | boolean | void

type ForAll<Options> = Options extends unknown ? Omit<Partial<Options>, "instanceId"> : never

/** What to simulate, and how. */
export interface Options<State, SharedServices, SharedNeeds, OwnServices, OwnNeeds, Needs = unknown, Checks = unknown> {
  /** Each topic with its number of partitions. The group reads those that have records. */
  readonly topics: Readonly<Record<string, number>>
  /** Further topics that the group reads, such as the retry topics that its handler writes. */
  readonly subscribe?: ReadonlyArray<string> | undefined
  /** They arrive in this order while the faults strike; `topic` may be left out where there is only one. */
  readonly records: Iterable<TestRecord & { readonly topic?: string | undefined }>
  /** Makes what outlives a crash, such as a Map that stands for a database, anew for each run. */
  readonly state?: (() => State) | undefined
  /** The same as a Layer, for the handler and the check. */
  readonly services?: Layer.Layer<SharedServices, unknown, SharedNeeds> | undefined
  /** Built each time that a member starts, and lost in its crash: a `Producer`, a cache, `WakeUp.layer()`. */
  readonly memberLayer?: Layer.Layer<OwnServices, unknown, OwnNeeds> | undefined
  /** A function is called each time that a member starts. */
  readonly handler: Handler<unknown, Needs> | ((state: State, member: Member) => Handler<unknown, Needs>)
  /** Runs at the end of each run that has kept the rules. */
  readonly check?:
    | Effect.Effect<unknown, unknown, Checks>
    | ((state: State, outcome: Outcome) => Verdict<Checks>)
    | undefined
  /** Options of every member. */
  readonly group?: ForAll<ConsumerGroup.Options> | undefined
  /** Gives each member its name as `instanceId`. */
  readonly staticMembers?: boolean | undefined
  /** How many start; 3 by default. Joins add up to two. */
  readonly members?: number | undefined
  /** `defaultFaults` by default, which leave the logs whole. */
  readonly faults?: Iterable<FaultKind> | undefined
  /** Which messages must be `finished` in order; `"none"` by default. */
  readonly ordering?: History.History["ordering"]
  /** What a failed member does to the run; `"fail"` by default. After a retryable `KafkaError` it always restarts. */
  readonly onFailure?: "fail" | "restart" | undefined
  /** 100 by default. */
  readonly runs?: number | undefined
  /** That of the first run, 1 by default; each further run takes the next. */
  readonly seed?: number | undefined
  /** Lets the SDK and the handler log; false by default. */
  readonly logs?: boolean | undefined
  /** How long a promise or a callback may take in real time; 3 seconds by default. */
  readonly patience?: Duration.Input | undefined
}
