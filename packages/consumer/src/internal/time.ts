import type * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"

/** Whole milliseconds on the monotonic clock, which a step of the wall clock does not move. */
export const millisOf = (clock: Clock.Clock): number => Number(clock.monotonicTimeNanosUnsafe() / 1_000_000n)

export const millis: Effect.Effect<number> = Effect.clockWith((clock) => Effect.succeed(millisOf(clock)))
