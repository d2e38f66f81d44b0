import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import * as Scope from "effect/Scope"
import type { ConsumerGroup } from "./ConsumerGroup.ts"
import { stopAll } from "./internal/fibers.ts"

/** The members that `ConsumerGroup.serve` has started. */
export interface Service {
  /** For health checks, and to pause or watch a member. */
  readonly groups: Effect.Effect<ReadonlyArray<ConsumerGroup>>
  /** Runs a group's `consume` under `launch`, for as long as the Scope is open. */
  readonly run: <R>(
    group: ConsumerGroup,
    consume: Effect.Effect<never, unknown, R>
  ) => Effect.Effect<void, never, R | Scope.Scope>
}

/** The service that only `launch` provides, so that no member's failure goes unseen. */
export class Consumers extends Context.Service<Consumers, Service>()(
  "@effect-sarama/consumer/Consumers (provide it with Consumers.launch)"
) {}

/** Builds the layer and runs until interrupted or any member fails; all members drain at once, before the layer closes. */
export const launch = <A, E, R>(layer: Layer.Layer<A, E, R>): Effect.Effect<never, E, Exclude<R, Consumers>> =>
  Effect.scopedWith((scope) => {
    const groups = new Set<ConsumerGroup>()
    const members = new Set<Fiber.Fiber<never, unknown>>()
    const anyEnded = Deferred.makeUnsafe<void>()

    const service: Service = {
      groups: Effect.sync(() => [...groups]),
      run: Effect.fnUntraced(function* (group, consume) {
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
    }

    // The layer is built in a fiber of its own, because interrupting a build closes what it has made, one by one.
    const build = Layer.buildWithScope(Layer.provide(layer, Layer.succeed(Consumers, service)), scope)
    return Effect.acquireUseRelease(
      Effect.forkDetach(Effect.onError(build, () => Deferred.succeed(anyEnded, undefined))),
      () => Deferred.await(anyEnded),
      (builder) => Effect.onExit(stopAll(members), () => stopAll([builder])) as Effect.Effect<void, E>
    ).pipe(Effect.andThen(Effect.interrupt))
  })
