import type * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { ConsumerGroup } from "./group.ts"

/** Runs a group's `consume` under `Consumers.launch`, for as long as the Scope is open. */
export type Launch = <R>(
  group: ConsumerGroup,
  consume: Effect.Effect<never, unknown, R>
) => Effect.Effect<void, never, R | Scope.Scope>

/** The key under which the `Consumers` service holds its `Launch`, which is no part of the public API. */
export const Launch: unique symbol = Symbol.for("@effect-sarama/consumer/Consumers/launch")

export const launcherOf = (consumers: object): Launch => (consumers as { readonly [Launch]: Launch })[Launch]
