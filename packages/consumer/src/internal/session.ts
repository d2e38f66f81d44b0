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
import type { Definition } from "../Handler.ts"
import type { EndCause, Session } from "../Session.ts"
import { LiveClaim } from "./claim.ts"
import * as HandlerErrors from "./handlerErrors.ts"
import { type Holding, noOffset } from "./holding.ts"
import { offerShortcut } from "./inOrder.ts"
import type { Runtime } from "./runtime.ts"
import { makeSession } from "./sessionApi.ts"

type Task = Fiber.Fiber<unknown, unknown>

/** One session, from the look-up of its offsets to its final commit. */
export class LiveSession {
  readonly id: number
  readonly partitions: ReadonlyArray<TopicPartition>
  claims: ReadonlyArray<LiveClaim> = []
  /** When `setup` began, while it runs. */
  settingUpSince: number | undefined
  hasStarted = false
  private readonly holdings: ReadonlyArray<Holding>
  private readonly runtime: Runtime
  private readonly definition: Definition<unknown, never>
  private readonly onStarted: () => void
  private readonly done = Deferred.makeUnsafe<EndCause>()
  private readonly lost = Deferred.makeUnsafe<void>()
  private readonly setupOver = Deferred.makeUnsafe<void>()
  private readonly mayCleanUp = Deferred.makeUnsafe<void>()
  private readonly claimTasks = new Map<LiveClaim, Task>()
  private cause: EndCause | undefined
  private isOpen = true
  private hasFailed = false

  constructor(options: {
    readonly id: number
    readonly holdings: ReadonlyArray<Holding>
    readonly runtime: Runtime
    readonly definition: Definition<unknown, never>
    readonly onStarted: () => void
  }) {
    this.id = options.id
    this.holdings = options.holdings
    this.runtime = options.runtime
    this.definition = options.definition
    this.onStarted = options.onStarted
    this.partitions = options.holdings.map(({ topic, partition }) => ({ topic, partition }))
  }

  get isEnding(): boolean {
    return this.cause !== undefined
  }

  /** Starts the end. A session that is already draining can still be lost. */
  end(cause: EndCause): void {
    const isLost = cause._tag === "Lost"
    if (this.isEnding && !isLost) return
    this.cause = cause
    if (isLost) this.isOpen = false
    for (const claim of this.claims) claim.close(!isLost)
    Deferred.doneUnsafe(this.done, Effect.succeed(cause))
    if (isLost) Deferred.doneUnsafe(this.lost, Effect.void)
  }

  get run(): Effect.Effect<void> {
    return Effect.gen({ self: this }, function* () {
      const { id: sessionId, partitions, runtime } = this
      const located = Effect.forEach(this.holdings, (holding) => Deferred.await(holding.located), { discard: true })
      yield* Effect.raceFirst(located, Deferred.await(this.done))
      if (this.isEnding) return yield* Effect.asVoid(this.commit)

      this.claims = this.holdings.map((holding) => new LiveClaim(holding, runtime))
      this.settingUpSince = runtime.clock.currentTimeMillisUnsafe()
      runtime.emit({ _tag: "SessionStarted", sessionId, claims: partitions })
      const lifecycle = this.fork(yield* Effect.context(), this.lifecycle)
      lifecycle.addObserver(() => Deferred.doneUnsafe(this.setupOver, Effect.void))
      yield* Deferred.await(this.done)

      const drained = yield* this.drain(lifecycle)
      const cleanedUp = yield* this.cleanUp(lifecycle)
      this.isOpen = false
      for (const claim of this.claims) claim.updateMeters()
      const committed = yield* this.commit
      runtime.emit({
        _tag: "SessionEnded",
        sessionId,
        claims: partitions,
        cause: this.cause!,
        drained: drained && cleanedUp,
        committed,
        clean: drained && cleanedUp && committed && !this.hasFailed
      })
    })
  }

