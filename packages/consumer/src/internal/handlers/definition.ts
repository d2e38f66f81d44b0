/** What is inside a `Handler`. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Admin, Io } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { OpenSession, Source } from "./source.ts"

type Hook<A, E, R> = Effect.Effect<A, E | KafkaError, R | Scope.Scope>

/** A member that is about to join. */
export interface Joining {
  readonly groupId: string
  readonly topics: ReadonlyArray<string> | RegExp
  readonly admin: Admin
}

/** A handler as one `consume` runs it. */
export interface Definition<E = unknown, R = never, State = unknown> {
  /** One session for the whole assignment, instead of one for each partition. */
  readonly oneSession?: boolean
  /** Transactions commit the offsets, and a mark says that one has. */
  readonly isTransactional?: boolean
  /** Takes the place of the group's `initialOffset`. */
  readonly initialOffset?: "earliest" | "fail"
  /** Gives the definition that runs a topic's sessions, if there is one. Without this, it runs them itself. */
  readonly forTopic?: (topic: string) => Definition<E, R> | undefined
  /** Refuses a member that it does not suit, before that joins. */
  readonly checkMember?: (member: Joining) => Io<void>
  setup?(open: OpenSession): Hook<State, E, R>
  consumeClaim(open: OpenSession, source: Source, state: State): Hook<unknown, E, R>
  cleanup?(open: OpenSession, state: State): Hook<unknown, E, R>
}

/** Runs once for each `consume`, in its Scope. */
export type Build<E, R> = Hook<Definition<E, R>, E, R>

const Build: unique symbol = Symbol.for("@effect-sarama/consumer/Handler")

export interface Opaque<out E, out R> {
  readonly [Build]: Build<E, R>
}

/** Any handler. As a constraint, `Opaque<unknown, unknown>` would make an inline one infer those. */
export interface AnyHandler {
  readonly [Build]: object
}

export const handlerOf = <E, R>(build: Build<E, R>): Opaque<E, R> => ({ [Build]: build })

export const buildOf = <E, R>(handler: Opaque<E, R>, field: string = "handler"): Build<E, R> => {
  if (Effect.isEffect(handler?.[Build])) return handler[Build]
  throw Check.invalid(field, "must come from Handler.make, Handler.perPartition, Handler.eachMessage or the like")
}
