/** The user's functions in a handler that makes one call for each message or batch. */
import type * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Scope from "effect/Scope"
import { checkFunction } from "./checks.ts"
import type { Source } from "./source.ts"

export type Call<A, E, R> = (input: A) => Effect.Effect<unknown, E, R | Scope.Scope>

export interface Calls<A, E, R> {
  readonly f: Call<A, E, R>
  readonly before?: Call<A, E, R> | undefined
  /** Runs after a failed call's Scope has closed. If it succeeds, the call counts as finished. */
  readonly recover?: ((input: A, cause: Cause.Cause<E>) => Effect.Effect<unknown, E, R>) | undefined
}

export const beforeOf = <A, E, R>(before: Call<A, E, R> | undefined): Call<A, E, R> | undefined =>
  before === undefined ? undefined : checkFunction("before", before)

/** Runs `before` and then the call, or leaves the call to the next owner if the session ends first. */
export const afterWait = <A, E, R, B, E2, R2>(
  source: Source,
  offset: number,
  wait: Effect.Effect<A, E, R | Scope.Scope> | undefined,
  call: () => Effect.Effect<B, E2, R2>
): Effect.Effect<B | void, E | E2, R | R2> => {
  if (wait === undefined || (Exit.isExit(wait) && Exit.isSuccess(wait))) return call()
  const waited = source.waitFor(offset, Effect.scoped(wait) as Effect.Effect<A, E, R>)
  return Effect.flatMap(waited, (mayStart): Effect.Effect<B | void, E2, R2> => (mayStart ? call() : Effect.void))
}
