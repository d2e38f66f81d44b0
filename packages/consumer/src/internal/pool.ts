import * as Check from "@effect-sarama/core/internal/shared/check"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import type * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import * as MutableList from "effect/MutableList"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import type { Claim, Watch } from "../Claim.ts"
import type { EachMessageOptions } from "../Handler.ts"
import type { Session } from "../Session.ts"
import { stopAll } from "./fibers.ts"
import { type Contender, Slots } from "./slots.ts"
import { type Ticket, Tracker } from "./tracker.ts"

// For the whole member: messages that wait for their key are outside `maxBufferBytes`.
const maxQueuedBytes = 32 * 2 ** 20

/** `EachMessageOptions` after validation. */
export interface Pooling {
  readonly byKey: boolean
  readonly concurrency: number
  readonly maxAhead: number
}

/** Undefined where each partition simply takes one message after another. */
export const poolingOf = (options: EachMessageOptions): Pooling | undefined => {
  Check.options("eachMessage options", options, ["ordering", "concurrency", "maxAhead"])
  const ordering = Check.oneOf("ordering", options.ordering ?? "partition", ["partition", "key", "none"])
  const asked = options.concurrency ?? (ordering === "partition" ? "unbounded" : 16)
  const concurrency = asked === "unbounded" ? Infinity : Check.integer("concurrency", asked, 1)
  const maxAhead = Check.integer("maxAhead", options.maxAhead ?? Math.max(1000, asked === "unbounded" ? 0 : asked), 1)
  if (ordering !== "partition") return { byKey: ordering === "key", concurrency, maxAhead }
  return concurrency === Infinity ? undefined : { byKey: false, concurrency, maxAhead: 1 }
}

type Call<E, R> = (message: Message) => Effect.Effect<unknown, E, R>

/** Makes the `consumeClaim` of one member, whose claims share the slots. */
export const makePool = <E, R>(
  f: Call<E, R>,
  pooling: Pooling
): ((session: Session, claim: Claim) => Effect.Effect<void, E | KafkaError, R | Scope.Scope>) => {
  const slots = new Slots(pooling.concurrency)
  return Effect.fnUntraced(function* (session, claim) {
    const context = yield* Effect.context<R>()
    const watch = yield* claim.watchCalls
    yield* new Pool({ f, pooling, slots, session, claim, watch, context }).run
  })
}

interface Job {
  readonly message: Message
  readonly ticket: Ticket
  readonly tracker: Tracker
  readonly key: string | undefined
  /** The next job with the same key. */
  successor: Job | undefined
}

const bytesOf = ({ key, value }: Message): number => (key?.length ?? 0) + (value?.length ?? 0)

/** One claim's calls. It pulls only when it has nothing to start, so all that it queues waits for its key. */
class Pool<E, R> implements Contender {
  private readonly options: {
    readonly f: Call<E, R>
    readonly pooling: Pooling
    readonly slots: Slots
    readonly session: Session
    readonly claim: Claim
    readonly watch: Watch
    readonly context: Context.Context<R>
  }
  private tracker = new Tracker()
  private readonly lastOfKey = new Map<string, Job>()
  private readonly startable = MutableList.make<Job>()
  private readonly calls = new Set<Fiber.Fiber<unknown, E | KafkaError>>()
  private readonly hasRoom = Latch.makeUnsafe(true)
  private readonly isIdle = Latch.makeUnsafe(true)
  private readonly failed = Deferred.makeUnsafe<never, E | KafkaError>()
  /** The job that the claim is handing over at this moment. */
  private arriving: Job | undefined
  private queuedBytes = 0
  private highestStarted = -1
  // Once the session ends or a call fails, only messages below this still start.
  private cutOff = Infinity

  constructor(options: Pool<E, R>["options"]) {
    this.options = options
  }

  get running(): number {
    return this.calls.size
  }

