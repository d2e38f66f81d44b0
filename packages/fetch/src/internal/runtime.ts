/** What the callback-driven fetch loop needs from Effect: its clock, its logger, and fibers that end with a Scope. */
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as FiberSet from "effect/FiberSet"
import type * as Scope from "effect/Scope"

/** Cancels a timer. */
export type Cancel = () => void

/** The services of the fiber that made the Reader. */
export interface Runtime {
  /** Milliseconds on a clock that never goes back. */
  readonly now: () => number
  readonly after: (ms: number, action: () => void) => Cancel
  readonly fork: (effect: Effect.Effect<unknown>) => void
  /** Logs trouble that is being retried, at most once in ten seconds. */
  readonly warn: (message: string) => void
}

/** A Runtime whose timers stop with the Scope. */
export const make: Effect.Effect<Runtime, never, Scope.Scope> = Effect.gen(function* () {
  const clock = yield* Clock.Clock
  const fork = yield* FiberSet.makeRuntime()
  const now = (): number => Number(clock.monotonicTimeNanosUnsafe()) / 1e6
  let quietUntil = -Infinity
  return {
    now,
    fork,
    after: (ms, action) => {
      const timer = Effect.andThen(Effect.sleep(Math.max(1, ms)), Effect.sync(action))
      const fiber = fork(Effect.tapDefect(timer, Effect.logError))
      return () => fiber.interruptUnsafe()
    },
    warn: (message) => {
      if (now() < quietUntil) return
      quietUntil = now() + 10_000
      fork(Effect.logWarning(`${message} DirectFetch keeps trying.`))
    }
  }
})
