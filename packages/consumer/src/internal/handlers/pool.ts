/** `eachMessage` with calls that overlap. */
import type { Message } from "@effect-sarama/core/Message"
import * as Partition from "@effect-sarama/core/Partition"
import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import * as MutableList from "effect/MutableList"
import * as Scope from "effect/Scope"
import { stopAll } from "../fibers.ts"
import { millisOf } from "../time.ts"
import { oneByOne } from "./batching.ts"
import { afterWait, type Calls } from "./calls.ts"
import type { Definition } from "./definition.ts"
import * as FinishedAhead from "./finishedAhead.ts"
import { eachMessage, forEachPull } from "./inOrder.ts"
import type { Pooling } from "./pooling.ts"
import { type Contender, Slots } from "./slots.ts"
import type { OpenSession, Source, Watch } from "./source.ts"
import { type Ticket, Tracker } from "./tracker.ts"

// For the whole member: messages that wait for their key are outside `maxBufferBytes`.
const maxQueuedBytes = 32 * 2 ** 20

/** Makes the definitions of `eachMessage`; those from one result share its limit on concurrent calls. */
export const eachMessageWith = (
  pooling: Pooling | undefined
): (<E, R>(calls: Calls<Message, E, R>) => Definition<E, R>) => {
  if (pooling === undefined) return eachMessage
  const slots = new Slots(pooling.concurrency)
  return <E, R>(calls: Calls<Message, E, R>) => ({
    consumeClaim: (open, source) =>
      Effect.flatMap(Effect.context<R>(), (context) => new Pool(calls, pooling, slots, source, context).run(open))
  })
}

interface Job {
  readonly message: Message
  readonly ticket: Ticket
  readonly key: string | undefined
  /** The next job with the same key. */
  successor: Job | undefined
}

const bytesOf = ({ key, value }: Message): number => (key?.length ?? 0) + (value?.length ?? 0)

/** One claim's calls. It pulls only when it has nothing to start, so all that it queues waits for its key. */
class Pool<E, R> implements Contender {
  private readonly user: Calls<Message, E, R>
  private readonly pooling: Pooling
  private readonly slots: Slots
  private readonly source: Source
  private readonly context: Context.Context<R>
  private readonly watch: Watch
  private readonly tracker = new Tracker()
  private readonly lastOfKey = new Map<string, Job>()
  private readonly startable = MutableList.make<Job>()
  private readonly calls = new Set<Fiber.Fiber<unknown, E>>()
  // A Scope that a call left empty serves the next, so that only a call that uses one pays for it.
  private readonly spareScopes: Array<{ scope: Scope.Closeable; context: Context.Context<R | Scope.Scope> }> = []
  private readonly hasRoom = Latch.makeUnsafe(true)
  private readonly isIdle = Latch.makeUnsafe(true)
  private readonly failed = Deferred.makeUnsafe<never, E>()
  /** What the last owner finished, and has not come up yet. */
  private inherited: FinishedAhead.FinishedAhead | undefined
  /** The job that the claim is handing over at this moment. */
  private arriving: Job | undefined
  private queuedBytes = 0
  private highestStarted = -1
  // Once the session ends or a call fails, only messages below this still start.
  private cutOff = Infinity
  private drainEndsAt = Infinity

  constructor(user: Calls<Message, E, R>, pooling: Pooling, slots: Slots, source: Source, context: Context.Context<R>) {
    this.user = user
    this.pooling = pooling
    this.slots = slots
    this.source = source
    this.context = context
    this.watch = source.watchCalls()
    this.inherited = FinishedAhead.decode(source.mark, source.metadata)
    source.onResume = () => this.update()
    // What is queued may be the last copy.
    source.aroundReset = (decide) => Effect.flatMap(this.isIdle.await, () => ((this.inherited = undefined), decide))
  }

  get running(): number {
    return this.calls.size
  }