  get run(): Effect.Effect<void, E | KafkaError, Scope.Scope> {
    return Effect.gen({ self: this }, function* () {
      const { claim, session, slots } = this.options
      slots.contenders++
      yield* Effect.addFinalizer(() =>
        Effect.andThen(
          this.abandon,
          Effect.sync(() => slots.contenders--)
        )
      )
      // After a failure the other calls may still finish and be marked, until the drain is interrupted.
      yield* Effect.addFinalizer(() => Effect.interruptible(this.isIdle.await))

      const feed = Stream.runForEach(claim.messages, (message) => this.add(message))
      const feeder = yield* Effect.forkChild(feed)
      // Running the gaps below the highest offset started lets the mark pass it, so that nothing is repeated.
      const drain = Effect.flatMap(session.done, (cause) => {
        this.cut(cause._tag === "Lost" ? -1 : this.highestStarted)
        return this.isIdle.await
      })
      yield* Effect.raceFirst(Deferred.await(this.failed), drain).pipe(Effect.ensuring(stopAll([feeder])))
      // A failure of the last call also makes the pool idle, and either fiber may win that race.
      if (Deferred.isDoneUnsafe(this.failed)) yield* Deferred.await(this.failed)
    })
  }

  start(): void {
    const { claim, context, f, session, watch } = this.options
    const job = MutableList.take(this.startable) as Job
    const { message, ticket, tracker } = job
    this.queuedBytes -= bytesOf(message)
    this.highestStarted = Math.max(this.highestStarted, message.offset)
    const work = Effect.flatMap(
      watch(
        message,
        Effect.suspend(() => f(message))
      ),
      () => {
        const mark = tracker.finish(ticket)
        return mark === undefined || tracker !== this.tracker ? Effect.void : session.markOffset(claim, mark)
      }
    )
    // The claim paces what it hands over. Any other call waits a turn, or a key's whole queue could run in this one.
    const isPaced = job === this.arriving
    const call = Effect.runForkWith(context)(
      Effect.withFiber((fiber) => {
        // Before `f` runs, since it may end the session.
        this.calls.add(fiber as Fiber.Fiber<unknown, E | KafkaError>)
        this.isIdle.closeUnsafe()
        return isPaced ? work : Effect.andThen(Effect.yieldNow, work)
      })
    )
    // Here too, since a scheduler may make the fiber yield before its first step.
    this.calls.add(call)
    call.addObserver((exit) => {
      this.calls.delete(call)
      this.options.slots.release()
      if (Exit.isSuccess(exit)) this.passKeyOn(job)
      else this.onFailure(job, exit.cause)
      this.update()
    })
    this.update()
  }

  private add(message: Message): Effect.Effect<void> {
    if (this.cutOff !== Infinity) return Effect.never
    // The log was cut: what is still running says nothing about the offsets that come now.
    if (message.offset < this.tracker.end) this.tracker = new Tracker()
    const { tracker } = this
    // Latin-1 maps each byte to one character, so keys are equal exactly when their bytes are.
    const key = this.options.pooling.byKey ? message.key?.toString("latin1") : undefined
    const job: Job = { message, tracker, ticket: tracker.add(message.offset), key, successor: undefined }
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

  private passKeyOn({ key, successor }: Job): void {
    if (key === undefined) return
    if (successor === undefined) this.lastOfKey.delete(key)
    else if (successor.message.offset < this.cutOff) MutableList.append(this.startable, successor)
  }

  private onFailure(job: Job, cause: Cause.Cause<E | KafkaError>): void {
    // In this order, or a pool that is draining would look idle, and end well.
    Deferred.doneUnsafe(this.failed, Effect.failCause(cause))
    this.cut(job.message.offset)
  }

  private cut(offset: number): void {
    this.cutOff = Math.min(this.cutOff, offset)
    MutableList.filter(this.startable, (job) => job.message.offset < this.cutOff)
    this.update()
  }

  private get abandon(): Effect.Effect<void> {
    return Effect.suspend(() => {
      this.cut(-1)
      return Effect.orDie(stopAll(this.calls))
    })
  }

  private update(): void {
    const { pooling, slots } = this.options
    slots.want(this, this.startable.length > 0)
    const hasRoom =
      this.startable.length === 0 &&
      this.tracker.size < pooling.maxAhead &&
      this.queuedBytes < maxQueuedBytes / slots.contenders
    if (!hasRoom) this.hasRoom.closeUnsafe()
    if (this.calls.size + this.startable.length > 0) this.isIdle.closeUnsafe()
    else this.isIdle.openUnsafe()
    if (hasRoom) this.hasRoom.openUnsafe()
  }
}
