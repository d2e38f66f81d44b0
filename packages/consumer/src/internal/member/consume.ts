import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Port } from "@effect-sarama/core/Port"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Queue from "effect/Queue"
import * as Schedule from "effect/Schedule"
import type { GroupEvent } from "../../GroupEvent.ts"
import { CurrentGroup } from "../currentGroup.ts"
import type { Build, Definition } from "../handlers/definition.ts"
import { Observer } from "../shared/observer.ts"
import { makeEventLog } from "./eventLog.ts"
import { LiveMember } from "./member.ts"
import type { Meters } from "./meters.ts"
import type * as Plan from "./plan.ts"
import type { Settings } from "./settings.ts"

const startRetries = { times: 3, schedule: Schedule.exponential(100) }

/** Connects, joins and runs one member; its clients close, the Member first, once every session has ended. */
export const consume = <E, R>(options: {
  readonly kafka: Port
  readonly settings: Settings
  readonly topics: ReadonlyArray<string> | RegExp
  readonly build: Build<E, R>
  readonly meters: Meters
  readonly isPaused: (of: TopicPartition) => boolean
  readonly publish: (event: GroupEvent) => void
  readonly onJoining: (member: LiveMember) => void
}): Effect.Effect<never, unknown, R> =>
  Effect.gen(function* () {
    const { isPaused, kafka, meters, settings, topics } = options
    const { groupId, instanceId, protocol, rebalanceTimeoutMs } = settings
    const observe = yield* Observer
    // A member that the handler starts is not this observer's.
    const context = Context.add(yield* Effect.context(), CurrentGroup, groupId).pipe(Context.add(Observer, undefined))
    const logOf = makeEventLog()
    const emit = (event: GroupEvent): void => {
      meters.event(event)
      options.publish(event)
      const log = logOf(event)
      if (log !== undefined) Effect.runForkWith(context)(Effect.annotateLogs(log, { groupId }))
    }

    // The Reader comes first because it is never shared: connecting it is what `connectTimeout` bounds.
    const reader = yield* kafka.reader({ ...settings.reader, groupId })
    const admin = yield* kafka.admin
    // Under KIP-848 the broker accepts a subscription to a topic that does not exist, and says nothing.
    if (!(topics instanceof RegExp)) {
      yield* Effect.retry(admin.requireTopics(topics), { ...startRetries, while: (error) => error.isRetryable })
    }
    const definition = (yield* options.build) as Definition
    yield* definition.checkMember?.({ groupId, topics, admin }) ?? Effect.void
    let hasMember = false
    yield* Effect.addFinalizer(() => Effect.sync(() => hasMember && emit({ _tag: "Left" })))
    const member = yield* kafka.member({ groupId, instanceId, topics, protocol, rebalanceTimeoutMs })
    hasMember = true

    const mailbox = yield* Queue.unbounded<Plan.Event | undefined>()
    const caller = { definition, context, meters, observe, isPaused, emit }
    const live = new LiveMember(settings, { admin, member, reader }, caller, mailbox)
    options.onJoining(live)
    return yield* live.run
  }).pipe(Effect.scoped)
