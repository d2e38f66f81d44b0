import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Io, Place } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Pull from "effect/Pull"
import type { ClaimStatus } from "../../Status.ts"
import type { Batching } from "../handlers/batching.ts"
import type { Messages, Run, Source, Watch } from "../handlers/source.ts"
import type { Observe } from "../shared/observer.ts"
import { millisOf } from "../time.ts"
import { Activity, type Work } from "./activity.ts"
import { FetchBuffer, type Fetching } from "./buffer.ts"
import { Cursor } from "./cursor.ts"
import type { Offsets } from "./offsets.ts"
import type { Pacer } from "./pacer.ts"
import { Signal } from "./signal.ts"

/** What a claim needs from its member, and tells it. */
export interface Host {
  readonly pacer: Pacer
  readonly maxBatchSize: number
  readonly observe: Observe
  readonly isPaused: (of: TopicPartition) => boolean
  /** Applies `outOfRange`, and gives the offset to go on from. */
  readonly reset: (of: TopicPartition, offset: number, error: KafkaError) => Io<number>
  /** The first `count` of the messages were handed over. */
  readonly onHandled: (claim: LiveClaim, messages: ReadonlyArray<Message>, count: number) => void
  /** An outage of the partition has begun or ended, or its lag has become known. */
  readonly onStatus: (claim: LiveClaim) => void
  readonly fail: (cause: Cause.Cause<unknown>) => void
}

interface RunState {
  readonly maxSize: number
  readonly maxWaitMs: number
  /** Set while a partial batch waits to fill. */
  flushAt: number | undefined
}

/** One partition for one session: it delivers the buffer's messages, and takes the marks. */
export class LiveClaim implements Source {
  readonly topic: string
  readonly partition: number
  readonly offsets: Offsets
  readonly buffer: FetchBuffer
  readonly activity: Activity
  isPaused = false
  isStalled = false
  leavesRepeats = false
  onResume: Source["onResume"]
  aroundReset: Source["aroundReset"]
  private readonly host: Host
  private readonly fetching: Fetching
  private readonly cursor: Cursor
  private readonly changes: Signal
  private phase: "new" | "open" | "closed" = "new"
  private takesMarks = true
  private current: RunState | undefined

  constructor(offsets: Offsets, fetching: Fetching, host: Host) {
    offsets.claimed()
    this.topic = offsets.topic
    this.partition = offsets.partition
    this.offsets = offsets
    this.host = host
    this.fetching = fetching
    this.activity = new Activity(host.pacer.clock, offsets)
    this.changes = new Signal(host.pacer)
    this.buffer = new FetchBuffer(offsets, offsets.place, fetching, {
      onEntry: (isFirst) => {
        if (isFirst) this.activity.onOffer()
        this.changes.notify()
      },
      onGap: (until) => this.cursor.extend(until),
      onStatus: () => host.onStatus(this),
      reset: (error, offset) => this.reset(error, offset),
      fail: host.fail
    })
    this.cursor = new Cursor(offsets, this.buffer, (messages, count) => host.onHandled(this, messages, count))
  }

  get mark(): number {
    return this.offsets.mark
  }

  get metadata(): string {
    return this.offsets.metadata
  }

  get slowCallMs(): number {
    return this.activity.slowCallMs
  }

  get isClosed(): boolean {
    return this.phase === "closed"
  }

  /** The work that counts towards `stallTimeout`. */
  get work(): Work | undefined {
    return this.phase === "new" ? undefined : this.activity.oldestWork(this.isPaused, this.cursor.hasBuffered)
  }

  get lag(): number | undefined {
    const { highWaterMark, isEndKnown } = this.buffer
    return isEndKnown ? Math.max(0, highWaterMark! - this.mark) : undefined
  }

  get status(): ClaimStatus {
    const { buffer, lag, offsets, partition, topic, work } = this
    const { committed, mark, position } = offsets
    const isBusy = work !== undefined || this.cursor.hasBuffered || (position > mark && !this.activity.isPulling)
    const { waiting } = this.activity
    const activity = waiting !== undefined ? "waiting" : isBusy ? "working" : "idle"
    const state = buffer.error !== undefined ? "disconnected" : this.isPaused ? "paused" : activity
    const held = waiting ?? work
    return {
      topic,
      partition,
      state: this.isStalled ? "stalled" : state,
      position,
      mark,
      committed,
      highWaterMark: lag === undefined ? undefined : mark + lag,
      lag,
      bufferedBytes: buffer.bytes,
      held: held && { offset: held.offset, forMillis: millisOf(this.host.pacer.clock) - held.since },
      error: buffer.error ?? this.activity.error
    }
  }

  /** Starts reading at the mark. */
  open(): void {
    this.phase = "open"
    this.fetching.budget.buffers++
    this.cursor.rewind()
    this.followPause()
  }

  /** Ends the runs; with `flush`, a batch that was waiting to fill is still handed over. */
  close(flush: boolean): void {
    if (this.phase === "open") this.fetching.budget.buffers--
    this.phase = "closed"
    this.cursor.close(flush && !this.isPaused && this.current?.flushAt !== undefined)
    this.changes.notify()
  }

  ignoreMarks(): void {
    this.takesMarks = false
  }

  followPause(): void {
    const wasPaused = this.isPaused
    this.isPaused = this.host.isPaused(this)
    if (this.phase !== "open") return
    this.buffer.setWanted(!this.isPaused)
    this.changes.notify()
    if (!wasPaused || this.isPaused) return
    this.activity.onResume()
    this.onResume?.()
  }

