import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type { Watch } from "../handlers/source.ts"
import { millisOf } from "../time.ts"
import type { Offsets } from "./offsets.ts"

/** A message that a handler has in hand, and when the handler last made progress. */
export interface Work {
  readonly offset: number
  readonly since: number
}

/** What a claim's handler is doing, as seen from its pulls and marks, or from the calls that it has watched. */
export class Activity {
  /** A pull is waiting for the SDK, so the handler is not to blame. */
  isPulling = false
  /** The message that `before` holds back, which is no stall. */
  waiting: Work | undefined
  hasWaited = false
  // These two are set at every message. A field that has ever held `undefined` would box each new time.
  progressAt = NaN
  private handedAt = NaN
  slowCallMs = 0
  private isHanded = false
  private readonly clock: Clock.Clock
  private readonly offsets: Offsets
  private handedOffset = 0
  private failedOffset: number | undefined
  /** When there were last new messages to take, after none or a pause. */
  private offeredAt = -Infinity
  private retry: (Work & { readonly error: KafkaError }) | undefined
  // In the order that they began.
  private calls: Set<Work> | undefined
  private timedMs = 0
  private timedCalls = 0

  constructor(clock: Clock.Clock, offsets: Offsets) {
    this.clock = clock
    this.offsets = offsets
    this.progressAt = millisOf(clock)
  }

  /** The error that the work at the mark keeps meeting. */
  get error(): KafkaError | undefined {
    return this.retry?.offset === this.offsets.mark ? this.retry.error : undefined
  }

  /** The offset that a failure of the handler is most likely about. */
  get blamedOffset(): number {
    return Math.max(this.offsets.mark, this.failedOffset ?? this.handedOffset)
  }

  onPull(now: number): void {
    if (this.isHanded && this.calls === undefined) this.time(now - this.handedAt)
    this.isHanded = false
    this.progressAt = now
  }

  onHandOver(now: number, offset: number): void {
    this.isHanded = true
    this.handedAt = this.progressAt = now
    this.handedOffset = offset
  }

  onOffer(): void {
    this.offeredAt = millisOf(this.clock)
  }

  onResume(): void {
    this.onOffer()
    this.retry = undefined
  }

  onRetry(error: KafkaError): void {
    const since = this.error === undefined ? millisOf(this.clock) : this.retry!.since
    this.retry = { offset: this.offsets.mark, since, error }
  }

  onWait(offset: number): void {
    this.waiting = { offset, since: millisOf(this.clock) }
    this.hasWaited = true
  }

  onWaited(hasFailed: boolean): void {
    const { offset, since } = this.waiting!
    const now = millisOf(this.clock)
    this.waiting = undefined
    this.handedAt = this.progressAt = now
    this.retry &&= { ...this.retry, since: this.retry.since + now - since }
    if (hasFailed) this.failedOffset = offset
  }

  watchCalls(): Watch {
    const calls = (this.calls ??= new Set())
    return (offset, work) =>
      Effect.suspend(() => {
        const call = { offset, since: millisOf(this.clock) }
        calls.add(call)
        return Effect.onExitPrimitive(work, (exit) => {
          if (Exit.isFailure(exit)) this.failedOffset = offset
          calls.delete(call)
          const millis = millisOf(this.clock) - call.since
          this.slowCallMs = Math.max(millis, 0.99 * this.slowCallMs)
          this.time(millis)
          return undefined
        })
      })
  }

  /** The work that counts towards `stallTimeout`. A pause excuses what has not started, and no call that runs. */
  oldestWork(isPaused: boolean, hasBuffered: boolean): Work | undefined {
    if (!isPaused && this.waiting === undefined && this.error !== undefined) return this.retry
    if (this.calls !== undefined) return this.calls.values().next().value
    if (this.isPulling || this.waiting !== undefined) return undefined
    const { mark, position } = this.offsets
    const since = this.progressAt
    if (position > mark) return { offset: this.blamedOffset, since }
    return hasBuffered && !isPaused ? { offset: position, since: Math.max(since, this.offeredAt) } : undefined
  }

  /** The mean time of a call since this was last asked, if any has ended. */
  takeMeanMillis(): number | undefined {
    const mean = this.timedCalls === 0 ? undefined : this.timedMs / this.timedCalls
    this.timedMs = this.timedCalls = 0
    return mean
  }

  private time(millis: number): void {
    this.timedMs += millis
    this.timedCalls++
  }
}
