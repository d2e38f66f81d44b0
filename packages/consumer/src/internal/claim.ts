import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Message } from "@effect-sarama/core/Message"
import type { NonEmptyReadonlyArray } from "effect/Array"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type * as Pull from "effect/Pull"
import * as Stream from "effect/Stream"
import type { BatchOptions, Claim } from "../Claim.ts"
import type { ClaimStatus } from "../Status.ts"
import { Activity, type Work } from "./activity.ts"
import { batchingOf, batchOptionNames } from "./batching.ts"
import { Cursor } from "./cursor.ts"
import type { Holding } from "./holding.ts"
import type { Runtime } from "./runtime.ts"

type Messages = NonEmptyReadonlyArray<Message>

/** One run of one of a claim's streams. */
interface Run {
  readonly maxSize: number
  readonly maxWaitMs: number
  /** Set while a partial batch waits to fill. */
  flushAt: number | undefined
}

/** A claim as its session sees it: it serves the handler's pulls from the cursor, and knows how the handler is doing. */
export class LiveClaim {
  readonly cursor: Cursor
  readonly activity: Activity
  isStalled = false
  private readonly runtime: Runtime
  private phase: "new" | "open" | "closed" = "new"
  private isPaused = false
  private run: Run | undefined
  private changes = 0
  private sleepers: Array<() => void> = []

  constructor(holding: Holding, runtime: Runtime) {
    this.runtime = runtime
    this.activity = new Activity(runtime.clock)
    this.cursor = new Cursor(holding, runtime, () => this.wake())
  }

  /** Starts reading at the mark, and gives the handler's view. */
  open(): Claim {
    const { activity, cursor, runtime } = this
    const { topic, partition, mark, metadata } = cursor.holding
    const { maxBatchSize } = runtime.settings
    this.phase = "open"
    runtime.budget.inboxes++
    runtime.member.progress?.marked(cursor.holding, mark)
    cursor.rewind()
    this.followPause()
    const batches = (maxSize: number, maxWaitMs: number): Stream.Stream<Messages> =>
      this.stream(maxSize, maxWaitMs, (pull) => Effect.map(pull, (batch) => [batch]))
    const checked = (options: BatchOptions): Stream.Stream<Messages> => {
      Check.options("batch options", options, batchOptionNames)
      const { maxSize = maxBatchSize, maxWaitMs } = batchingOf(options)
      return batches(maxSize, maxWaitMs)
    }
    return {
      topic,
      partition,
      initialOffset: mark,
      metadata,
      get highWaterMark() {
        return Math.max(cursor.inbox.highWaterMark, cursor.position)
      },
      // One message to an array, because a stream can only stop, pause or seek between arrays.
      messages: this.stream(1, 0, (pull) => pull),
      batches: batches(maxBatchSize, 0),
      batchesOf: (options) =>
        Stream.unwrap(
          this.orFailMember(
            Check.run(() => checked(options)),
            Stream.empty
          )
        ),
      watchCalls: Effect.sync(() => activity.watchCalls())
    }
  }

  /** Ends the streams; with `flush`, a batch that was waiting to fill is still handed over. */
  close(flush: boolean): void {
    if (this.phase === "open") this.runtime.budget.inboxes--
    this.phase = "closed"
    this.cursor.close(flush && !this.isPaused && this.run?.flushAt !== undefined)
    this.wake()
  }

  followPause(): void {
    if (this.phase !== "open") return
    const wasPaused = this.isPaused
    this.isPaused = this.runtime.isPaused(this.cursor.holding)
    if (wasPaused && !this.isPaused) this.activity.onResume()
    this.cursor.inbox.setWanted(!this.isPaused)
    this.wake()
  }

  mark(next: number, metadata: string | undefined, now: number = this.runtime.pacer.now()): void {
    const { cursor, runtime } = this
    if (!cursor.mark(next, metadata)) return
    this.activity.progressAt = now
    if (!runtime.commitsMarks) cursor.holding.committed = cursor.holding.mark
  }

  /** `markMessage` and a pull of `messages` in one, for a handler that holds one message at a time. */
  advance(finished: Message): Message | undefined {
    const { activity, cursor } = this
    const now = this.runtime.pacer.now()
    if (cursor.isCurrent(finished)) this.mark(finished.offset + 1, undefined, now)
    if (!this.isReady(1, now)) return undefined
    const message = cursor.takeOne()
    activity.onPull(now)
    activity.onHandOver(now, message.offset)
    return message
  }

  get isClosed(): boolean {
    return this.phase === "closed"
  }

  /** The work that counts towards `stallTimeout`. */
  get work(): Work | undefined {
    return this.phase === "new" || this.isPaused ? undefined : this.activity.oldestWork(this.cursor)
  }

  get lag(): number {
    return Math.max(0, this.cursor.inbox.highWaterMark - this.cursor.holding.mark)
  }