  seek(to: Place): void {
    this.offsets.sought(to)
    this.cursor.restart(to)
    this.changes.notify()
  }

  finish(next: number, metadata?: string, until: number = next): void {
    if (this.takeMark(next, until, metadata)) this.activity.progressAt = this.host.pacer.now()
  }

  placeAt(next: number): Place {
    return this.offsets.placeAfter(next - 1, this.cursor.pastMarkers(next))
  }

  watchCalls(): Watch {
    return this.activity.watchCalls()
  }

  waitFor<E, R>(offset: number, wait: Effect.Effect<unknown, E, R>): Effect.Effect<boolean, E, R> {
    // A pause that came meanwhile holds the call back too.
    const unpaused = Effect.as(
      Effect.andThen(
        wait,
        this.until(() => !this.isPaused)
      ),
      true
    )
    const ended = Effect.as(
      this.until(() => this.isClosed),
      false
    )
    return Effect.suspend(() => {
      this.activity.onWait(offset)
      return Effect.onExitPrimitive(Effect.raceFirst(unpaused, ended), (exit) => {
        this.activity.onWaited(Exit.isFailure(exit))
        // Nothing after a message that was left may be handed over.
        if (Exit.isSuccess(exit) && !exit.value) this.cursor.close(false)
        return undefined
      })
    })
  }

  retrying(error: KafkaError): void {
    this.activity.onRetry(error)
  }

  run({ maxSize = this.host.maxBatchSize, maxWaitMs }: Batching): Run {
    const run: RunState = { maxSize, maxWaitMs, flushAt: undefined }
    const { activity, cursor, host } = this
    host.observe?.({ _tag: "Reading", ...this.buffer.of })
    this.current = run
    if (this.phase === "open") cursor.rewind()
    else cursor.close(false)
    this.changes.notify()
    return {
      pull: Effect.suspend(() => this.pull(run)),
      advance: ({ offset }) => {
        const now = host.pacer.now()
        this.takeMark(offset + 1, offset + 1, undefined)
        activity.onPull(now)
        return this.isReady(run, now) ? this.handOverOne(now) : undefined
      }
    }
  }

  /** The streams have no error of their own, so that a handler's `retry` or `catch` cannot hide one. */
  failMember(error: unknown): void {
    this.host.fail(Cause.fail(error))
    this.close(false)
  }

  private until(holds: () => boolean): Effect.Effect<void> {
    return Effect.suspend(() => (holds() ? Effect.void : Effect.andThen(this.changes.next(), this.until(holds))))
  }

  private takeMark(next: number, until: number, metadata: string | undefined): boolean {
    this.host.observe?.({ _tag: "Marked", ...this.buffer.of, offset: next })
    return this.takesMarks && this.offsets.finished(next, this.cursor.pastMarkers(until), metadata)
  }

  private reset(error: KafkaError, offset: number): Effect.Effect<() => void, unknown> {
    const decide = this.host.reset(this.buffer.of, offset, error)
    return Effect.map(this.aroundReset?.(decide) ?? decide, (to) => () => {
      this.offsets.reset(to)
      this.cursor.restart({ offset: to })
    })
  }

  private pull(run: RunState): Pull.Pull<Messages> {
    const now = this.host.pacer.now()
    this.activity.onPull(now)
    if (this.isReady(run, now)) return this.handOver(run, now)
    this.activity.isPulling = true
    return Effect.onExitPrimitive(this.serve(run), () => {
      if (this.current === run) this.activity.isPulling = false
      return undefined
    })
  }

  private isReady(run: RunState, now: number): boolean {
    return this.current === run && this.cursor.available >= run.maxSize && !this.isPaused && this.host.pacer.allows(now)
  }

  private serve(run: RunState): Pull.Pull<Messages> {
    const { changes, cursor } = this
    const { pacer } = this.host
    const now = millisOf(pacer.clock)
    const after = (wait: Effect.Effect<unknown>): Pull.Pull<Messages> => Effect.flatMap(wait, () => this.serve(run))
    if (this.current !== run) return Cause.done()
    if (this.phase === "closed") {
      if (cursor.available > 0) return this.handOver(run, now)
      cursor.discardTaken()
      return Cause.done()
    }
    if (!pacer.allows(now)) return after(pacer.nextTurn)
    if (this.isPaused) return after(changes.next())
    if (cursor.available >= run.maxSize) return this.handOver(run, now)

    cursor.discardTaken()
    const decode = cursor.decodeNext()
    if (decode !== undefined) return after(Effect.catch(decode, (error) => Effect.sync(() => this.failMember(error))))
    if (cursor.available === 0) {
      run.flushAt = undefined
      return after(changes.next())
    }
    run.flushAt ??= now + run.maxWaitMs
    if (now >= run.flushAt || this.buffer.isFull) return this.handOver(run, now)
    return after(Effect.timeoutOption(changes.next(), run.flushAt - now))
  }

  private handOver(run: RunState, now: number): Pull.Pull<Messages> {
    run.flushAt = undefined
    if (run.maxSize === 1) return Effect.succeed([this.handOverOne(now)])
    const messages = this.cursor.take(run.maxSize) as unknown as Messages
    this.host.observe?.({ _tag: "Delivered", ...this.buffer.of, offsets: messages.map(({ offset }) => offset) })
    this.activity.onHandOver(now, messages[0].offset)
    return Effect.succeed(messages)
  }

  private handOverOne(now: number): Message {
    const message = this.cursor.takeOne()
    this.host.observe?.({ _tag: "Delivered", ...this.buffer.of, offsets: [message.offset] })
    this.activity.onHandOver(now, message.offset)
    return message
  }
}
