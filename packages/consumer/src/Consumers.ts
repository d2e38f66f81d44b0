import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import * as Runtime from "effect/Runtime"
import { stopAll } from "./internal/fibers.ts"
import type { ConsumerGroup } from "./internal/member/group.ts"
import { Launch } from "./internal/member/launcher.ts"

/** The members that `ConsumerGroup.serve` has started. */
export interface Service {
  /** For health checks, and to pause or watch a member. */
  readonly groups: Effect.Effect<ReadonlyArray<ConsumerGroup>>
}

/** The service that only `launch` provides, so that no member's failure goes unseen. */
export class Consumers extends Context.Service<Consumers, Service>()(
  "@effect-sarama/consumer/Consumers (provide it with Consumers.launch)"
) {}

declare const Failure: unique symbol

/** The `Consumers` that a member requires. It fails after its layer is built, so its error reaches `launch` this way. */
export interface Launched<out E> extends Consumers {
  readonly [Failure]: E
}

/** The errors of the members among a layer's requirements. */
export type Errors<R> = R extends Launched<infer E> ? E : never

// Effect drops the typed errors of an interrupted fiber on their way to `teardown`, but keeps this.
const failedWhileStopping = Cause.annotate(Cause.interrupt(), Context.make(Runtime.InterruptExitCode, 1))

/** Builds the layer and runs until interrupted or any member fails; all members drain at once, before the layer closes. */
export const launch = <A, E, R>(
  layer: Layer.Layer<A, E, R>
): Effect.Effect<never, E | Errors<R>, Exclude<R, Consumers>> =>
  Effect.scopedWith((scope) => {
    const groups = new Set<ConsumerGroup>()
    const members = new Set<Fiber.Fiber<never, unknown>>()
    const anyEnded = Deferred.makeUnsafe<void>()

    const run: Launch = Effect.fnUntraced(function* (group, consume) {
      const member = yield* Effect.forkScoped(consume)
      members.add(member)
      groups.add(group)
      const unobserve = member.addObserver(() => Deferred.doneUnsafe(anyEnded, Effect.void))
      yield* Effect.addFinalizer(() =>
        Effect.sync(() => {
          unobserve()
          groups.delete(group)
        })
      )
    }, Effect.uninterruptible)
    const service = { groups: Effect.sync(() => [...groups]), [Launch]: run }

    // The layer is built in a fiber of its own, because interrupting a build closes what it has made, one by one.
    const build = Layer.buildWithScope(Layer.provide(layer, Layer.succeed(Consumers, service)), scope)
    return Effect.acquireUseRelease(
      Effect.forkDetach(Effect.onError(build, () => Deferred.succeed(anyEnded, undefined))),
      () => Deferred.await(anyEnded),
      (builder, exit) =>
        Effect.onError(
          Effect.onExit(stopAll(members), () => stopAll([builder])),
          () => (Exit.hasInterrupts(exit) ? Effect.failCause(failedWhileStopping) : Effect.void)
        ) as Effect.Effect<void, E>
    ).pipe(Effect.andThen(Effect.interrupt))
  })

/** The `teardown` for `runMain`: a signal that stops the members cleanly exits with 0, where Effect's own gives 130. */
export const teardown: Runtime.Teardown = (exit, onExit) => {
  if (Exit.isSuccess(exit) || !Cause.hasInterruptsOnly(exit.cause)) return Runtime.defaultTeardown(exit, onExit)
  onExit(Context.getOrElse(Cause.annotations(exit.cause), Runtime.InterruptExitCode, () => 0))
}