  get status(): ClaimStatus {
    const { cursor, work } = this
    const { topic, partition, mark, committed } = cursor.holding
    const busy = work !== undefined || cursor.hasBuffered
    return {
      topic,
      partition,
      state: this.isStalled ? "stalled" : this.isPaused ? "paused" : busy ? "working" : "idle",
      position: cursor.position,
      mark,
      committed,
      highWaterMark: mark + this.lag,
      lag: this.lag,
      bufferedBytes: cursor.inbox.bytes,
      held: work && { offset: work.offset, forMillis: this.runtime.clock.currentTimeMillisUnsafe() - work.since }
    }
  }

  updateMeters(): void {
    const { meters } = this.runtime
    const mean = this.activity.takeMeanMillis()
    if (mean !== undefined) meters.handlingTime(mean)
    meters.lag(this.cursor.holding, this.lag)
  }

  private stream<A>(
    maxSize: number,
    maxWaitMs: number,
    shape: (pull: Pull.Pull<Messages>) => Pull.Pull<NonEmptyReadonlyArray<A>>
  ): Stream.Stream<A> {
    const begin = Effect.sync(() => {
      const run: Run = { maxSize, maxWaitMs, flushAt: undefined }
      this.run = run
      if (this.phase === "open") this.cursor.rewind()
      else this.cursor.close(false)
      this.wake()
      return shape(Effect.suspend(() => this.pull(run)))
    })
    return Stream.fromPull(begin)
  }

  private pull(run: Run): Pull.Pull<Messages> {
    const now = this.runtime.pacer.now()
    this.activity.onPull(now)
    if (this.run === run && this.isReady(run.maxSize, now)) return this.handOver(run, now)
    this.activity.isPulling = true
    return Effect.onExitPrimitive(this.serve(run), () => {
      if (this.run === run) this.activity.isPulling = false
      return undefined
    })
  }

  private isReady(count: number, now: number): boolean {
    return this.cursor.available >= count && !this.isPaused && this.runtime.pacer.allows(now)
  }

  private serve(run: Run): Pull.Pull<Messages> {
    const { cursor, runtime } = this
    const now = runtime.clock.currentTimeMillisUnsafe()
    const after = (wait: Effect.Effect<unknown>): Pull.Pull<Messages> => Effect.flatMap(wait, () => this.serve(run))
    if (this.run !== run) return Cause.done()
    if (this.phase === "closed") {
      if (cursor.available > 0) return this.handOver(run, now)
      cursor.discardTaken()
      return Cause.done()
    }
    if (!runtime.pacer.allows(now)) return after(this.nextTurn)
    if (this.isPaused) return after(this.nextChange)
    if (cursor.available >= run.maxSize) return this.handOver(run, now)

    if (cursor.discardTaken()) this.updateMeters()
    const decode = cursor.decodeNext()
    if (decode !== undefined) return after(this.orFailMember(decode, undefined))
    if (cursor.available === 0) {
      run.flushAt = undefined
      return after(this.nextChange)
    }
    run.flushAt ??= now + run.maxWaitMs
    if (now >= run.flushAt || cursor.inbox.isFull) return this.handOver(run, now)
    return after(Effect.timeoutOption(this.nextChange, Math.min(run.flushAt - now, run.maxWaitMs)))
  }

  private handOver(run: Run, now: number): Pull.Pull<Messages> {
    const messages = run.maxSize === 1 ? [this.cursor.takeOne()] : this.cursor.take(run.maxSize)
    run.flushAt = undefined
    this.activity.onHandOver(now, messages[0]!.offset)
    return Effect.succeed(messages as unknown as Messages)
  }

  // The streams have no error of their own, so that a handler's `retry` or `catch` cannot hide one.
  private orFailMember<A>(effect: Effect.Effect<A, unknown>, fallback: A): Effect.Effect<A> {
    return Effect.catch(effect, (error) => {
      this.runtime.fail(Cause.fail(error))
      this.close(false)
      return Effect.succeed(fallback)
    })
  }

  private readonly nextTurn = Effect.callback<void>((resume) => this.runtime.pacer.enqueue(() => resume(Effect.void)), {
    blockedOn: this
  })

  private get nextChange(): Effect.Effect<void> {
    const seen = this.changes
    return Effect.callback(
      (resume) => {
        const sleeper = (): void => resume(Effect.void)
        // The fiber may have yielded between deciding to wait and getting here.
        if (this.changes !== seen) return sleeper()
        this.sleepers.push(sleeper)
        return Effect.sync(() => (this.sleepers = this.sleepers.filter((other) => other !== sleeper)))
      },
      { blockedOn: this }
    )
  }

  private wake(): void {
    this.changes++
    for (const sleeper of this.sleepers.splice(0)) this.runtime.pacer.enqueue(sleeper)
  }
}
