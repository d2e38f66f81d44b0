/** One native consumer's time in a group. It answers each rebalance with an empty list, so it never fetches. */
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"
import * as KafkaError from "../../../KafkaError.ts"
import * as Port from "../../../Port.ts"
import type { Admin } from "../admin/admin.ts"
import type { Failure } from "../native/binding.ts"
import type { Driver } from "../native/client.ts"
import * as Commits from "../native/commits.ts"
import * as Consumer from "../native/consumer.ts"
import { Code, fromFailure } from "../native/errors.ts"
import * as Properties from "../native/properties.ts"
import { pause } from "../native/time.ts"
import * as Assignment from "./assignment.ts"
import { confirmOffsets } from "./confirmation.ts"
import * as Coordinator from "./coordinator.ts"
import * as Subscription from "./subscription.ts"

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

// librdkafka tries again after these for ever, though nothing but a change of settings or permissions will help.
const permanent: ReadonlySet<KafkaError.Tag> = new Set<KafkaError.Tag>([
  "NotAuthorized",
  "AssignorMismatch",
  "InvalidConfig",
  "InvalidState",
  "Unsupported"
])

const withoutKip848 = (groupId: string): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "Unsupported",
    message: `Could not join group ${groupId}: protocol "consumer" needs Kafka 4 with group.version 1. Set protocol: "classic".`
  })

/** Connects and subscribes; `refusal` says why the member may not commit now, if so. */
export const connect = Effect.fnUntraced(function* (
  driver: Driver,
  admin: Port.Client<Admin>,
  options: Port.MemberOptions,
  emit: (event: Port.MemberEvent) => void,
  refusal: () => KafkaError.KafkaError | undefined
): Effect.fn.Return<Connection, KafkaError.KafkaError, Scope.Scope> {
  const { protocol, groupId } = options
  const eager = Port.isEager(protocol)
  const joining = { action: `take part in group ${groupId}` }
  const ended = Deferred.makeUnsafe<Ending>()
  const wasAssigned = Latch.makeUnsafe(false)
  const watch = Coordinator.watch(protocol.name)
  const isWanted = Subscription.matcher(options.topics)
  const startedAt = performance.now()
  let commits: Commits.Commits | undefined
  let subscribed: (() => ReadonlyArray<string>) | undefined
  let reachable = true
  let joined = false
  let isJoining = true
  let down = false
  let wasJustAssigned = false

  const end = (cause: KafkaError.KafkaError, occupied = false): void => {
    const error = protocol.name === "consumer" && cause.reason._tag === "Unsupported" ? withoutKip848(groupId) : cause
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
    if (permanent.has(error.reason._tag)) end(error)
    // A fatal error comes with its cause through the log.
    else if (failure.code !== Code.fatal) driver.log({ severity: 4, fac: "GROUP", message: error.message })
  }

  const consumer: Consumer.Consumer = yield* Consumer.open(driver, Properties.member(options), {
    error: onFailure,
    refused: end,
    fatal: (failure) => {
      // A classic join is fenced by any later one, even a delayed one from this client or from its predecessor.
      const occupied =
        failure.code === Code.unreleasedInstanceId || (failure.code === Code.fencedInstanceId && isJoining)
      end(fromFailure(failure, joining), occupied)
    },
    line: ({ fac, severity, message }) => {
      if (fac === "SESSTMOUT" || (fac === "MAXPOLL" && severity < 7)) dropped()
      if (fac === "FAIL" && severity < 7 && message.includes("GroupCoordinator")) reachable = false
      if (fac === "COORD" && message.endsWith("HeartbeatRequest not supported by broker")) end(withoutKip848(groupId))
    },
    statistics: (json) => {
      if (subscribed === undefined || consumer.isClosed()) return
      const { fellSilent, standby, up } = watch(json, assignment.isWaiting())
      const [topic] = subscribed()
      // Statistics from before an assign may be reported just after it.
      if (up || !wasJustAssigned) observe(up)
      if (standby || (assignment.isWaiting() && topic === undefined)) assignment.assignedNothing()
      // A classic heartbeat times out only with the session. A look-up does so sooner, and that closes the connection.
      if (fellSilent && topic !== undefined) Effect.runFork(confirmOffsets(consumer, [{ topic, partition: 0 }]))
    },
    rebalance: (code, given) => {
      const partitions = given.map(({ topic, partition }) => ({ topic, partition }))
      if (code !== Code.assign) return assignment.revoked(partitions, consumer.handle.assignmentLost())
      consumer.betweenPolls(() => (eager ? consumer.handle.assign([]) : consumer.handle.incrementalAssign([])))
      observe(true)
      wasJustAssigned = true
      setImmediate(() => setImmediate(() => (wasJustAssigned = false)))
      // A static member is first given what its predecessor held.
      assignment.assigned(partitions.filter(({ topic }) => isWanted(topic)))
      wasAssigned.openUnsafe()
    },
    committed: (code) => {
      // While a revoke is unanswered, this is the only sign of an eviction. The addon may report it after the
      // rejoin, and no assign would end that second loss.
      if (code === Code.unknownMemberId && joined && !assignment.hasRejoinedSinceCommit()) dropped()
      commits?.settle(code)
    }
  })
  yield* Effect.addFinalizer(() =>
    Effect.sync(() => {
      // A cooperative consumer that closes with nothing to revoke sends no LeaveGroup, and would keep its place.
      const mustLeave = protocol.name === "classic" && !eager && options.instanceId === undefined
      if (mustLeave && assignment.isEmpty()) consumer.betweenPolls(() => consumer.handle.unsubscribe())
      assignment.close()
    })
  )

  // A commit sent without a coordinator cannot be taken back, and holds up closing for a session timeout.
  commits = Commits.make(
    consumer,
    groupId,
    () => refusal() ?? (reachable ? undefined : outage()),
    assignment.commitSent
  )
  subscribed = yield* Subscription.make(consumer, admin, options, wasAssigned.await)
  // librdkafka takes the next step towards its coordinator only once a second, or when it is asked something.
  yield* Effect.forkScoped(
    Effect.forEach([2, 4, 8, 16, 32, 64, 128, 256], (ms) => Effect.map(pause(ms), () => consumer.handle.assignments()))
  )
  return { consumer, commit: commits.commit, ended: Deferred.await(ended) }
})
