import type { Isolation } from "@effect-sarama/core/Message"
import * as ConsumerGroup from "@effect-sarama/consumer/ConsumerGroup"
import type { ClaimStatus } from "@effect-sarama/consumer/Status"
import * as Check from "@effect-sarama/core/internal/shared/check"
import { Kafka } from "@effect-sarama/core/Kafka"
import type * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Predicate from "effect/Predicate"
import { isDeepStrictEqual } from "node:util"
import { portOf } from "../clients/port.ts"
import type { Cluster } from "../cluster/cluster.ts"
import { isolationOf, type Log } from "../cluster/log.ts"
import type { Member } from "../clients/member.ts"
import { sleepForReal } from "../runtime.ts"
import type { ConsumeAllOptions } from "./service.ts"
import * as Waiting from "./waiting.ts"

/** Whether a reader at this offset has a message to come. */
const hasMore = (log: Log, offset: number, isolation: Isolation) => log.slice(offset, 1, isolation).entries.length > 0

const pollMs = 5

/**
 * Waits until the handler only waits for more messages, though none is on its way and some are not marked. Messages
 * that it has taken may be with work of its own that nothing here can see, so those get the cluster's patience.
 */
const untilStarved = (cluster: Cluster, group: ConsumerGroup.ConsumerGroup, isolation: Isolation) =>
  Effect.gen(function* () {
    const hasMoreAt = (claim: ClaimStatus, offset: number) => hasMore(cluster.topics.log(claim), offset, isolation)
    const isWaiting = (claim: ClaimStatus) =>
      claim.held === undefined && (claim.bufferedBytes > 0 || !hasMoreAt(claim, claim.position))
    const look = Effect.gen(function* () {
      if (Waiting.instability(cluster, group.groupId) !== undefined) return []
      const { claims } = yield* group.status
      const isStarved = claims.every(isWaiting) && claims.some((claim) => hasMoreAt(claim, claim.mark))
      return isStarved ? claims.map(({ bufferedBytes, mark, position }) => ({ bufferedBytes, mark, position })) : []
    })
    while (true) {
      yield* sleepForReal(pollMs)
      const before = yield* look
      if (before.length === 0) continue
      if (before.some(({ mark, position }) => position > mark)) yield* sleepForReal(cluster.settings.patienceMs)
      yield* Waiting.letJoin(cluster)
      if (isDeepStrictEqual(before, yield* look)) return
    }
  })

/** Stops a member cleanly, and fails with whatever went wrong in it, on the way out too. */
const stop = <E>(running: Fiber.Fiber<unknown, E>): Effect.Effect<void, E> =>
  Effect.flatMap(Effect.andThen(Fiber.interrupt(running), Fiber.await(running)), (exit) => {
    const failures = Exit.isFailure(exit) ? exit.cause.reasons.filter((reason) => !Cause.isInterruptReason(reason)) : []
    return failures.length === 0 ? Effect.void : Effect.failCause(Cause.fromReasons(failures))
  })

/** Runs one member, and says whether another is needed for what its last flush has left. */
const round = <E, R>(cluster: Cluster, { handler, topics, ...options }: ConsumeAllOptions<E, R>) =>
  Effect.gen(function* () {
    let member: Member | undefined
    const port = portOf(cluster, (made) => (member = made))
    const group = yield* Effect.provideService(ConsumerGroup.make(options), Kafka, port)
    const isolation = yield* Check.run(() => isolationOf(options.isolation))
    const running = yield* Effect.forkScoped(group.consume(topics, handler))

    const backlog = () =>
      member === undefined
        ? Waiting.temporary("Its member has not joined.")
        : Waiting.backlog(cluster, options.groupId, isolation)
    const caughtUp = yield* Effect.raceAllFirst([
      Effect.as(Fiber.join(running), false),
      Effect.as(Waiting.clear(cluster, "consumeAll", options.groupId, backlog), true),
      Effect.as(untilStarved(cluster, group, isolation), false)
    ])

    // A clean end makes a handler flush what it was gathering, with no need to move the clock.
    const claims = caughtUp ? [] : (yield* group.status).claims
    const starts = claims.map((claim) => ({ log: cluster.topics.log(claim), before: claim.mark }))
    yield* stop(running)
    const after = starts.map(({ before, log }) => ({ log, before, mark: member?.markOf(log) ?? before }))
    const behind = after.find(({ log, mark }) => hasMore(log, mark, isolation))
    if (behind === undefined || after.some(({ before, mark }) => mark > before)) return behind !== undefined
    const message = `consumeAll would wait for ever. The handler was given ${Partition.label(behind.log)} up to its end, but has not marked offset ${behind.mark}. Mark each message once it is dealt with, even one that is skipped.`
    return yield* Check.invalidState(message)
  }).pipe(Effect.scoped)

/** Runs a handler until it has marked all there is, and stops it cleanly. */
export const run = <E, R>(
  cluster: Cluster,
  options: ConsumeAllOptions<E, R>
): Effect.Effect<void, E | KafkaError.KafkaError, R> =>
  Predicate.isObject(options)
    ? Effect.asVoid(Effect.repeat(round(cluster, options), { while: (isLeft) => isLeft }))
    : Effect.fail(Check.expected("options", "an object such as { groupId, topics, handler }", options))
