import * as Check from "@effect-sarama/core/internal/shared/check"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"

const notAnEffect = (field: string, result: unknown): Effect.Effect<never> => {
  // Left alone, its rejection would end the process before the member could leave.
  if (Predicate.isPromise(result)) result.catch(() => {})
  const kind = Predicate.isPromise(result) ? "a Promise" : result === null ? "null" : typeof result
  const rule = `must return an Effect, but returned ${kind}. Wrap its work in Effect.tryPromise or Effect.sync`
  return Effect.die(Check.invalid(field, rule))
}

/** Checks a user's function now, and its result at each call: a fiber that meets a non-Effect dies with no finalizers. */
export const checkFunction = <Args extends Array<unknown>, A, E, R>(
  field: string,
  f: (...args: Args) => Effect.Effect<A, E, R>,
  self?: object
): ((...args: Args) => Effect.Effect<A, E, R>) => {
  if (typeof f !== "function") throw Check.expected(field, "a function that returns an Effect", f)
  return (...args) => {
    const result = f.apply(self, args)
    // `Effect.isEffect` shares its look-up with all of Effect's guards, which makes it slow for a call at each message.
    return result?.[Effect.TypeId] === undefined ? notAnEffect(field, result) : result
  }
}
