/** The handlers that make one call at a time for each partition. */
import type { Message } from "@effect-sarama/core/Message"
import type * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Pull from "effect/Pull"
import * as Scope from "effect/Scope"
import { type Batching, oneByOne } from "./batching.ts"
import type { Definition } from "./definition.ts"
import type { Messages, Run } from "./source.ts"

/** Calls `use` for each pull until the run ends, which gives true, or until `use` gives false. */
export const forEachPull = <E, R>(
  run: Run,
  use: (messages: Messages) => Effect.Effect<boolean | void, E, R>
): Effect.Effect<boolean, E, R> =>
  Effect.suspend(() => {
    let hasEnded: boolean | undefined
    // Only the pull's end is caught: a `Done` from the user's function is a failure like any other.
    const next = Pull.matchEffect(run.pull, {
      onSuccess: use,
      onFailure: (cause: Cause.Cause<never>) => Effect.failCause(cause),
      onDone: () => Effect.sync(() => void (hasEnded = true))
    })
    const loop = Effect.whileLoop({
      while: () => hasEnded === undefined,
      body: () => next,
      step: (goOn) => void (goOn === false && (hasEnded = false))
    })
    return Effect.map(loop, () => hasEnded!)
  })

export const eachMessage = <E, R>(
  f: (message: Message) => Effect.Effect<unknown, E, R | Scope.Scope>
): Definition<E, R> => ({
  consumeClaim: (_, source) => {
    const run = source.run(oneByOne)
    return forEachPull(run, ([first]) => {
      let message: Message | undefined = first
      // Calls share a Scope until one of them adds to it, so that only that call pays for having its own.
      const calls = Effect.scopedWith((scope) =>
        Effect.whileLoop({
          while: () => message !== undefined && scope.state._tag === "Empty",
          body: () => f(message!),
          step: () => void (scope.state._tag === "Empty" && (message = run.advance(message!)))
        }).pipe(Scope.provide(scope))
      )
      return Effect.map(calls, () => message && source.finish(message.offset + 1))
    })
  }
})

export const eachBatch = <E, R>(
  f: (messages: Messages) => Effect.Effect<unknown, E, R | Scope.Scope>,
  batching: Batching
): Definition<E, R> => ({
  consumeClaim: (_, source) =>
    forEachPull(source.run(batching), (messages) => {
      // Taken first, in case `f` sorts or empties the array.
      const next = messages.at(-1)!.offset + 1
      return Effect.map(Effect.scoped(f(messages)), () => source.finish(next))
    })
})
