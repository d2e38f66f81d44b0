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
import type { GroupEvent } from "../../GroupEvent.ts"
import type { ClaimStatus, MemberState } from "../../Status.ts"
import { definitionFor } from "../handlers/byTopic.ts"
import type { Definition } from "../handlers/definition.ts"
import { Budget } from "../partition/budget.ts"
import { type Host as ClaimHost, LiveClaim } from "../partition/claim.ts"
import { Committer } from "../partition/committer.ts"
import { makeLocator } from "../partition/locator.ts"
import { Offsets } from "../partition/offsets.ts"
import { Pacer } from "../partition/pacer.ts"
import { type Host as SessionHost, LiveSession } from "../session/session.ts"
import type { Group } from "../session/sessionApi.ts"
import type { Observe } from "../shared/observer.ts"
import type { Meters } from "./meters.ts"
import { watchLag, watchStalls } from "./monitors.ts"
import * as Plan from "./plan.ts"
import type { Settings } from "./settings.ts"

// A broker that refuses a commit has evicted the member, and a new assignment follows. Should none, it goes on anyway.
const reassignmentMs = 15_000
// A look-up of where partitions start counts as an outage after this.
const lookUpMs = 10_000

export interface Clients {
  readonly admin: Admin
  readonly member: Member
  readonly reader: Reader
}

/** What a member has from the caller of `consume`. */
export interface Caller {
  readonly definition: Definition
  /** The services that the handler runs with. */
  readonly context: Context.Context<never>
  readonly meters: Meters
  readonly observe: Observe
  readonly isPaused: (of: TopicPartition) => boolean
  readonly emit: (event: GroupEvent) => void
}

/** The owner of a member's state: one fiber feeds events to the plan and carries out its actions. */
export class LiveMember {
  private readonly settings: Settings
  private readonly clients: Clients
  private readonly caller: Caller
  private readonly group: Group
  private readonly sessionHost: SessionHost
  // Undefined only asks whether the member's state has changed.
  private readonly mailbox: Queue.Queue<Plan.Event | undefined>
  private readonly owned = new Map<string, Offsets>()
  private readonly sessions = new Map<number, LiveSession>()
  private readonly unreadable = new Set<LiveClaim>()
  private readonly tasks = new Set<Fiber.Fiber<unknown, unknown>>()
  private readonly failures = new Map<unknown, Cause.Reason<unknown>>()
  private plan: Plan.State
  private assignments = 0
  // A refused commit and the group itself may both report one loss.
  private lostAfter = 0
  private lateLookUps = 0
  private isDown = false
  private isOver = false

  constructor(settings: Settings, clients: Clients, caller: Caller, mailbox: LiveMember["mailbox"]) {
    const { admin, member, reader } = clients
    const { context, definition, emit, isPaused, meters, observe } = caller
    const { cleanupTimeoutMs, drainTimeoutMs, groupId, maxBatchSize, outOfRange } = settings
    this.settings = settings
    this.clients = clients
    this.caller = caller
    this.mailbox = mailbox
    this.plan = Plan.initial({ eager: isEager(settings.protocol), perPartition: !definition.oneSession })

    const onRefused = (error: KafkaError): void => this.onRefused(error)
    const owned = (): Iterable<Offsets> => this.owned.values()
    const committer = new Committer({ member, admin, timeoutMs: settings.commitTimeoutMs, owned, emit, onRefused })
    const { isolation } = settings.reader
    const initialOffset = (topic: string) => definitionFor(definition, topic).initialOffset ?? settings.initialOffset
    const locator = makeLocator({ groupId, initialOffset, outOfRange, isolation, admin, member, committer, emit })
    this.group = { groupId, membership: member.membership, committer, locator, emit, observe, onRefused }

    const fetching = { reader, context, budget: new Budget(settings.bufferBytes) }
    const claimHost: ClaimHost = {
      pacer: new Pacer(Context.get(context, Clock.Clock), Context.get(context, Scheduler.Scheduler)),
      maxBatchSize,
      observe,
      isPaused,
      reset: locator.reset,
      onHandled: meters.handled,
      onStatus: (claim) => this.onClaimStatus(claim),
      fail: (cause) => this.fail(cause)
    }
    this.sessionHost = {
      drainTimeoutMs,
      cleanupTimeoutMs,
      makeClaim: (offsets) => new LiveClaim(offsets, fetching, claimHost),
      onStarted: ({ claims }) => {
        for (const claim of claims) member.progress?.marked(claim, claim.mark)
        this.post(undefined)
      },
      onHandlerFailed: (cause) => {
        this.fail(cause)
        member.progress?.failed(cause)
      }
    }
  }