  run({ drainTimeoutMs, session }: OpenSession): Effect.Effect<void, E, R | Scope.Scope> {
    return Effect.gen({ self: this }, function* () {
      this.slots.contenders++
      yield* Effect.addFinalizer(() => Effect.sync(() => this.slots.contenders--))
      yield* Effect.addFinalizer(() => this.recordFinished())
      yield* Effect.addFinalizer(() => Effect.suspend(() => (this.cut(-1), Effect.orDie(stopAll(this.calls)))))
      // After a failure the other calls may still finish and be marked, until the drain is interrupted.
      yield* Effect.addFinalizer(() => Effect.interruptible(this.isIdle.await))

      const feeder = yield* forEachPull(this.source.run(oneByOne), ([message]) => this.admit(message)).pipe(
        Effect.catchCause((cause) =>
          Cause.hasInterruptsOnly(cause) ? Effect.void : Effect.sync(() => this.onFailure(this.tracker.end, cause))
        ),
        Effect.forkChild
      )
      // Half of the drain is left for the calls that are running by then.
      const stopStarting = Effect.delay(
        Effect.sync(() => this.cut(-1)),
        drainTimeoutMs / 2
      )
      // Running the gaps below the highest offset started lets the mark pass it, whichever client comes next.
      const drain = Effect.flatMap(session.done, (cause) => {
        this.drainEndsAt = this.now() + drainTimeoutMs
        this.cut(cause._tag === "Lost" ? -1 : this.highestStarted)
        return Effect.andThen(Effect.raceFirst(this.isIdle.await, stopStarting), this.isIdle.await)
      })
      yield* Effect.raceFirst(Deferred.await(this.failed), drain).pipe(Effect.ensuring(stopAll([feeder])))
      // A failure of the last call also makes the pool idle, and either fiber may win that race.
      if (Deferred.isDoneUnsafe(this.failed)) yield* Deferred.await(this.failed)
    })
  }

  start(): void {
    const job = MutableList.take(this.startable) as Job
    const { message } = job
    const spare = this.spareScopes.pop() ?? this.makeScope()
    const { context, scope } = spare
    let hasRun = false
    const work = Effect.suspend(() => {
      if (this.isDraining && this.now() + 1.25 * this.source.slowCallMs > this.drainEndsAt) this.cut(-1)
      if (this.source.isPaused || message.offset >= this.cutOff) return Effect.void
      hasRun = true
      this.queuedBytes -= bytesOf(message)
      this.highestStarted = Math.max(this.highestStarted, message.offset)
      const { f, recover } = this.user
      const call = Effect.suspend(() => f(message))
      const close = (exit: Exit.Exit<unknown, E>) =>
        scope.state._tag === "Empty" ? undefined : Scope.closeUnsafe(scope, exit)
      const closed = Effect.onExitPrimitive(call, close)
      return this.watch(
        message.offset,
        recover ? Effect.catchCause(closed, (cause) => recover(message, cause)) : closed
      )
    })
    // The claim paces what it hands over. Any other call waits a turn, or a key's whole queue could run in this one.
    const isPaced = job === this.arriving
    const call = Effect.runForkWith(context)(
      Effect.withFiber((fiber) => {
        // Before `f` runs, since it may end the session.
        this.calls.add(fiber as Fiber.Fiber<unknown, E>)
        this.isIdle.closeUnsafe()
        return isPaced ? work : Effect.andThen(Effect.yieldNow, work)
      })
    )
    // Here too, since a scheduler may make the fiber yield before its first step.
    this.calls.add(call)
    call.addObserver((exit) => {
      this.calls.delete(call)
      this.slots.release()
      if (scope.state._tag === "Empty") this.spareScopes.push(spare)
      if (Exit.isFailure(exit)) this.onFailure(message.offset, exit.cause)
      else if (hasRun) this.onSuccess(job)
      else if (message.offset < this.cutOff) MutableList.prepend(this.startable, job)
      this.update()
    })
    this.update()
  }

  private get isDraining(): boolean {
    return this.drainEndsAt !== Infinity
  }

  private now(): number {
    return millisOf(Context.get(this.context, Clock.Clock))
  }

