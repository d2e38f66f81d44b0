/** Runs a handler on a cluster in memory under seeded faults, in virtual time, and checks what it did. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Kafka } from "@effect-sarama/core/Kafka"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Data from "effect/Data"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as History from "./History.ts"
import { lines } from "./internal/history/timeline.ts"
import { Host } from "./internal/simulation/environment.ts"
import { type FaultKind, faultKinds, type Options } from "./internal/simulation/options.ts"
import { runOnce } from "./internal/simulation/run.ts"
import { type AnyOptions, settingsOf } from "./internal/simulation/settings.ts"
import type { TestKafka } from "./TestKafka.ts"

/** What a simulation takes, and what it gives to the handler and the check. */
export type { FaultKind, Member, Options, Outcome, Verdict } from "./internal/simulation/options.ts"

/** The kinds of fault that a simulation has unless it names its own. */
export { defaultFaults } from "./internal/simulation/options.ts"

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
      const { elapsedMs, entries, finding, injected } = yield* runOnce(settings, seed, context)
      if (finding?.rule === "failure" && isBadInput(finding.cause)) return yield* finding.cause
      if (finding !== undefined) return yield* new SimulationError({ ...finding, seed, entries: () => entries })
      for (const kind of injected) faults[kind]++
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
