import type * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type { Watch } from "../Claim.ts"
import type { Cursor } from "./cursor.ts"

/** A message that a handler has in hand, and when the handler last made progress. */
export interface Work {
  readonly offset: number
  readonly since: number
}

/** What a claim's handler is doing, as seen from its pulls and marks, or from the calls that it has watched. */
export class Activity {
  /** A pull is waiting for the SDK, so the handler is not to blame. */
  isPulling = false
  // These two are set at every message. A field that has ever held `undefined` would box each new time.
  progressAt = NaN
  private handedAt = NaN
  private isHanded = false
  private readonly clock: Clock.Clock
  private handedOffset = 0
  private failedOffset: number | undefined
  private resumedAt = -Infinity
  // In the order that they began.
  private calls: Set<Work> | undefined
  private timedMs = 0
  private timedCalls = 0

  constructor(clock: Clock.Clock) {
    this.clock = clock
    this.progressAt = clock.currentTimeMillisUnsafe()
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

  onResume(): void {
    this.resumedAt = this.clock.currentTimeMillisUnsafe()
  }

  watchCalls(): Watch {
    const calls = (this.calls ??= new Set())
    return (message, work) =>
      Effect.suspend(() => {
        const call = { offset: message.offset, since: this.clock.currentTimeMillisUnsafe() }
        calls.add(call)
        return Effect.onExitPrimitive(work, (exit) => {
          if (Exit.isFailure(exit)) this.failedOffset = call.offset
          calls.delete(call)
          this.time(this.clock.currentTimeMillisUnsafe() - call.since)
          return undefined
        })
      })
  }

  oldestWork(cursor: Cursor): Work | undefined {
    const work = this.calls === undefined ? this.heldBy(cursor) : this.calls.values().next().value
    return work && { offset: work.offset, since: Math.max(work.since, this.resumedAt) }
  }

  /** The offset that a failure of the handler is most likely about. */
  blamedOffset(cursor: Cursor): number {
    return Math.max(cursor.holding.mark, this.failedOffset ?? this.handedOffset)
  }

  /** The mean time of a call since this was last asked, if any has ended. */
  takeMeanMillis(): number | undefined {
    const mean = this.timedCalls === 0 ? undefined : this.timedMs / this.timedCalls
    this.timedMs = this.timedCalls = 0
    return mean
  }

  private heldBy(cursor: Cursor): Work | undefined {
    if (this.isPulling) return undefined
    const since = this.progressAt
    if (cursor.hasUnmarked) return { offset: this.blamedOffset(cursor), since }
    return cursor.hasBuffered ? { offset: cursor.position, since: Math.max(since, cursor.inbox.filledAt) } : undefined
  }

  private time(millis: number): void {
    this.timedMs += millis
    this.timedCalls++
  }
}