  private makeScope(): Pool<E, R>["spareScopes"][number] {
    const scope = Scope.makeUnsafe()
    return { scope, context: Context.add(this.context, Scope.Scope, scope) }
  }

  private admit(message: Message): Effect.Effect<void, E, R> {
    if (this.cutOff !== Infinity) return Effect.never
    const { offset } = message
    const { inherited, source, user } = this
    if (inherited?.offsets.delete(offset) && this.leaderEpochOf(offset) <= inherited.leaderEpoch) {
      this.finish(this.tracker.add(offset))
      return Effect.void
    }
    if (user.before === undefined) return this.add(message)
    return afterWait<unknown, E, R, void, never, never>(source, offset, user.before(message), () => this.add(message))
  }

  private add(message: Message): Effect.Effect<void> {
    if (this.cutOff !== Infinity) return Effect.never
    const ticket = this.tracker.add(message.offset)
    // Latin-1 maps each byte to one character, so keys are equal exactly when their bytes are.
    const key = this.pooling.byKey ? message.key?.toString("latin1") : undefined
    const job: Job = { message, ticket, key, successor: undefined }
    const predecessor = key === undefined ? undefined : this.lastOfKey.get(key)
    if (key !== undefined) this.lastOfKey.set(key, job)
    if (predecessor === undefined) MutableList.append(this.startable, job)
    else predecessor.successor = job
    this.queuedBytes += bytesOf(message)
    this.arriving = job
    this.update()
    this.arriving = undefined
    return this.hasRoom.await
  }

  private finish(ticket: Ticket): void {
    const mark = this.tracker.finish(ticket)
    if (mark !== undefined) this.source.finish(this.tracker.finishedUpTo, undefined, mark)
  }

  private onSuccess({ key, successor, ticket }: Job): void {
    this.finish(ticket)
    if (key === undefined) return
    if (successor === undefined) this.lastOfKey.delete(key)
    else if (successor.message.offset < this.cutOff) MutableList.append(this.startable, successor)
  }

  private onFailure(offset: number, cause: Cause.Cause<E>): void {
    // In this order, or a pool that is draining would look idle, and end well.
    Deferred.doneUnsafe(this.failed, Effect.failCause(cause))
    this.cut(offset)
  }

  private cut(offset: number): void {
    this.cutOff = Math.min(this.cutOff, offset)
    MutableList.filter(this.startable, (job) => job.message.offset < this.cutOff)
    this.update()
  }

  private leaderEpochOf(offset: number): number {
    return this.source.placeAt(offset + 1).previous?.leaderEpoch ?? -1
  }

  private recordFinished(): Effect.Effect<void> {
    const { inherited, source, tracker } = this
    const finished = [...tracker.finishedAhead()]
    const unseen = [...(inherited?.offsets ?? [])].filter((offset) => offset >= Math.max(tracker.end, source.mark))
    if (finished.length + unseen.length === 0) return Effect.void
    const leaderEpoch = unseen.length > 0 ? inherited!.leaderEpoch : this.leaderEpochOf(finished.at(-1)!)
    const text = FinishedAhead.encode(source.mark, { offsets: new Set([...finished, ...unseen]), leaderEpoch })
    if (text !== undefined) return Effect.sync(() => source.finish(source.mark, text))
    source.leavesRepeats = true
    return Effect.logWarning(
      `${finished.length} finished messages of ${Partition.label(source)} will be repeated: a commit cannot list so many. Lower maxAhead.`
    )
  }

  private update(): void {
    const { pooling, slots, source, startable } = this
    if (this.isDraining && source.isPaused) MutableList.clear(startable)
    slots.want(this, startable.length > 0 && !source.isPaused)
    const hasRoom =
      startable.length === 0 &&
      this.tracker.size < pooling.maxAhead &&
      this.queuedBytes < maxQueuedBytes / slots.contenders
    if (!hasRoom) this.hasRoom.closeUnsafe()
    if (this.calls.size + startable.length > 0) this.isIdle.closeUnsafe()
    else this.isIdle.openUnsafe()
    if (hasRoom) this.hasRoom.openUnsafe()
  }
}
