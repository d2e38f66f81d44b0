import type { KafkaError } from "@effect-sarama/core/KafkaError"
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Message } from "@effect-sarama/core/Message"
import type * as Producer from "@effect-sarama/core/Producer"
import type { Kafka } from "@effect-sarama/core/Kafka"
import type { NonEmptyReadonlyArray } from "effect/Array"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { BatchOptions, Claim } from "./Claim.ts"
import { batchingOf, batchOptionNames } from "./internal/handlers/batching.ts"
import * as ByTopic from "./internal/handlers/byTopic.ts"
import { beforeOf } from "./internal/handlers/calls.ts"
import { checkFunction } from "./internal/handlers/checks.ts"
import {
  type AnyHandler,
  type Build,
  buildOf,
  type Definition,
  handlerOf,
  type Opaque
} from "./internal/handlers/definition.ts"
import * as InOrder from "./internal/handlers/inOrder.ts"
import { eachMessageWith } from "./internal/handlers/pool.ts"
import { poolingOf, poolOptionNames, type PoolOptions } from "./internal/handlers/pooling.ts"
import * as Transactional from "./internal/handlers/transactional.ts"
import type { Session } from "./Session.ts"

/** What a member does with its sessions; implement it with an object or a class. */
export interface Lifecycle<State = void, E = never, R = never> {
  /** Runs first, in a Scope that stays open until `cleanup` has returned. */
  setup?(session: Session): Effect.Effect<State, E | KafkaError, R | Scope.Scope>
  /** Runs once for each claim, in a Scope of its own, and must not return before the session ends. */
  consumeClaim(session: Session, claim: Claim, state: State): Effect.Effect<unknown, E | KafkaError, R | Scope.Scope>
  /** Runs after every claim has ended, and before the final commit. */
  cleanup?(session: Session, state: State): Effect.Effect<unknown, E | KafkaError, R | Scope.Scope>
}

/** What `consume` runs; its errors and services become those of `consume`. */
export interface Handler<out E = never, out R = never> extends Opaque<E, R> {}

// Results are `any` where errors are inferred: `unknown` makes an inline `Effect.catchTag(self, ...)` drop its others.

/** Makes a handler from a lifecycle, inferring its state, errors and services. */
export interface Constructor {
  <State, E1 = never, R1 = never, E2 = never, R2 = never, E3 = never, R3 = never>(lifecycle: {
    setup(session: Session): Effect.Effect<State, E1, R1>
    consumeClaim(session: Session, claim: Claim, state: NoInfer<State>): Effect.Effect<any, E2, R2>
    cleanup?(session: Session, state: NoInfer<State>): Effect.Effect<any, E3, R3>
  }): Handler<E1 | E2 | E3, Exclude<R1 | R2 | R3, Scope.Scope>>
  <E2 = never, R2 = never, E3 = never, R3 = never>(lifecycle: {
    setup?: undefined
    consumeClaim(session: Session, claim: Claim, state: void): Effect.Effect<any, E2, R2>
    cleanup?(session: Session, state: void): Effect.Effect<any, E3, R3>
  }): Handler<E2 | E3, Exclude<R2 | R3, Scope.Scope>>
  <State, E = never, R = never>(lifecycle: Lifecycle<State, E, R>): Handler<E, Exclude<R, Scope.Scope>>
}

const definitionOf = (lifecycle: Lifecycle<unknown>, oneSession: boolean): Definition<never> => {
  // oxlint-disable-next-line typescript/unbound-method -- each is called with the lifecycle as its `this`.
  const { cleanup, consumeClaim, setup } = lifecycle ?? {}
  const consume = checkFunction("consumeClaim", consumeClaim, lifecycle)
  const setUp = setup === undefined ? () => Effect.void : checkFunction("setup", setup, lifecycle)
  const cleanUp = cleanup === undefined ? () => Effect.void : checkFunction("cleanup", cleanup, lifecycle)
  return {
    oneSession,
    setup: (open) => setUp(open.session),
    consumeClaim: (open, source, state) => consume(open.session, open.claimOf(source), state),
    cleanup: (open, state) => cleanUp(open.session, state)
  }
}

const constructor = (oneSession: boolean): Constructor =>
  ((lifecycle: Lifecycle<unknown>) =>
    handlerOf(Check.run(() => definitionOf(lifecycle, oneSession)))) as unknown as Constructor

/** A handler with one session for the whole assignment, as in Sarama. */
export const make: Constructor = constructor(true)

/** A handler with one session for each partition, so that a rebalance touches only the partitions that move. */
export const perPartition: Constructor = constructor(false)

