import type { KafkaError } from "@effect-sarama/core/KafkaError"
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Message } from "@effect-sarama/core/Message"
import type * as Producer from "@effect-sarama/core/Producer"
import type { Kafka } from "@effect-sarama/core/Kafka"
import type { NonEmptyReadonlyArray } from "effect/Array"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import type { BatchOptions, Claim } from "./Claim.ts"
import { batchingOf, batchOptionNames } from "./internal/batching.ts"
import { checkFunction } from "./internal/checks.ts"
import { inOrder } from "./internal/inOrder.ts"
import { makePool, poolingOf } from "./internal/pool.ts"
import { makeRelay } from "./internal/relay.ts"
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

/** A handler as one `consume` runs it. */
export interface Definition<out E, out R> {
  readonly lifecycle: Lifecycle<unknown, E, R>
  readonly perPartition: boolean
  /** False where only transactions commit offsets. */
  readonly commitsMarks: boolean
}

/** What `consume` runs; its errors and services become those of `consume`. */
export interface Handler<out E = never, out R = never> {
  /** Runs once for each `consume`, in its Scope. */
  readonly build: Effect.Effect<Definition<E, R>, E | KafkaError, R | Scope.Scope>
}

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

const constructor = (perPartition: boolean): Constructor =>
  ((lifecycle: Lifecycle<unknown>): Handler => ({
    build: Check.run(() => {
      // oxlint-disable-next-line typescript/unbound-method -- each is called with the lifecycle as its `this`.
      const { cleanup, consumeClaim, setup } = lifecycle ?? {}
      const checked = {
        consumeClaim: checkFunction("consumeClaim", consumeClaim, lifecycle),
        ...(setup !== undefined && { setup: checkFunction("setup", setup, lifecycle) }),
        ...(cleanup !== undefined && { cleanup: checkFunction("cleanup", cleanup, lifecycle) })
      }
      return { lifecycle: checked, perPartition, commitsMarks: true }
    })
  })) as unknown as Constructor

/** A handler with one session for the whole assignment, as in Sarama. */
export const make: Constructor = constructor(false)

/** A handler with one session for each partition, so that a rebalance touches only the partitions that move. */
export const perPartition: Constructor = constructor(true)

/** Builds a handler once for each `consume`, in its Scope: for services and member-wide state. */
export const unwrap = <E1, R1, E2, R2>(
  effect: Effect.Effect<Handler<E1, R1>, E2, R2>
): Handler<E1 | E2, R1 | Exclude<R2, Scope.Scope>> => ({
  build: Effect.flatMap(effect, (handler) => handler.build) as Handler<E1 | E2, R1 | Exclude<R2, Scope.Scope>>["build"]
})

/** How `eachMessage` overlaps calls. */
export interface EachMessageOptions {
  /** Which messages wait for one another: those of a partition (the default), those of a key in it, or none. */
  readonly ordering?: "partition" | "key" | "none" | undefined
  /** The most calls at once in the whole member; by default one for each partition, or 16 with another `ordering`. */
  readonly concurrency?: number | "unbounded" | undefined
  /** How many messages of a partition may be in hand past its mark; 1,000 by default, or `concurrency` if that is more. */
  readonly maxAhead?: number | undefined
}

/** Calls `f` for each message, and marks it when `f` has succeeded for it and all before it. */
export const eachMessage = <E, R>(
  f: (message: Message) => Effect.Effect<unknown, E, R>,
  options: EachMessageOptions = {}
): Handler<E, R> => ({
  build: Effect.flatMap(
    Check.run(() => ({ call: checkFunction("f", f), pooling: poolingOf(options) })),
    ({ call, pooling }) => own({ consumeClaim: pooling === undefined ? inOrder(call) : makePool(call, pooling) })
  )
})

/** Calls `f` for each batch of a partition in turn, and marks the batch when `f` succeeds. */
export const eachBatch = <E, R>(
  f: (messages: NonEmptyReadonlyArray<Message>) => Effect.Effect<unknown, E, R>,
  options: BatchOptions = {}
): Handler<E, R> => ({
  build: Effect.flatMap(
    Check.run(() => {
      Check.options("eachBatch options", options, batchOptionNames)
      batchingOf(options)
      return checkFunction("f", f)
    }),
    (call) =>
      own({
        consumeClaim: (session, claim) =>
          Stream.runForEach(claim.batchesOf(options), (messages) => {
            // Taken first, in case `f` sorts or empties the array.
            const last = messages.at(-1)!
            return Effect.flatMap(call(messages), () => session.markMessage(last))
          })
      })
  )
})

/** Settings of `transactional`: those of its producer, and of its batches. */
export interface TransactionalOptions extends Producer.Options, BatchOptions {
  /** Each member needs its own, and keeps it across restarts. */
  readonly transactionalId: string
}

/** Calls `f` for each batch in a Kafka transaction, which commits what `f` sends with `Producer` and the offsets as one. */
export const transactional = <E, R>(
  f: (messages: NonEmptyReadonlyArray<Message>, producer: Producer.Service) => Effect.Effect<unknown, E, R>,
  options: TransactionalOptions
): Handler<E, Exclude<R, Producer.Producer> | Kafka> => ({
  build: Effect.gen(function* () {
    const call = yield* Check.run(() => checkFunction("f", f))
    return { ...(yield* own({ consumeClaim: yield* makeRelay(call, options) })), commitsMarks: false }
  })
})

const own = <E, R>(lifecycle: Lifecycle<void, E, R>): Handler<E, R>["build"] => perPartition(lifecycle).build
