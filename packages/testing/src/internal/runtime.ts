import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as FiberSet from "effect/FiberSet"
import * as Scheduler from "effect/Scheduler"
import type * as Scope from "effect/Scope"

/** Calls off a timer. */
export type Cancel = () => void

/** Time and turns for the cluster's plain code, taken from the Clock and Scheduler that the layer was built with. */
export interface Runtime {
  /** Whether time passes only when a test says so. */
  readonly isVirtual: boolean
  /** The wall clock, for timestamps. */
  readonly now: () => number
  /** Monotonic milliseconds, for durations. */
  readonly elapsed: () => number
  /** Runs a task in a later turn, so that no fiber resumes in the middle of a change of state. */
  readonly defer: (task: () => void) => void
  readonly after: (ms: number, task: () => void) => Cancel
}

/** Makes a runtime whose timers end with the Scope. */
export const make: Effect.Effect<Runtime, never, Scope.Scope> = Effect.gen(function* () {
  const context = yield* Effect.context()
  const clock = Context.get(context, Clock.Clock)
  const dispatcher = Context.get(context, Scheduler.Scheduler).makeDispatcher()
  const fork = yield* FiberSet.makeRuntime()
  return {
    isVirtual: "adjust" in clock,
    now: () => clock.currentTimeMillisUnsafe(),
    elapsed: () => Number(clock.monotonicTimeNanosUnsafe() / 1_000_000n),
    defer: (task) => dispatcher.scheduleTask(task, 0),
    after: (ms, task) => {
      const timer = fork(Effect.map(clock.sleep(Duration.millis(Math.max(ms, 1))), task))
      return () => timer.interruptUnsafe()
    }
  }
})

const realClock = Context.get(Context.empty(), Clock.Clock)

/** Sleeps in real time, which tells a test that is stuck from one that is slow. */
export const sleepForReal = (ms: number): Effect.Effect<void> => realClock.sleep(Duration.millis(ms))

/** Gives a function that runs the task in a later turn, once however often it was called before then. */
export const coalesced = (runtime: Runtime, task: () => void): (() => void) => {
  let due = false
  const run = () => {
    due = false
    task()
  }
  return () => {
    if (due) return
    due = true
    runtime.defer(run)
  }
}

/** Lets fibers wait for a condition on plain state. */
export class Signal {
  private readonly waiters = new Set<() => void>()
  private readonly wake: () => void

  constructor(runtime: Runtime) {
    this.wake = coalesced(runtime, () => {
      const woken = [...this.waiters]
      this.waiters.clear()
      for (const waiter of woken) waiter()
    })
  }

  /** Says that the state has changed. */
  notify(): void {
    if (this.waiters.size > 0) this.wake()
  }

  /** Runs `attempt` now and after each change, until it gives an effect to go on with. */
  poll<A, E>(attempt: () => Effect.Effect<A, E> | undefined): Effect.Effect<A, E> {
    const loop: Effect.Effect<A, E> = Effect.callback(
      (resume) => {
        const result = attempt()
        if (result !== undefined) return resume(result)
        const waiter = () => resume(loop)
        this.waiters.add(waiter)
        return Effect.sync(() => this.waiters.delete(waiter))
      },
      { blockedOn: this }
    )
    return loop
  }

  /** Waits until the condition holds. */
  until(condition: () => boolean): Effect.Effect<void> {
    return this.poll(() => (condition() ? Effect.void : undefined))
  }
}
