import type * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as MutableList from "effect/MutableList"
import type * as Scheduler from "effect/Scheduler"
import { millisOf } from "../time.ts"

const sliceMs = 5
const longestStride = 32

/**
 * Shares the event loop between a member's claims and everything else. Fibers yield by operation count, so busy claims
 * would starve timers and sockets; here they queue, and each turn of the loop serves them for one slice of time.
 */
export class Pacer {
  readonly clock: Clock.Clock
  private readonly dispatcher: Scheduler.SchedulerDispatcher
  private readonly waiting = MutableList.make<() => void>()
  private sliceStart = -Infinity
  private isScheduled = false
  private lastReading = 0
  private stride = 1
  private reuses = 0

  constructor(clock: Clock.Clock, scheduler: Scheduler.Scheduler) {
    this.clock = clock
    this.dispatcher = scheduler.makeDispatcher()
  }

  /**
   * The time, for use at every message, where reading the clock would cost as much as the rest. While readings come
   * within the same millisecond each is reused a few times, but never past this turn of the event loop.
   */
  now(): number {
    if (this.reuses-- > 0) return this.lastReading
    const now = millisOf(this.clock)
    this.stride = now === this.lastReading ? Math.min(2 * this.stride, longestStride) : 1
    this.reuses = this.stride - 1
    this.lastReading = now
    if (this.reuses > 0) this.schedule()
    return now
  }

  allows(now: number): boolean {
    return now - this.sliceStart < sliceMs
  }

  readonly nextTurn: Effect.Effect<void> = Effect.callback((resume) => this.enqueue(() => resume(Effect.void)), {
    blockedOn: this
  })

  /** Runs the task in a later turn of the event loop, never inside this call. */
  enqueue(task: () => void): void {
    MutableList.append(this.waiting, task)
    this.schedule()
  }

  private schedule(): void {
    if (this.isScheduled) return
    this.isScheduled = true
    this.dispatcher.scheduleTask(this.serve, 0)
  }

  private readonly serve = (): void => {
    this.isScheduled = false
    this.reuses = 0
    this.sliceStart = millisOf(this.clock)
    for (let left = this.waiting.length; left > 0; left--) {
      const task = MutableList.take(this.waiting)
      if (task !== MutableList.Empty) task()
      if (!this.allows(millisOf(this.clock))) break
    }
    if (this.waiting.length > 0) this.schedule()
  }
}
