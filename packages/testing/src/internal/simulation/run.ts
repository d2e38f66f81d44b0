import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Kafka } from "@effect-sarama/core/Kafka"
import type * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import * as History from "../../History.ts"
import { TestKafka } from "../../TestKafka.ts"
import { excerpt } from "../history/timeline.ts"
import { backlog } from "../controls/waiting.ts"
import { Deployment } from "./deployment.ts"
import type { Deadlock } from "./loop.ts"
import { type FaultKind, logFaults, type Outcome } from "./options.ts"
import type { Settings } from "./settings.ts"
import { FaultInjector } from "./faultInjector.ts"
import { makeEnvironment, startAtZero, type Environment } from "./environment.ts"

/** What went wrong in a run. */
export interface Finding {
  readonly rule: History.Rule | "check" | "failure" | "stuck"
  readonly reason: string
  readonly timeline: ReadonlyArray<History.Entry>
  readonly cause: unknown
}

/** How one run went. */
export interface Result {
  readonly finding: Finding | undefined
  readonly entries: ReadonlyArray<History.Entry>
  readonly injected: ReadonlyArray<FaultKind>
  readonly elapsedMs: number
}

const pollMs = 1000
// The last flush of a member may leave more to do, such as a seek or new input.
const mostRounds = 4

const deadlocks = (patienceMs: number): Record<Deadlock, string> => ({
  outside:
    `A fiber has waited ${patienceMs} ms of real time for a promise or a callback, and virtual time stands still ` +
    `meanwhile. Wait with Effect's own tools (Effect.sleep, Deferred, Queue), or raise patience for slow I/O.`,
  spinning: "The fibers keep running, but no partition gets further. Look for a loop or a retry that never sleeps.",
  idle: "Every fiber waits for another, and none for time. Look at what services and check wait for."
})

class Run {
  injected: ReadonlyArray<FaultKind> = []
  private readonly env: Environment
  private deployment: Deployment | undefined

  constructor(env: Environment) {
    this.env = env
  }

  get main(): Effect.Effect<Finding | undefined, unknown, Kafka | TestKafka> {
    const { settings } = this.env
    return Effect.gen({ self: this }, function* () {
      this.prepareGroup()
      const state = settings.state()
      const deployment = new Deployment(this.env, state, yield* Effect.context())
      const injector = new FaultInjector(this.env, deployment)
      this.deployment = deployment
      this.injected = injector.injected
      yield* Effect.addFinalizer(() => Effect.sync(() => deployment.killAll()))
      yield* injector.run
      const stuck = yield* this.settle(deployment)
      if (deployment.failure === undefined) return stuck ?? (yield* this.judge(state))
      const { cause, member } = deployment.failure
      return this.failed("failure", `${member} failed`, cause, member)
    }).pipe(Effect.scoped, Effect.provide(Layer.fresh(settings.services)))
  }

  killMembers(): void {
    this.deployment?.killAll()
  }

  finding(rule: Finding["rule"], reason: string, member?: string): Finding {
    return { rule, reason, timeline: excerpt(this.env.journal.entries, Infinity, { member }), cause: undefined }
  }

  failed(rule: Finding["rule"], what: string, failure: Cause.Cause<unknown>, member?: string): Finding {
    const cause = Cause.squash(failure)
    return { ...this.finding(rule, `${what}: ${Cause.prettyErrors(failure).map(String).join("; ")}`, member), cause }
  }

  private prepareGroup(): void {
    const { cluster, journal, logs, settings } = this.env
    const group = cluster.group(settings.group.groupId)
    startAtZero(this.env, logs)
    group.offsets.onStored = ({ offset, partition, topic }) =>
      journal.add({ _tag: "Stored", offsets: [{ topic, partition, offset }] })
  }