/** Builds a handler once for each `consume`, in its Scope: for services and member-wide state. */
export const unwrap = <E1, R1, E2, R2>(
  effect: Effect.Effect<Handler<E1, R1>, E2, R2>
): Handler<E1 | E2, R1 | Exclude<R2, Scope.Scope>> =>
  handlerOf(
    Effect.flatMap(effect, (handler) => Effect.flatten(Check.run(() => buildOf(handler)))) as Build<
      E1 | E2,
      R1 | Exclude<R2, Scope.Scope>
    >
  )

/** The option of every handler that calls a function for each message or batch. */
export interface Waiting<A, E = never, R = never> {
  /** Runs ahead of each call, outside any transaction. Time in it is no stall, and the end of a session interrupts it. */
  readonly before?: ((input: A) => Effect.Effect<any, E, R>) | undefined
}

/** Settings of `eachMessage`. */
export interface EachMessageOptions<E = never, R = never> extends PoolOptions, Waiting<Message, E, R> {}

/** Calls `f` for each message, in a Scope of its own, and marks it when `f` has succeeded for it and all before it. */
export const eachMessage = <E, R, E2 = never, R2 = never>(
  f: (message: Message) => Effect.Effect<any, E, R>,
  options: EachMessageOptions<E2, R2> = {}
): Handler<E | E2, Exclude<R | R2, Scope.Scope>> =>
  handlerOf(
    Check.run(() => {
      const call = checkFunction("f", f)
      Check.options("eachMessage options", options, [...poolOptionNames, "before"])
      const definition = eachMessageWith(poolingOf(options))<E | E2, R | R2>({
        f: call,
        before: beforeOf(options.before)
      })
      return definition as Definition<E | E2, Exclude<R | R2, Scope.Scope>>
    })
  )

/** Settings of `eachBatch`. */
export interface EachBatchOptions<E = never, R = never>
  extends BatchOptions, Waiting<NonEmptyReadonlyArray<Message>, E, R> {}

/** Calls `f` for each batch of a partition in turn, in a Scope of its own, and marks the batch when `f` succeeds. */
export const eachBatch = <E, R, E2 = never, R2 = never>(
  f: (messages: NonEmptyReadonlyArray<Message>) => Effect.Effect<any, E, R>,
  options: EachBatchOptions<E2, R2> = {}
): Handler<E | E2, Exclude<R | R2, Scope.Scope>> =>
  handlerOf(
    Check.run(() => {
      Check.options("eachBatch options", options, [...batchOptionNames, "before"])
      const calls = { f: checkFunction("f", f), before: beforeOf(options.before) }
      const definition = InOrder.eachBatch<E | E2, R | R2>(calls, batchingOf(options))
      return definition as Definition<E | E2, Exclude<R | R2, Scope.Scope>>
    })
  )

/** Settings of `transactional`: those of its producer, and of its batches. */
export interface TransactionalOptions<E = never, R = never> extends Producer.Options, EachBatchOptions<E, R> {
  /** Each member needs its own, and keeps it across restarts. */
  readonly transactionalId: string
}

/** Calls `f` for each batch in a Kafka transaction, which commits what `f` sends with `Producer` and the offsets as one. */
export const transactional = <E, R, E2 = never, R2 = never>(
  f: (messages: NonEmptyReadonlyArray<Message>, producer: Producer.Service) => Effect.Effect<any, E, R>,
  options: TransactionalOptions<E2, R2>
): Handler<E | E2, Exclude<Exclude<R, Producer.Producer> | R2, Scope.Scope> | Kafka> =>
  handlerOf(
    Effect.flatten(
      Check.run(() => {
        const call = checkFunction("f", f)
        Check.id("transactionalId", options?.transactionalId)
        const { before, maxSize, maxWait, ...producerOptions } = options
        const batching = batchingOf({ maxSize, maxWait })
        return Transactional.transactional<E | E2, R, R2>(call, beforeOf(before), batching, producerOptions)
      })
    ) as Build<E | E2, Exclude<Exclude<R, Producer.Producer> | R2, Scope.Scope> | Kafka>
  )

/** The errors of a handler. */
export type Error<H> = H extends Handler<infer E, infer _R> ? E : never

/** The services that a handler needs. */
export type Services<H> = H extends Handler<infer _E, infer R> ? R : never

/** Gives each topic a handler of its own, which must have a session for each partition, as all but `make` have. */
export const byTopic = <Handlers extends Readonly<Record<string, AnyHandler>>>(
  handlers: Handlers
): Handler<Error<Handlers[keyof Handlers]>, Services<Handlers[keyof Handlers]>> =>
  handlerOf(ByTopic.byTopic(handlers as Readonly<Record<string, Handler>>))
