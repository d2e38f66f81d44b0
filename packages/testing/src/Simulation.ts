/** Runs a handler on a cluster in memory under seeded faults, in virtual time, and checks what it did. */
import type * as ConsumerGroup from "@effect-sarama/consumer/ConsumerGroup"
import type { Handler } from "@effect-sarama/consumer/Handler"
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Kafka } from "@effect-sarama/core/Kafka"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import type { PartitionOffset } from "@effect-sarama/core/Partition"
import * as Data from "effect/Data"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import type * as Layer from "effect/Layer"
import * as History from "./History.ts"
import { lines } from "./internal/history/timeline.ts"
import { runOnce } from "./internal/simulation/run.ts"
import { type AnyOptions, faultKinds, settingsOf } from "./internal/simulation/settings.ts"
import { Host } from "./internal/simulation/world.ts"
import type { TestKafka, TestRecord } from "./TestKafka.ts"

/** A kind of fault. */
export type FaultKind = (typeof faultKinds)[number]

/** The member that a handler is made for. */
export interface Member {
  /** `pod-1`, `pod-2` and so on; a restarted member keeps it, so it can be a `transactionalId`. */
  readonly name: string
}

/** What a run has left, once its members have stopped. */
export interface Outcome {
  /** What the group had to handle, by topic, partition and offset. */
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
  /** All kinds by default. */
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

/** Totals over all runs. */
export interface Report {
  readonly runs: number
  readonly faults: Readonly<Record<FaultKind, number>>
  /** Messages handed to handlers, repeats included. */
  readonly deliveries: number
  readonly simulatedMillis: number
}

/** The first run that went wrong. */
export class SimulationError extends Data.TaggedError("SimulationError")<{
  readonly seed: number
  /** A rule of `History`, or the user's check, a member's failure, or a run that could not go on. */
  readonly rule: History.Rule | "check" | "failure" | "stuck"
  readonly reason: string
  readonly timeline: ReadonlyArray<History.Entry>
  /** The whole history of the run; a function, so that test runners do not print it. */
  readonly entries: () => ReadonlyArray<History.Entry>
  readonly cause: unknown
}> {
  override get message(): string {
    const { reason, rule, seed, timeline } = this
    const says = rule in History.rules ? `: ${History.rules[rule as History.Rule]}` : ""
    return `Seed ${seed} broke "${rule}"${says}.\n${reason}\n${lines(timeline)}\nReplay it with { seed: ${seed}, runs: 1 }.`
  }
}

// No seed is to blame for these.
const isBadInput = (cause: unknown): cause is KafkaError.KafkaError =>
  KafkaError.isKafkaError(cause) && (cause.reason._tag === "InvalidConfig" || cause.reason._tag === "InvalidRecord")

/** Runs one seed after another, and fails at the first that breaks a rule or the check. */
export const run = <
  State = undefined,
  SharedServices = never,
  SharedNeeds = never,
  OwnServices = never,
  OwnNeeds = never,
  Needs = never,
  Checks = never
>(
  options: Options<State, SharedServices, SharedNeeds, OwnServices, OwnNeeds, Needs, Checks>
): Effect.Effect<
  Report,
  SimulationError | KafkaError.KafkaError,
  Exclude<Exclude<Exclude<Needs, OwnServices> | OwnNeeds | Checks, SharedServices> | SharedNeeds, Kafka | TestKafka>
> =>
  Effect.gen(function* () {
    const settings = yield* Check.run(() => settingsOf(options as AnyOptions))
    const context = yield* Effect.context()
    const faults = Object.fromEntries(faultKinds.map((kind) => [kind, 0])) as Record<FaultKind, number>
    const report = { runs: 0, faults, deliveries: 0, simulatedMillis: 0 }
    for (; report.runs < settings.runs; report.runs++) {
      const seed = (settings.seed + report.runs) % 2 ** 32
      const { elapsedMs, entries, finding, struck } = yield* runOnce(settings, seed, context)
      if (finding?.rule === "failure" && isBadInput(finding.cause)) return yield* finding.cause
      if (finding !== undefined) return yield* new SimulationError({ ...finding, seed, entries: () => entries })
      for (const kind of struck) faults[kind]++
      for (const entry of entries) if (entry._tag === "Delivered") report.deliveries += entry.offsets.length
      report.simulatedMillis += elapsedMs
      yield* Effect.yieldNow
    }
    return report
  })

/** Says that the work on these messages is done for good; outside a simulation it does nothing. */
export const finished: typeof History.finished = History.finished

/** Runs an effect as a server would: it goes on to its end, and frees its locks, even if the caller crashes. */
export const remote = <A, E, R>(effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
  Effect.withFiber((fiber) => {
    const host = fiber.getRef(Host)
    if (host === undefined) return effect
    return Fiber.join(Effect.runForkWith(host.enter(fiber.context))(effect as Effect.Effect<A, E>))
  })