  /** Lets the members catch up, and stops them cleanly. */
  private settle(deployment: Deployment): Effect.Effect<Finding | undefined> {
    const { cluster, journal, loop, settings } = this.env
    const { groupId } = settings.group
    const until = Effect.fnUntraced(function* (isReached: () => boolean) {
      journal.startOver()
      while (deployment.failure === undefined && loop.elapsed - journal.progressAt < settings.quietMs) {
        if (isReached()) return true
        yield* loop.sleep(pollMs)
      }
      return false
    })
    const isLeft = (): boolean => {
      const { offsets } = cluster.group(groupId)
      const committed = new Map(offsets.list().map((at) => [Partition.label(at), at.offset]))
      return this.env.logs.some(
        (log) =>
          offsets.staleOffset(log) !== undefined ||
          log.slice(committed.get(Partition.label(log)) ?? 0, 1, "read_committed").entries.length > 0
      )
    }
    // Marks alone would let the next round's fresh members cover for one that can no longer commit.
    const isCaughtUp = (): boolean =>
      backlog(cluster, groupId, "read_committed") === undefined && (settings.group.autoCommit === false || !isLeft())
    return Effect.gen({ self: this }, function* () {
      for (let round = 0; round < mostRounds && (round === 0 || isLeft()); round++) {
        deployment.startAll()
        const caughtUp = yield* until(isCaughtUp)
        if (deployment.failure !== undefined) break
        deployment.stopAll()
        if (!(yield* until(() => deployment.instances.length === 0))) {
          const name = deployment.instances[0]?.name
          return this.finding("stuck", `${name} was asked to stop, and never did.`, name)
        }
        if (!caughtUp) break
      }
      // A transaction that a member left open hides all output behind it, until the broker times it out.
      const written = [...settings.topics.keys()].flatMap((topic) => cluster.topics.get(topic).logs)
      yield* until(() => written.every((log) => log.limit("read_committed") === log.end))
      return undefined
    })
  }

  private judge(state: unknown): Effect.Effect<Finding | undefined, KafkaError.KafkaError, TestKafka> {
    const { journal, settings } = this.env
    return Effect.gen({ self: this }, function* () {
      const kafka = yield* TestKafka
      const { entries } = journal
      const messages = (yield* Effect.forEach(settings.subscribed, (topic) => kafka.messages(topic))).flat()
      const committed = yield* kafka.committed(settings.group.groupId)
      const produced = messages.map(({ key, offset, partition, topic }) => ({
        topic,
        partition,
        offset,
        key: key?.toString("latin1")
      }))
      const { faults, group, ordering } = settings
      const outOfRange = logFaults.some((kind) => faults.includes(kind))
        ? Check.oneOf("outOfRange", group.outOfRange ?? "fail", ["fail", "earliest", "latest"])
        : undefined
      const [violation] = History.check({ entries, produced, committed, ordering, outOfRange })
      if (violation !== undefined) {
        return { rule: violation.rule, reason: violation.message, timeline: violation.timeline, cause: undefined }
      }
      const exit = yield* Effect.exit(this.userCheck(state, { messages, committed, entries }))
      if (Exit.isFailure(exit)) return this.failed("check", "The check failed", exit.cause)
      return exit.value === false ? this.finding("check", "The check gave false.") : undefined
    })
  }

  private userCheck(state: unknown, outcome: Outcome): Effect.Effect<unknown, unknown> {
    return Effect.suspend(() => {
      const result = this.env.settings.check(state, outcome)
      if (Effect.isEffect(result)) return result as Effect.Effect<unknown, unknown>
      return Predicate.isPromiseLike(result) ? Effect.promise(() => result) : Effect.succeed(result)
    })
  }
}

/** Runs one seed. Its fibers run only while this effect does, and its services are closed however it ends. */
export const runOnce = (settings: Settings, seed: number, outer: Context.Context<never>): Effect.Effect<Result> =>
  Effect.suspend(() => {
    const env = makeEnvironment(settings, seed, outer)
    const { journal, loop } = env
    const run = new Run(env)
    const main = Effect.runForkWith(env.context)(run.main)
    const pump = loop.run(() => main.pollUnsafe() !== undefined, settings.patienceMs)
    const abandon = Effect.suspend(() => {
      if (main.pollUnsafe() !== undefined) return Effect.void
      run.killMembers()
      journal.startOver()
      main.interruptUnsafe()
      return pump
    })
    const findingOf = (deadlock: Deadlock | undefined): Finding | undefined => {
      if (deadlock !== undefined) return run.finding("stuck", deadlocks(settings.patienceMs)[deadlock])
      const exit = main.pollUnsafe()!
      return Exit.isSuccess(exit) ? exit.value : run.failed("failure", "The run could not be carried out", exit.cause)
    }
    return pump.pipe(
      Effect.map((deadlock) => ({
        finding: findingOf(deadlock),
        entries: journal.entries,
        injected: run.injected,
        elapsedMs: loop.elapsed
      })),
      Effect.ensuring(abandon)
    )
  })
