import type { KafkaError } from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import { type Admin, isEager, type Member, type MemberEvent, type Reader } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Queue from "effect/Queue"
import * as Scheduler from "effect/Scheduler"
import type * as Scope from "effect/Scope"
import type { GroupEvent } from "../GroupEvent.ts"
import type { Definition } from "../Handler.ts"
import type { ClaimStatus, MemberState } from "../Status.ts"
import { Budget } from "./budget.ts"
import { Committer } from "./committer.ts"
import { Holding } from "./holding.ts"
import { makeLocator } from "./locator.ts"
import { makeMeters } from "./meters.ts"
import { watchLag, watchStalls } from "./monitors.ts"
import { Pacer } from "./pacer.ts"
import * as Plan from "./plan.ts"
import type { Runtime } from "./runtime.ts"
import { LiveSession } from "./session.ts"
import type { Settings } from "./settings.ts"

// A broker that refuses a commit has evicted the member, and a new assignment follows. Should none, it goes on anyway.
const disownedMs = 15_000

export interface MemberParts {
  readonly settings: Settings
  readonly definition: Definition<unknown, never>
  readonly admin: Admin
  readonly member: Member
  readonly reader: Reader
  /** The services of the caller of `consume`, which the handler runs with. */
  readonly context: Context.Context<never>
  readonly isPaused: (of: TopicPartition) => boolean
  readonly publish: (event: GroupEvent) => void
}

/** The owner of a member's state: one fiber feeds events to the plan and carries out its actions. */
export class LiveMember {
  private readonly parts: MemberParts
  private readonly runtime: Runtime
  // Undefined only asks whether the member has settled.
  private readonly mailbox: Queue.Queue<Plan.Event | undefined>
  private readonly holdings = new Map<string, Holding>()
  private readonly sessions = new Map<number, LiveSession>()
  private readonly tasks = new Set<Fiber.Fiber<unknown, unknown>>()
  private readonly failures = new Map<unknown, Cause.Reason<unknown>>()
  private plan: Plan.State
  private assignments = 0
  // A refused commit and the group itself may both report one loss.
  private lostAfter = 0
  private isDown = false
  private isOver = false

  constructor(parts: MemberParts, mailbox: LiveMember["mailbox"]) {
    const { admin, context, definition, isPaused, member, reader, settings } = parts
    const clock = Context.get(context, Clock.Clock)
    const meters = makeMeters(settings.groupId, context)
    const emit = (event: GroupEvent): void => {
      meters.event(event)
      parts.publish(event)
    }
    const onRefused = (error: KafkaError): void => this.onRefused(error)
    const holdings = (): Iterable<Holding> => (definition.commitsMarks ? this.holdings.values() : [])
    const committer = new Committer({ member, timeoutMs: settings.commitTimeoutMs, holdings, emit, onRefused })
    this.parts = parts
    this.mailbox = mailbox
    this.plan = Plan.initial({ eager: isEager(settings.protocol), perPartition: definition.perPartition })
    this.runtime = {
      settings,
      context,
      clock,
      member,
      reader,
      meters,
      committer,
      commitsMarks: definition.commitsMarks,
      isPaused,
      emit,
      onRefused,
      budget: new Budget(settings.inboxBytes),
      pacer: new Pacer(clock, Context.get(context, Scheduler.Scheduler)),
      locator: makeLocator({ settings, admin, member, committer, emit }),
      fail: (cause) => this.fail(cause)
    }
  }

  get state(): MemberState {
    if (this.plan.stopCause !== undefined) return "stopping"
    if (this.isDown) return "disconnected"
    if (this.assignments === 0) return "joining"
    return this.isSettled ? "running" : "rebalancing"
  }

  get claims(): ReadonlyArray<ClaimStatus> {
    return [...this.sessions.values()]
      .flatMap((session) => session.claims.map((claim) => claim.status))
      .toSorted(Partition.compare)
  }

  followPause(): void {
    for (const session of this.sessions.values()) for (const claim of session.claims) claim.followPause()
  }

  /** Runs until it is interrupted or fails; either way every session has ended, and any failure is in its exit. */
  get run(): Effect.Effect<never, unknown, Scope.Scope> {
    return Effect.uninterruptibleMask((restore) =>
      Effect.gen({ self: this }, function* () {
        const { committer, member, settings } = this.runtime
        const sessions = (): ReadonlyArray<LiveSession> => [...this.sessions.values()]
        this.background(committer.run)
        this.background(watchStalls(this.runtime, sessions))
        this.background(watchLag(this.parts.admin, sessions))
        if (settings.autoCommitMs !== undefined) {
          this.background(Effect.forever(Effect.delay(committer.request(false), settings.autoCommitMs)))
        }
        const listen = Effect.forever(
          Effect.map(member.next, (event) => this.onEvent(event)),
          { disableYield: true }
        )
        this.background(Effect.catch(listen, (error) => Effect.sync(() => this.onMembershipFailed(error))))
        const loop = this.background(this.loop)
        yield* Effect.addFinalizer(() => Effect.sync(() => this.close()))
        // A failure raised while the fiber is being interrupted survives only as a finalizer's.
        return yield* Effect.onExit(restore(Effect.as(Fiber.await(loop), undefined as never)), () => this.finish(loop))
      })
    )
  }

  private finish(loop: Fiber.Fiber<unknown, unknown>): Effect.Effect<void, unknown> {
    const wasInterrupted = !Plan.isFinished(this.plan)
    this.post({ _tag: "Stop", cause: { _tag: "Shutdown" } })
    return Effect.flatMap(Fiber.await(loop), () => {
      if (this.failures.size === 0) return Effect.void
      const cause = Cause.fromReasons([...this.failures.values()])
      // Whoever interrupts a fiber seldom reads its exit.
      const log = wasInterrupted ? Effect.logError("The member failed while it was stopping.", cause) : Effect.void
      return Effect.andThen(Effect.annotateLogs(log, { groupId: this.parts.settings.groupId }), Effect.failCause(cause))
    })
  }

