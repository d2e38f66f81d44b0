import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Option from "effect/Option"
import type * as Scope from "effect/Scope"
import type { EndCause } from "../../Session.ts"
import type { Definition } from "../handlers/definition.ts"
import type { OpenSession } from "../handlers/source.ts"
import type { LiveClaim } from "../partition/claim.ts"
import { noOffset, type Offsets } from "../partition/offsets.ts"
import type { Step } from "../shared/observer.ts"
import { millis } from "../time.ts"
import * as HandlerErrors from "./handlerErrors.ts"
import { type Group, makeSession } from "./sessionApi.ts"

type Task = Fiber.Fiber<unknown, unknown>

/** What a session's lifecycle needs from the member, and tells it. */
export interface Host {
  readonly drainTimeoutMs: number
  readonly cleanupTimeoutMs: number
  readonly makeClaim: (offsets: Offsets) => LiveClaim
  readonly onStarted: (session: LiveSession) => void
  readonly onHandlerFailed: (cause: Cause.Cause<unknown>) => void
}

/** One session, from the look-up of its offsets to its final commit. */
export class LiveSession {
  readonly id: number
  readonly partitions: ReadonlyArray<TopicPartition>
  claims: ReadonlyArray<LiveClaim> = []
  /** When `setup` began, while it runs. */
  settingUpSince: number | undefined
  hasStarted = false
  private readonly owned: ReadonlyArray<Offsets>
  private readonly definition: Definition
  private readonly group: Group
  private readonly host: Host
  private readonly done = Deferred.makeUnsafe<EndCause>()
  private readonly lost = Deferred.makeUnsafe<void>()
  private readonly setupOver = Deferred.makeUnsafe<void>()
  private readonly mayCleanUp = Deferred.makeUnsafe<void>()
  private readonly claimTasks = new Map<LiveClaim, Task>()
  private cause: EndCause | undefined
  private isOpen = true
  private hasFailed = false

  constructor(id: number, owned: ReadonlyArray<Offsets>, definition: Definition, group: Group, host: Host) {
    this.id = id
    this.owned = owned
    this.definition = definition
    this.group = group
    this.host = host
    this.partitions = owned.map(({ topic, partition }) => ({ topic, partition }))
  }

  get isEnding(): boolean {
    return this.cause !== undefined
  }

  /** Starts the end. A session that is already draining can still be lost. */
  end(cause: EndCause): void {
    const isLost = cause._tag === "Lost"
    if (this.isEnding && !isLost) return
    this.cause = cause
    if (isLost) this.close()
    for (const claim of this.claims) claim.close(!isLost)
    Deferred.doneUnsafe(this.done, Effect.succeed(cause))
    if (isLost) Deferred.doneUnsafe(this.lost, Effect.void)
  }

  get run(): Effect.Effect<void> {
    return Effect.gen({ self: this }, function* () {
      const { id: sessionId, group, partitions } = this
      const located = Effect.forEach(this.owned, (offsets) => Deferred.await(offsets.located), { discard: true })
      yield* Effect.raceFirst(located, Deferred.await(this.done))
      const now = yield* millis
      if (this.isEnding) return yield* Effect.asVoid(this.commit)

      this.claims = this.owned.map(this.host.makeClaim)
      this.settingUpSince = now
      group.emit({ _tag: "SessionStarted", sessionId, claims: partitions })
      const lifecycle = this.fork(yield* Effect.context(), this.lifecycle)
      lifecycle.addObserver(() => Deferred.doneUnsafe(this.setupOver, Effect.void))
      yield* Deferred.await(this.done)

      const drained = yield* this.drain(lifecycle)
      const cleanedUp = yield* this.cleanUp(lifecycle)
      this.close()
      const committed = yield* this.commit
      group.emit({
        _tag: "SessionEnded",
        sessionId,
        claims: partitions,
        cause: this.cause!,
        drained: drained && cleanedUp,
        committed,
        clean: drained && cleanedUp && committed && !this.hasFailed && !this.claims.some((it) => it.leavesRepeats)
      })
    })
  }

  private close(): void {
    this.isOpen = false
    for (const claim of this.claims) claim.ignoreMarks()
  }

  // `setup` and `cleanup` share a fiber, so that the children of `setup` live as long as the session.
  private get lifecycle(): Effect.Effect<void, unknown, Scope.Scope> {
    return Effect.gen({ self: this }, function* () {
      const { claims, definition, group, id } = this
      const { drainTimeoutMs } = this.host
      const done = Deferred.await(this.done)
      const open = makeSession(group, { id, claims, isOpen: () => this.isOpen, done, drainTimeoutMs })
      yield* this.observed({ _tag: "Opened", session: id, claims: this.partitions }, { _tag: "Closed", session: id })
      const state = definition.setup && (yield* definition.setup(open))
      group.observe?.({ _tag: "SetUp", session: id })
      this.settingUpSince = undefined
      yield* this.startClaims(open, state)
      Deferred.doneUnsafe(this.setupOver, Effect.void)
      yield* Deferred.await(this.mayCleanUp)
      group.observe?.({ _tag: "CleaningUp", session: id })
      if (definition.cleanup !== undefined) yield* definition.cleanup(open, state)
    })
  }