  get state(): MemberState {
    if (this.plan.stopCause !== undefined) return "stopping"
    if (this.isDown || this.unreadable.size + this.lateLookUps > 0) return "disconnected"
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
        const { settings } = this
        const { admin, member } = this.clients
        const { committer } = this.group
        const sessions = (): ReadonlyArray<LiveSession> =>
          [...this.sessions.values()].filter(({ isEnding }) => !isEnding)
        this.background(committer.run)
        this.background(watchStalls(settings.stallTimeoutMs, sessions))
        this.background(watchLag(admin, this.caller.meters, sessions))
        if (settings.autoCommitMs !== undefined) this.background(committer.every(settings.autoCommitMs))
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
      return Effect.andThen(Effect.annotateLogs(log, { groupId: this.settings.groupId }), Effect.failCause(cause))
    })
  }

  private close(): void {
    this.isOver = true
    this.forget([...this.owned.values()])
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
        this.caller.meters.state(this.state)
        this.clients.member.progress?.settled(Queue.sizeUnsafe(this.mailbox) === 0 && this.isSettled)
      }
    })
  }

  private perform(actions: ReadonlyArray<Plan.Action>): Effect.Effect<void> {
    const gained: Array<Offsets> = []
    const releases: Array<Effect.Effect<void>> = []
    for (const action of actions) {
      switch (action._tag) {
        case "Start":
          this.start(
            action.id,
            action.claims.map((of) => this.owned.get(Partition.label(of)) ?? this.gain(of, gained))
          )
          break
        case "End":
          this.sessions.get(action.id)?.end(action.cause)
          break
        case "ForgetMarks":
          this.forget([...this.owned.values()])
          break
        case "Release":
          this.forget(action.revoked.partitions.flatMap((of) => this.owned.get(Partition.label(of)) ?? []))
          releases.push(action.revoked.release)
      }
    }
    if (gained.length > 0) this.background(this.locate(gained))
    return Effect.all(releases, { discard: true })
  }

  private locate(gained: ReadonlyArray<Offsets>): Effect.Effect<void, KafkaError> {
    const count = (change: number) => Effect.sync(() => ((this.lateLookUps += change), this.post(undefined)))
    const late = Effect.acquireUseRelease(
      count(1),
      () => Effect.never,
      () => count(-1)
    )
    return Effect.raceFirst(this.group.locator.locate(gained), Effect.delay(late, lookUpMs))
  }

  private gain(of: TopicPartition, gained: Array<Offsets>): Offsets {
    const { isTransactional = false } = definitionFor(this.caller.definition, of.topic)
    const offsets = new Offsets(of, isTransactional, this.clients.member.progress, this.group.committer.onUncommitted)
    this.owned.set(Partition.label(of), offsets)
    gained.push(offsets)
    return offsets
  }

  private forget(partitions: ReadonlyArray<Offsets>): void {
    for (const offsets of partitions) {
      offsets.released()
      this.owned.delete(Partition.label(offsets))
      this.caller.meters.forget(offsets)
    }
    this.group.committer.settle()
  }

  private start(id: number, owned: ReadonlyArray<Offsets>): void {
    const definition = definitionFor(this.caller.definition, owned[0]?.topic ?? "")
    const session = new LiveSession(id, owned, definition, this.group, this.sessionHost)
    this.sessions.set(id, session)
    this.background(session.run).addObserver(() => {
      session.claims.forEach(this.caller.meters.update)
      this.sessions.delete(id)
      this.post({ _tag: "SessionOver", id })
    })
  }

  private get isSettled(): boolean {
    return Plan.isSettled(this.plan) && [...this.sessions.values()].every((session) => session.hasStarted)
  }

  private onEvent(event: MemberEvent): void {
    const { committer, emit } = this.group
    this.clients.member.progress?.settled(false)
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

  private onClaimStatus(claim: LiveClaim): void {
    const { error } = claim.buffer
    this.caller.meters.update(claim)
    if (this.unreadable.has(claim) === (error !== undefined)) return
    if (!this.unreadable.delete(claim)) this.unreadable.add(claim)
    this.post(undefined)
    // One warning and one all-clear, however many partitions an outage takes.
    if (claim.isClosed || claim.isPaused || this.unreadable.size !== (error === undefined ? 0 : 1)) return
    const log = error
      ? Effect.logWarning(`${Partition.label(claim)} cannot be read; retrying. ${error.message}`)
      : Effect.logInfo("Every partition can be read again.")
    this.background(Effect.annotateLogs(log, { groupId: this.settings.groupId }))
  }

  private onRefused(error: KafkaError): void {
    if (error.reason._tag !== "NotOwner") return this.onMembershipFailed(error)
    this.lose("Refused")
    const seen = this.assignments
    const resume = Effect.sync(() => seen === this.assignments && this.post({ _tag: "Assigned", partitions: [] }))
    this.background(Effect.delay(resume, reassignmentMs))
  }

  private onMembershipFailed(error: KafkaError): void {
    if (error.reason._tag === "Fenced") this.lose("Lost")
    this.fail(Cause.fail(error))
  }

  // Not left to the loop alone: until its next turn, a session could still mark and commit.
  private lose(_tag: "Lost" | "Refused"): void {
    const partitions = [...this.owned.values()]
    this.clients.member.progress?.settled(false)
    this.post({ _tag })
    if (this.lostAfter !== this.assignments || partitions.length > 0) {
      this.lostAfter = this.assignments
      this.caller.emit({ _tag: "Lost", partitions: partitions.map(({ topic, partition }) => ({ topic, partition })) })
    }
    for (const session of this.sessions.values()) session.end({ _tag: "Lost" })
    this.forget(partitions)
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
    const task = Effect.runForkWith(this.caller.context)(this.isOver ? Effect.void : effect)
    this.tasks.add(task)
    task.addObserver((exit) => {
      this.tasks.delete(task)
      if (Exit.isFailure(exit) && !Cause.hasInterruptsOnly(exit.cause)) this.fail(exit.cause)
    })
    return task
  }
}
