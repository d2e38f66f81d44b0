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
import { checkFunction } from "./internal/handlers/checks.ts"
import { type Build, buildOf, type Definition, handlerOf, type Opaque } from "./internal/handlers/definition.ts"
import * as InOrder from "./internal/handlers/inOrder.ts"
import { pooled } from "./internal/handlers/pool.ts"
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

/** Makes a handler from a lifecycle, inferring its state, errors and services. */
export interface Constructor {
  <State, E1 = never, R1 = never, E2 = never, R2 = never, E3 = never, R3 = never>(lifecycle: {
    setup(session: Session): Effect.Effect<State, E1, R1>
    consumeClaim(session: Session, claim: Claim, state: NoInfer<State>): Effect.Effect<unknown, E2, R2>
    cleanup?(session: Session, state: NoInfer<State>): Effect.Effect<unknown, E3, R3>
  }): Handler<E1 | E2 | E3, Exclude<R1 | R2 | R3, Scope.Scope>>
  <E2 = never, R2 = never, E3 = never, R3 = never>(lifecycle: {
    setup?: undefined
    consumeClaim(session: Session, claim: Claim, state: void): Effect.Effect<unknown, E2, R2>
    cleanup?(session: Session, state: void): Effect.Effect<unknown, E3, R3>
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

/** Settings of `eachMessage`. */
export interface EachMessageOptions extends PoolOptions {}

/** Calls `f` for each message, in a Scope of its own, and marks it when `f` has succeeded for it and all before it. */
export const eachMessage = <E, R>(
  f: (message: Message) => Effect.Effect<unknown, E, R>,
  options: EachMessageOptions = {}
): Handler<E, Exclude<R, Scope.Scope>> =>
  handlerOf(
    Check.run(() => {
      const call = checkFunction("f", f)
      Check.options("eachMessage options", options, poolOptionNames)
      const pooling = poolingOf(options)
      const definition = pooling === undefined ? InOrder.eachMessage<E, R>(call) : pooled<E, R>(call, pooling)
      return definition as Definition<E, Exclude<R, Scope.Scope>>
    })
  )

/** Calls `f` for each batch of a partition in turn, in a Scope of its own, and marks the batch when `f` succeeds. */
export const eachBatch = <E, R>(
  f: (messages: NonEmptyReadonlyArray<Message>) => Effect.Effect<unknown, E, R>,
  options: BatchOptions = {}
): Handler<E, Exclude<R, Scope.Scope>> =>
  handlerOf(
    Check.run(() => {
      Check.options("eachBatch options", options, batchOptionNames)
      const definition = InOrder.eachBatch<E, R>(checkFunction("f", f), batchingOf(options))
      return definition as Definition<E, Exclude<R, Scope.Scope>>
    })
  )

/** Settings of `transactional`: those of its producer, and of its batches. */
export interface TransactionalOptions extends Producer.Options, BatchOptions {
  /** Each member needs its own, and keeps it across restarts. */
  readonly transactionalId: string
}

/** Calls `f` for each batch in a Kafka transaction, which commits what `f` sends with `Producer` and the offsets as one. */
export const transactional = <E, R>(
  f: (messages: NonEmptyReadonlyArray<Message>, producer: Producer.Service) => Effect.Effect<unknown, E, R>,
  options: TransactionalOptions
): Handler<E, Exclude<Exclude<R, Scope.Scope>, Producer.Producer> | Kafka> =>
  handlerOf<E, Exclude<Exclude<R, Scope.Scope>, Producer.Producer> | Kafka>(
    Effect.flatten(
      Check.run(() => {
        const call = checkFunction("f", f)
        Check.id("transactionalId", options?.transactionalId)
        const { maxSize, maxWait, ...producerOptions } = options
        return Transactional.transactional(call, batchingOf({ maxSize, maxWait }), producerOptions)
      })
    )
  )
