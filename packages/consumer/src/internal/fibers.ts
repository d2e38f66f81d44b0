import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"

/** Interrupts the fibers together and waits; unlike `Fiber.interruptAll`, it fails with whatever they failed with. */
export const stopAll = <E>(fibers: Iterable<Fiber.Fiber<unknown, E>>): Effect.Effect<void, E> =>
  Effect.suspend(() => {
    const all = [...fibers]
    for (const fiber of all) fiber.interruptUnsafe()
    return Effect.flatMap(Fiber.awaitAll(all), (exits) => {
      const failures = exits
        .flatMap((exit) => (Exit.isFailure(exit) ? exit.cause.reasons : []))
        .filter((reason) => reason._tag !== "Interrupt")
      return failures.length === 0 ? Effect.void : Effect.failCause(Cause.fromReasons(failures))
    })
  })