  // `setup` and `cleanup` share a fiber, so that the children of `setup` live as long as the session.
  private get lifecycle(): Effect.Effect<void, unknown, Scope.Scope> {
    return Effect.gen({ self: this }, function* () {
      const { claims, id, runtime } = this
      const { lifecycle } = this.definition
      const session = makeSession({ id, claims, runtime, isOpen: () => this.isOpen, done: Deferred.await(this.done) })
      const state = lifecycle.setup === undefined ? undefined : yield* lifecycle.setup(session)
      this.settingUpSince = undefined
      yield* this.startClaims(session, state)
      Deferred.doneUnsafe(this.setupOver, Effect.void)
      yield* Deferred.await(this.mayCleanUp)
      if (lifecycle.cleanup !== undefined) yield* lifecycle.cleanup(session, state)
    })
  }

  // In one step, so that a drain finds every claim that has started, and none starts after it.
  private startClaims(session: Session, state: unknown): Effect.Effect<void> {
    return Effect.map(Effect.context(), (context) => {
      const unplaced = this.holdings.find((holding) => holding.mark === noOffset)
      if (unplaced !== undefined && !this.isEnding)
        return this.fail(Cause.fail(HandlerErrors.noOffset(unplaced, session.groupId)))
      for (const live of this.claims) {
        if (this.isEnding) return
        const claim = live.open()
        offerShortcut(session, claim, (finished) => live.advance(finished))
        const consume = Effect.suspend(() => this.definition.lifecycle.consumeClaim(session, claim, state)).pipe(
          Effect.onError((cause) =>
            this.isOpen && !Cause.hasInterruptsOnly(cause)
              ? HandlerErrors.logFailure(live, session.groupId, cause)
              : Effect.void
          )
        )
        const mustLast = Effect.suspend(() =>
          live.isClosed ? Effect.void : Effect.fail(HandlerErrors.claimReturned(claim))
        )
        this.claimTasks.set(live, this.fork(context, Effect.andThen(consume, mustLast)))
      }
      this.hasStarted = true
      this.onStarted()
    })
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
    this.runtime.fail(
      failures.length > 0 ? Cause.fromReasons(failures) : Cause.fail(HandlerErrors.selfInterrupted(this.partitions))
    )
  }

  /** Waits for `setup` and the claims, and interrupts what is late. False if that cut work short. */
  private drain(lifecycle: Task): Effect.Effect<boolean> {
    return Effect.gen({ self: this }, function* () {
      const { cleanupTimeoutMs, drainTimeoutMs } = this.runtime.settings
      const ended = Effect.flatMap(Deferred.await(this.setupOver), () => Fiber.awaitAll(this.claimTasks.values()))
      if (drainTimeoutMs > 0) yield* within(drainTimeoutMs, Effect.raceFirst(ended, Deferred.await(this.lost)))

      const late = this.lateClaims()
      const inSetup = this.settingUpSince !== undefined && isRunning(lifecycle)
      // Without a drain, even a claim that only waits for messages is still running here.
      const wasBusy = drainTimeoutMs > 0 ? late.length > 0 : late.some((claim) => claim.cursor.hasUnmarked)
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
      const { cleanupTimeoutMs } = this.runtime.settings
      if (this.settingUpSince !== undefined) return !isRunning(lifecycle)
      yield* Deferred.succeed(this.mayCleanUp, undefined)
      if (yield* within(cleanupTimeoutMs, Fiber.await(lifecycle))) return true
      this.fail(Cause.fail(HandlerErrors.slowCleanup(this.partitions, cleanupTimeoutMs)))
      lifecycle.interruptUnsafe()
      return false
    })
  }

  private get commit(): Effect.Effect<boolean> {
    return Effect.suspend(() => {
      if (this.cause?._tag === "Lost") return Effect.succeed(false)
      return this.runtime.commitsMarks
        ? Effect.isSuccess(this.runtime.committer.flush(this.holdings))
        : Effect.succeed(true)
    })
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
