import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"

/** Counts running work, so that its end can be waited for. */
export interface InFlight {
  readonly enter: () => void
  readonly leave: () => void
  /** Counts an effect while it runs, unless `refuse` gives an error when it is about to start. */
  readonly track: <A, E>(refuse: () => E | undefined, effect: Effect.Effect<A, E>) => Effect.Effect<A, E>
  readonly idle: Effect.Effect<void>
}

/** Makes a counter with nothing running. */
export const make = (): InFlight => {
  const idle = Latch.makeUnsafe(true)
  let count = 0
  const enter = (): void => {
    if (count++ === 0) idle.closeUnsafe()
  }
  const leave = (): void => {
    if (--count === 0) idle.openUnsafe()
  }
  const left = Effect.sync(leave)
  return {
    enter,
    leave,
    track: (refuse, effect) =>
      Effect.uninterruptibleMask((restore) => {
        const error = refuse()
        if (error !== undefined) return Effect.fail(error)
        enter()
        return Effect.ensuring(restore(effect), left)
      }),
    idle: idle.await
  }
}
