/** The handlers that make one call at a time for each partition. */
import type { Message } from "@effect-sarama/core/Message"
import type * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Pull from "effect/Pull"
import * as Scope from "effect/Scope"
import { type Batching, oneByOne } from "./batching.ts"
import { afterWait, type Call, type Calls } from "./calls.ts"
import type { Definition } from "./definition.ts"
import type { Messages, Run, Source } from "./source.ts"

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
      step: (goOn) => {
        if (goOn === false) hasEnded = false
      }
    })
    return Effect.map(loop, () => hasEnded!)
  })

/** Calls `use` for each batch, after `before`. */
export const forEachBatch = <E, R, E2, R2>(
  source: Source,
  batching: Batching,
  before: Call<Messages, E, R> | undefined,
  use: (messages: Messages) => Effect.Effect<boolean | void, E2, R2>
): Effect.Effect<boolean, E | E2, R | R2> =>
  forEachPull(source.run(batching), (messages) =>
    afterWait<unknown, E, R, boolean | void, E2, R2>(source, messages[0].offset, before?.([...messages]), () =>
      use(messages)
    )
  )

export const eachMessage = <E, R>({ before, f, recover }: Calls<Message, E, R>): Definition<E, R> => ({
  consumeClaim: (_, source) => {
    const run = source.run(oneByOne)
    return forEachPull(run, ([first]) => {
      let message: Message | undefined = first
      let hasStarted = before === undefined
      const start = () => ((hasStarted = true), f(message!))
      const call =
        before === undefined
          ? () => f(message!)
          : () => ((hasStarted = false), afterWait(source, message!.offset, before(message!), start))
      // Calls share a Scope until one of them adds to it, so that only that call pays for having its own.
      const calls = Effect.scopedWith((scope) =>
        Effect.whileLoop({
          while: () => message !== undefined && scope.state._tag === "Empty",
          body: call,
          step: () => {
            if (scope.state._tag === "Empty") message = hasStarted ? run.advance(message!) : undefined
          }
        }).pipe(Scope.provide(scope))
      )
      const recovered = recover
        ? Effect.catchCause(calls, (cause) => (hasStarted ? recover(message!, cause) : Effect.failCause(cause)))
        : calls
      return Effect.map(recovered, () => message && source.finish(message.offset + 1))
    })
  }
})

export const eachBatch = <E, R>({ before, f }: Calls<Messages, E, R>, batching: Batching): Definition<E, R> => ({
  consumeClaim: (_, source) =>
    forEachBatch(source, batching, before, (messages) => {
      // Taken first, in case `f` sorts or empties the array.
      const next = messages.at(-1)!.offset + 1
      return Effect.map(Effect.scoped(f(messages)), () => source.finish(next))
    })
})
