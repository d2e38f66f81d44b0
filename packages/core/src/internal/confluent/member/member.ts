/** A place in a group: its events, when it may commit, and joining again while its instanceId is taken. */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Queue from "effect/Queue"
import * as Scope from "effect/Scope"
import * as KafkaError from "../../../KafkaError.ts"
import type * as Port from "../../../Port.ts"
import type { Admin } from "../admin/admin.ts"
import { allOrNothing, type Driver } from "../native/client.ts"
import type { Consumer } from "../native/consumer.ts"
import { pause } from "../native/time.ts"
import { confirmOffsets } from "./confirmation.ts"
import { connect } from "./connection.ts"

/** What a transaction needs of a member. */
export interface Membership {
  readonly consumer: () => Consumer
  /** Why the member may not commit now, if so. */
  readonly refusal: () => KafkaError.KafkaError | undefined
}

/** The memberships that this adapter has made. */
export const memberships: WeakMap<Port.Membership, Membership> = new WeakMap()

// The broker does not tell its session timeout; this is its default of 45 seconds, and a margin.
const predecessorSessionMs = 50_000

/** Joins a group. */
export const make = (
  driver: Driver,
  admin: Port.Client<Admin>,
  options: Port.MemberOptions
): Port.Client<Port.Member> =>
  Effect.gen(function* () {
    const events = yield* Queue.unbounded<Port.MemberEvent, KafkaError.KafkaError>()
    // Made before the fiber below, so that the fiber has stopped by the time that its clients close.
    const scope = yield* Scope.fork(yield* Effect.scope)
    let failure: KafkaError.KafkaError | undefined
    // The member is lost from a loss until the Assigned after it has been taken.
    let lossesEmitted = 0
    let lossesTaken = 0
    let lossesMadeGood = 0

    const emit = (event: Port.MemberEvent): void => {
      if (event._tag === "Lost") lossesEmitted++
      Queue.offerUnsafe(events, event)
    }
    const taken = (event: Port.MemberEvent): Port.MemberEvent => {
      if (event._tag === "Lost") lossesTaken++
      if (event._tag === "Assigned") lossesMadeGood = lossesTaken
      return event
    }
    const notOwner = (why: string): KafkaError.KafkaError =>
      KafkaError.make({ _tag: "NotOwner", message: `Could not commit: this member ${why} group ${options.groupId}.` })
    const refusal = (): KafkaError.KafkaError | undefined => {
      if (current.consumer.isClosed() && failure === undefined) return notOwner("has left")
      return failure ?? (lossesEmitted > lossesMadeGood ? notOwner("was evicted from") : undefined)
    }

    const join = Effect.gen(function* () {
      const own = yield* Scope.fork(scope)
      const connection = yield* Scope.provide(connect(driver, admin, options, emit, refusal), own)
      return { ...connection, close: Scope.close(own, Exit.void) }
    })
    let current = yield* join

    const patienceMs = Math.max(predecessorSessionMs, driver.settings.connectTimeoutMs)
    yield* Effect.gen(function* () {
      for (let deadline: number | undefined; ;) {
        const { error, joined, occupied } = yield* current.ended
        if (joined) deadline = undefined
        if (!occupied || performance.now() > (deadline ?? Infinity)) return yield* Effect.fail(error)
        if (deadline === undefined) {
          deadline = performance.now() + patienceMs
          yield* Effect.logWarning(
            `Group ${options.groupId} still has a member with the instanceId ${options.instanceId}. Waiting for its session to end.`
          )
        }
        yield* current.close
        current = yield* Effect.retry(Effect.andThen(pause(1000), join), { while: (why) => why.isRetryable })
      }
    }).pipe(
      Effect.catch((error) =>
        Effect.sync(() => {
          failure = error
          Queue.failCauseUnsafe(events, Cause.fail(error))
        })
      ),
      Effect.forkScoped({ startImmediately: true })
    )

    const membership = {}
    memberships.set(membership, { consumer: () => current.consumer, refusal })
    return {
      next: Effect.map(Queue.take(events), taken),
      // Only `next` knows whether a fencing is final, since a member fenced by a late JoinGroup joins again.
      commit: (offsets) =>
        Effect.catchReason(
          Effect.suspend(() => current.commit(offsets)),
          "KafkaError",
          "Fenced",
          () => Effect.fail(failure ?? notOwner("was fenced out of"))
        ),
      confirmOffsets: (partitions) => Effect.suspend(() => confirmOffsets(current.consumer, partitions)),
      membership
    } satisfies Port.Member
  }).pipe(allOrNothing)