  private close(): void {
    this.isOver = true
    this.forget([...this.holdings.values()])
    for (const task of this.tasks) task.interruptUnsafe()
  }

  private get loop(): Effect.Effect<void> {
    return Effect.gen({ self: this }, function* () {
      while (!Plan.isFinished(this.plan)) {
        const events = (yield* Queue.takeAll(this.mailbox)).filter((event) => event !== undefined)
        if (events.length > 0) {
          const { actions, state } = Plan.step(this.plan, events)
          this.plan = state
          yield* this.perform(actions)
        }
        this.runtime.member.progress?.settled(Queue.sizeUnsafe(this.mailbox) === 0 && this.isSettled)
      }
    })
  }

  private perform(actions: ReadonlyArray<Plan.Action>): Effect.Effect<void> {
    const gained: Array<Holding> = []
    const releases: Array<Effect.Effect<void>> = []
    for (const action of actions) {
      switch (action._tag) {
        case "Start":
          this.start(
            action.id,
            action.claims.map((of) => this.holdings.get(Partition.label(of)) ?? this.hold(of, gained))
          )
          break
        case "End":
          this.sessions.get(action.id)?.end(action.cause)
          break
        case "ForgetMarks":
          this.forget([...this.holdings.values()])
          break
        case "Release":
          this.forget(action.revoked.partitions.flatMap((of) => this.holdings.get(Partition.label(of)) ?? []))
          releases.push(action.revoked.release)
      }
    }
    if (gained.length > 0) this.background(this.runtime.locator.locate(gained))
    return Effect.all(releases, { discard: true })
  }

  private hold(of: TopicPartition, gained: Array<Holding>): Holding {
    const holding = new Holding(of)
    this.holdings.set(Partition.label(of), holding)
    gained.push(holding)
    return holding
  }

  private forget(holdings: ReadonlyArray<Holding>): void {
    for (const holding of holdings) {
      holding.isHeld = false
      this.holdings.delete(Partition.label(holding))
      this.runtime.meters.forget(holding)
    }
    this.runtime.committer.settle()
  }

  private start(id: number, holdings: ReadonlyArray<Holding>): void {
    const { definition } = this.parts
    const session = new LiveSession({
      id,
      holdings,
      runtime: this.runtime,
      definition,
      onStarted: () => this.post(undefined)
    })
    this.sessions.set(id, session)
    this.background(session.run).addObserver(() => {
      this.sessions.delete(id)
      this.post({ _tag: "SessionOver", id })
    })
  }

  private get isSettled(): boolean {
    return Plan.isSettled(this.plan) && [...this.sessions.values()].every((session) => session.hasStarted)
  }

  private onEvent(event: MemberEvent): void {
    const { committer, emit, member } = this.runtime
    member.progress?.settled(false)
    switch (event._tag) {
      case "Down":
      case "Up":
        this.isDown = event._tag === "Down"
        committer.setOutage(event._tag === "Down" ? event.error : undefined)
        emit(event)
        return this.post(undefined)
      case "Lost":
        return this.lose("Lost")
      case "Assigned":
        if (this.assignments++ === 0) emit({ _tag: "Joined" })
    }
    emit({ _tag: event._tag, partitions: event.partitions })
    this.post(event)
  }

  private onRefused(error: KafkaError): void {
    if (error.reason._tag !== "NotOwner") return this.onMembershipFailed(error)
    this.lose("Disowned")
    const seen = this.assignments
    const resume = Effect.sync(() => seen === this.assignments && this.post({ _tag: "Assigned", partitions: [] }))
    this.background(Effect.delay(resume, disownedMs))
  }

  private onMembershipFailed(error: KafkaError): void {
    if (error.reason._tag === "Fenced") this.lose("Lost")
    this.fail(Cause.fail(error))
  }

  // Not left to the loop alone: until its next turn, a session could still mark and commit.
  private lose(_tag: "Lost" | "Disowned"): void {
    const holdings = [...this.holdings.values()]
    this.runtime.member.progress?.settled(false)
    this.post({ _tag })
    if (this.lostAfter !== this.assignments || holdings.length > 0) {
      this.lostAfter = this.assignments
      this.runtime.emit({ _tag: "Lost", partitions: holdings.map(({ topic, partition }) => ({ topic, partition })) })
    }
    for (const session of this.sessions.values()) session.end({ _tag: "Lost" })
    this.forget(holdings)
  }

  private fail(cause: Cause.Cause<unknown>): void {
    for (const reason of cause.reasons) {
      if (reason._tag !== "Interrupt") this.failures.set(reason._tag === "Fail" ? reason.error : reason.defect, reason)
    }
    this.post({ _tag: "Stop", cause: { _tag: "Failed", cause } })
  }

  private post(event: Plan.Event | undefined): void {
    Queue.offerUnsafe(this.mailbox, event)
  }

  /** Starts the SDK's own work, whose failure is the member's. */
  private background(effect: Effect.Effect<unknown, KafkaError>): Fiber.Fiber<unknown, unknown> {
    const task = Effect.runForkWith(this.parts.context)(this.isOver ? Effect.void : effect)
    this.tasks.add(task)
    task.addObserver((exit) => {
      this.tasks.delete(task)
      if (Exit.isFailure(exit) && !Cause.hasInterruptsOnly(exit.cause)) this.fail(exit.cause)
    })
    return task
  }
}
