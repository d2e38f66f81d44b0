/** A place in a group. It answers each rebalance with an empty list, so it never fetches. */
import * as Cause from "effect/Cause"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Queue from "effect/Queue"
import * as Scope from "effect/Scope"
import * as KafkaError from "../../../KafkaError.ts"
import * as Port from "../../../Port.ts"
import type { Admin } from "../admin/admin.ts"
import * as Assignment from "./assignment.ts"
import type { Failure } from "../native/binding.ts"
import { allOrNothing, type Driver } from "../native/client.ts"
import * as Commits from "../native/commits.ts"
import { confirmOffsets } from "./confirmation.ts"
import * as Consumer from "../native/consumer.ts"
import * as Coordinator from "./coordinator.ts"
import { Code, fromFailure } from "../native/errors.ts"
import * as Properties from "../native/properties.ts"
import * as Subscription from "./subscription.ts"
import { pause } from "../native/time.ts"

/** What a transaction needs of a member. */
export interface Membership {
  readonly consumer: () => Consumer.Consumer
  /** Why the member may not commit now, if so. */
  readonly refusal: () => KafkaError.KafkaError | undefined
}

/** The memberships that this adapter has made. */
export const memberships: WeakMap<Port.Membership, Membership> = new WeakMap()

/** One native client's time in the group. */
interface Connection {
  readonly consumer: Consumer.Consumer
  readonly commit: Port.Member["commit"]
  /** Waits for what ends it. */
  readonly ended: Effect.Effect<Ending>
}

interface Ending {
  readonly error: KafkaError.KafkaError
  /** The group still holds a member with this instanceId: perhaps one that crashed, or this one before it was fenced. */
  readonly occupied: boolean
  readonly joined: boolean
}

// The broker does not tell its session timeout; this is its default of 45 seconds, and a margin.
const predecessorSessionMs = 50_000

// librdkafka tries again after these for ever, though nothing but a change of settings or permissions will help.
const hopeless: ReadonlySet<KafkaError.Tag> = new Set<KafkaError.Tag>([
  "NotAuthorized",
  "AssignorMismatch",
  "InvalidConfig",
  "InvalidState",
  "Unsupported"
])

const connect = Effect.fnUntraced(function* (
  driver: Driver,
  admin: Port.Client<Admin>,
  options: Port.MemberOptions,
  emit: (event: Port.MemberEvent) => void,
  refusal: Membership["refusal"]
): Effect.fn.Return<Connection, KafkaError.KafkaError, Scope.Scope> {
  const { protocol, groupId } = options
  const eager = Port.isEager(protocol)
  const joining = { action: `take part in group ${groupId}` }
  const ended = Deferred.makeUnsafe<Ending>()
  const isStandby = Coordinator.standby(protocol.name)
  const startedAt = performance.now()
  let commits: Commits.Commits | undefined
  let reachable = true
  let joined = false
  let isJoining = true
  let down = false

  const end = (error: KafkaError.KafkaError, occupied = false): void => {
    if (occupied && joined) assignment.evicted()
    if (occupied) observe(true)
    Deferred.doneUnsafe(ended, Effect.succeed({ error, occupied, joined }))
    commits?.fail((occupied ? refusal() : undefined) ?? error)
  }
  const outage = (): KafkaError.KafkaError =>
    consumer.explain(Code.waitingForCoordinator, { action: `reach the coordinator of group ${groupId}` })

  const assignment = Assignment.make({
    eager,
    emit: (event) => {
      joined = true
      if (event._tag === "Assigned") isJoining = false
      if (!Deferred.isDoneUnsafe(ended)) emit(event)
    },
    answer: () =>
      consumer.betweenPolls(() => (eager ? consumer.handle.unassign() : consumer.handle.incrementalUnassign([])))
  })

  const dropped = (): void => {
    isJoining = true
    assignment.evicted()
  }

  const observe = (up: boolean): void => {
    // One bad sign may be a coordinator on the move, and a new cluster takes a moment to have one at all.
    const overdue = joined || performance.now() - startedAt > driver.settings.connectTimeoutMs
    const isDown = !up && !reachable && overdue
    reachable = up
    if (up) consumer.answered()
    if (up && down) emit({ _tag: "Up" })
    if (isDown && !down) emit({ _tag: "Down", error: outage() })
    if (isDown) commits?.fail(outage())
    down = isDown
  }

  const onFailure = (failure: Failure): void => {
    const error = fromFailure(failure, joining)
    if (hopeless.has(error.reason._tag)) end(error)
    // A fatal error comes with its cause through the log.
    else if (failure.code !== Code.fatal) driver.log({ severity: 4, fac: "GROUP", message: error.message })
  }

  const consumer: Consumer.Consumer = yield* Consumer.open(driver, Properties.member(options), {
    error: onFailure,
    refused: end,
    fatal: (failure) => {
      // A classic join is fenced by any later one, even a stray from this client or from its predecessor.
      const occupied =
        failure.code === Code.unreleasedInstanceId || (failure.code === Code.fencedInstanceId && isJoining)
      end(fromFailure(failure, joining), occupied)
    },
    line: ({ fac, severity, message }) => {
      if (fac === "SESSTMOUT" || (fac === "MAXPOLL" && severity < 7)) dropped()
      if (fac === "FAIL" && severity < 7 && message.includes("GroupCoordinator")) reachable = false
    },
    statistics: (json) => {
      if (commits === undefined) return
      const sample = Coordinator.sample(json)
      observe(sample.up)
      if (isStandby(sample, assignment.isWaiting()) || (assignment.isWaiting() && subscription?.isEmpty())) {
        assignment.assignedNothing()
      }
    },
    rebalance: (code, given) => {
      const partitions = given.map(({ topic, partition }) => ({ topic, partition }))
      if (code !== Code.assign) return assignment.revoked(partitions, consumer.handle.assignmentLost())
      consumer.betweenPolls(() => (eager ? consumer.handle.assign([]) : consumer.handle.incrementalAssign([])))
      observe(true)
      assignment.assigned(partitions)
    },
    committed: (code) => {
      // While a revoke is unanswered, this is the only sign of an eviction.
      if (code === Code.unknownMemberId && joined) dropped()
      commits?.settle(code)
    }
  })
  yield* Effect.addFinalizer(() => Effect.sync(assignment.close))

  let subscription: Subscription.Subscription | undefined
  // A commit sent without a coordinator cannot be taken back, and holds up closing for a session timeout.
  commits = Commits.make(consumer, groupId, () => refusal() ?? (reachable ? undefined : outage()))
  subscription = yield* Subscription.make(consumer, admin, options.topics)
  // librdkafka takes the next step towards its coordinator only once a second, or when it is asked something.
  yield* Effect.forkScoped(
    Effect.forEach([2, 4, 8, 16, 32, 64, 128, 256], (ms) => Effect.map(pause(ms), () => consumer.handle.assignments()))
  )
  return { consumer, commit: commits.commit, ended: Deferred.await(ended) }
})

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
      // Only `next` knows whether a fencing is final, since a member that a stray join has fenced joins again.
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
