/** Waits in real time: librdkafka and the broker keep it whatever Clock the program has. */
import * as Effect from "effect/Effect"
import { backoffMs } from "../../shared/backoff.ts"

/** Sleeps. */
export const pause = (ms: number): Effect.Effect<void> =>
  Effect.callback((resume) => {
    const timer = setTimeout(() => resume(Effect.void), Math.min(Math.max(ms, 0), 2 ** 31 - 1))
    return Effect.sync(() => clearTimeout(timer))
  })

/** Interrupts an effect after a time, and runs `late` in its place. */
export const within = <A, E, R, B, E2>(
  effect: Effect.Effect<A, E, R>,
  ms: number,
  late: () => Effect.Effect<B, E2>
): Effect.Effect<A | B, E | E2, R> => Effect.raceFirst(effect, Effect.flatMap(pause(ms), late))

/** Runs an effect again, at growing intervals, while its error is `transient` and the time has not run out. */
export const persist = <A, E>(
  effect: Effect.Effect<A, E>,
  ms: number,
  transient: (error: E) => boolean,
  longestPauseMs: number = 100
): Effect.Effect<A, E> =>
  Effect.suspend(() => {
    const deadline = performance.now() + ms
    const attempt = (failures: number): Effect.Effect<A, E> =>
      Effect.catch(effect, (error) =>
        transient(error) && performance.now() < deadline
          ? Effect.flatMap(pause(backoffMs(failures + 1, longestPauseMs)), () => attempt(failures + 1))
          : Effect.fail(error)
      )
    return attempt(0)
  })
