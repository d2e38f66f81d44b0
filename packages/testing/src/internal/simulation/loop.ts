import type * as Clock from "effect/Clock"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as MutableList from "effect/MutableList"
import { type Cancel, sleepForReal } from "../runtime.ts"

type Task = () => void

interface Timer {
  readonly at: number
  task: Task | undefined
}

const epoch = Date.UTC(2025, 0, 1)
// Work takes time too, or a fiber that polls for a timer's result would keep the timer from firing.
const tasksPerMilli = 500
// By count and not by real time, so that promises settle at the same points in a replay.
const tasksPerSlice = 20_000
const mostIdleOperations = 20_000_000

/** Why a loop gave up: a wait outside it, work without progress, or nothing left that could run. */
export type Deadlock = "outside" | "spinning" | "idle"

/** An event loop in virtual time, which moves on only when nothing can run and nothing waits for the real world. */
export class Loop {
  /** Milliseconds since the start. */
  elapsed = 0
  /** Effect's operations since the run last got any further. */
  idleOperations = 0
  private readonly tasks = MutableList.make<Task>()
  // The next to fire is last.
  private readonly timers: Array<Timer> = []
  private readonly outside = new Set<object>()
  private tasksRun = 0
  private wake: Task | undefined

  readonly now = (): number => epoch + this.elapsed
  private readonly nowNanos = (): bigint => BigInt(this.now()) * 1_000_000n
  private readonly elapsedNanos = (): bigint => BigInt(this.elapsed) * 1_000_000n

  readonly clock: Clock.Clock = {
    currentTimeMillisUnsafe: this.now,
    currentTimeMillis: Effect.sync(this.now),
    currentTimeNanosUnsafe: this.nowNanos,
    currentTimeNanos: Effect.sync(this.nowNanos),
    monotonicTimeNanosUnsafe: this.elapsedNanos,
    monotonicTimeNanos: Effect.sync(this.elapsedNanos),
    sleep: (duration) => this.sleep(Duration.toMillis(duration))
  }

  soon(task: Task): void {
    MutableList.append(this.tasks, task)
    this.wake?.()
  }

  /** Runs the task as soon as the present one has ended. */
  first(task: Task): void {
    MutableList.prepend(this.tasks, task)
    this.wake?.()
  }

  after(ms: number, task: Task): Cancel {
    const timer: Timer = { at: this.elapsed + Math.ceil(ms), task }
    this.timers.splice(this.timers.findLastIndex(({ at }) => at > timer.at) + 1, 0, timer)
    return () => (timer.task = undefined)
  }

  sleep(ms: number): Effect.Effect<void> {
    if (ms <= 0) return Effect.yieldNow
    if (ms === Infinity) return Effect.never
    return Effect.callback((resume) => Effect.sync(this.after(ms, () => resume(Effect.void))), { blockedOn: this })
  }

  /** Holds time still until `release`. */
  hold(waiter: object): void {
    this.outside.add(waiter)
  }

  release(waiter: object): void {
    if (this.outside.delete(waiter)) this.wake?.()
  }

  /** Runs until `isDone`, or says why it cannot. */
  run(isDone: () => boolean, patienceMs: number): Effect.Effect<Deadlock | undefined> {
    const woken = Effect.callback<boolean>((resume) => {
      this.wake = () => resume(Effect.succeed(true))
      if (this.tasks.length > 0 || this.outside.size === 0) this.wake()
      return Effect.sync(() => (this.wake = undefined))
    })
    const patience = Effect.as(sleepForReal(patienceMs), false)
    return Effect.gen({ self: this }, function* () {
      while (true) {
        const stop = this.runSlice(isDone)
        if (stop === "done") return undefined
        if (stop === "spinning" || stop === "idle") return stop
        if (stop === "outside" && !(yield* Effect.raceFirst(woken, patience))) return stop
        this.wake = undefined
        // Also leaves the stack of whatever woke the loop.
        yield* Effect.yieldNow
      }
    })
  }

  private runSlice(isDone: () => boolean): Deadlock | "done" | "more" {
    for (let left = tasksPerSlice; left > 0; left--) {
      if (isDone()) return "done"
      if (++this.idleOperations > mostIdleOperations) return "spinning"
      const task = MutableList.take(this.tasks)
      if (task !== MutableList.Empty) {
        task()
        if (++this.tasksRun % tasksPerMilli === 0 && this.outside.size === 0) this.advance(this.elapsed + 1)
      } else if (this.outside.size > 0) return "outside"
      else if (this.timers.length === 0) return "idle"
      else this.advance(this.timers.at(-1)!.at)
    }
    return "more"
  }

  private advance(to: number): void {
    this.elapsed = to
    while (this.timers.length > 0 && this.timers.at(-1)!.at <= to) {
      const timer = this.timers.pop()!
      if (timer.task !== undefined) this.soon(() => timer.task?.())
    }
  }
}