  // In one step, so that a drain finds every claim that has started, and none starts after it.
  private startClaims(open: OpenSession, state: unknown): Effect.Effect<void> {
    return Effect.map(Effect.context(), (context) => {
      const { groupId } = this.group
      const unplaced = this.owned.find((offsets) => offsets.mark === noOffset)
      if (unplaced !== undefined && !this.isEnding)
        return this.fail(Cause.fail(HandlerErrors.noOffset(unplaced, groupId)))
      for (const claim of this.claims) {
        if (this.isEnding) return
        claim.open()
        const place = { session: this.id, ...claim.buffer.of }
        const consume = this.observed(
          { _tag: "ClaimStarted", ...place, offset: claim.mark },
          { _tag: "ClaimEnded", ...place }
        ).pipe(
          Effect.flatMap(() => this.definition.consumeClaim(open, claim, state)),
          Effect.onError((cause) =>
            this.isOpen && !Cause.hasInterruptsOnly(cause)
              ? HandlerErrors.logFailure(claim, groupId, cause)
              : Effect.void
          ),
          Effect.flatMap(() => (claim.isClosed ? Effect.void : Effect.fail(HandlerErrors.claimReturned(claim))))
        )
        this.claimTasks.set(claim, this.fork(context, consume))
      }
      this.hasStarted = true
      this.host.onStarted(this)
    })
  }

  /** Tells the observer of one step now, and of another when the Scope closes. */
  private observed(first: Step, last: Step): Effect.Effect<void, never, Scope.Scope> {
    const { observe } = this.group
    if (observe === undefined) return Effect.void
    return Effect.acquireRelease(
      Effect.sync(() => observe(first)),
      () => Effect.sync(() => observe(last))
    )
  }

  /** Runs the handler's code in a fiber and a Scope of its own. */
  private fork(context: Context.Context<never>, work: Effect.Effect<void, unknown, Scope.Scope>): Task {
    // A failure is reported before the finalizers run, since they may wait for the session to end.
    const reported = Effect.onError(work, (cause) => Effect.sync(() => this.fail(cause)))
    const task = Effect.runForkWith(context)(Effect.andThen(Effect.yieldNow, Effect.scoped(reported)))
    task.addObserver((exit) => Exit.isFailure(exit) && this.fail(exit.cause))
    return task
  }

  private fail(cause: Cause.Cause<unknown>): void {
    const isExpected = (reason: Cause.Reason<unknown>): boolean =>
      reason._tag === "Interrupt"
        ? this.isEnding
        : !this.isOpen && isNotOwner(reason._tag === "Fail" ? reason.error : reason.defect)
    const reasons = cause.reasons.filter((reason) => !isExpected(reason))
    if (reasons.length === 0) return
    this.hasFailed = true
    const failures = reasons.filter((reason) => reason._tag !== "Interrupt")
    this.host.onHandlerFailed(
      failures.length > 0 ? Cause.fromReasons(failures) : Cause.fail(HandlerErrors.selfInterrupted(this.partitions))
    )
  }

  /** Waits for `setup` and the claims, and interrupts what is late. False if that cut work short. */
  private drain(lifecycle: Task): Effect.Effect<boolean> {
    return Effect.gen({ self: this }, function* () {
      const { cleanupTimeoutMs, drainTimeoutMs } = this.host
      const ended = Effect.flatMap(Deferred.await(this.setupOver), () => Fiber.awaitAll(this.claimTasks.values()))
      if (drainTimeoutMs > 0) yield* within(drainTimeoutMs, Effect.raceFirst(ended, Deferred.await(this.lost)))

      const late = this.lateClaims()
      const inSetup = this.settingUpSince !== undefined && isRunning(lifecycle)
      // Without a drain, even a claim that only waits for messages is still running here.
      const wasBusy = drainTimeoutMs > 0 ? late.length > 0 : late.some(({ offsets }) => offsets.position > offsets.mark)
      for (const claim of late) this.claimTasks.get(claim)!.interruptUnsafe()
      if (inSetup) lifecycle.interruptUnsafe()
      if (yield* within(cleanupTimeoutMs, ended)) return !wasBusy && !inSetup

      this.fail(Cause.fail(HandlerErrors.abandoned(this.lateClaims(), this.partitions, cleanupTimeoutMs)))
      return false
    })
  }

  /** Runs `cleanup` and closes the session's Scope. False if that was abandoned. */
  private cleanUp(lifecycle: Task): Effect.Effect<boolean> {
    return Effect.gen({ self: this }, function* () {
      const { cleanupTimeoutMs } = this.host
      if (this.settingUpSince !== undefined) return !isRunning(lifecycle)
      yield* Deferred.succeed(this.mayCleanUp, undefined)
      if (yield* within(cleanupTimeoutMs, Fiber.await(lifecycle))) return true
      this.fail(Cause.fail(HandlerErrors.slowCleanup(this.partitions, cleanupTimeoutMs)))
      lifecycle.interruptUnsafe()
      return false
    })
  }

  private get commit(): Effect.Effect<boolean> {
    return this.cause?._tag === "Lost"
      ? Effect.succeed(false)
      : Effect.isSuccess(this.group.committer.flush(this.owned))
  }

  private lateClaims(): ReadonlyArray<LiveClaim> {
    return [...this.claimTasks].filter(([, task]) => isRunning(task)).map(([claim]) => claim)
  }
}

const isRunning = (task: Task): boolean => task.pollUnsafe() === undefined

const within = (millis: number, wait: Effect.Effect<unknown>): Effect.Effect<boolean> =>
  Effect.map(Effect.timeoutOption(wait, millis), Option.isSome)

// A handler that commits or seeks in a lost session cannot have known better, and the member must rejoin.
const isNotOwner = (error: unknown): boolean => KafkaError.isKafkaError(error) && error.reason._tag === "NotOwner"
