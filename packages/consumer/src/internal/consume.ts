import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Port } from "@effect-sarama/core/Port"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Queue from "effect/Queue"
import * as Schedule from "effect/Schedule"
import type { GroupEvent } from "../GroupEvent.ts"
import type { Definition, Handler } from "../Handler.ts"
import { CurrentGroup } from "./currentGroup.ts"
import { makeEventLog } from "./eventLog.ts"
import { LiveMember } from "./member.ts"
import type * as Plan from "./plan.ts"
import type { Settings } from "./settings.ts"

const startRetries = { times: 3, schedule: Schedule.exponential(100) }

/** Connects, joins and runs one member; its clients close, the Member first, once every session has ended. */
export const consume = <E, R>(options: {
  readonly kafka: Port
  readonly settings: Settings
  readonly topics: ReadonlyArray<string> | RegExp
  readonly handler: Handler<E, R>
  readonly isPaused: (of: TopicPartition) => boolean
  readonly publish: (event: GroupEvent) => void
  readonly onJoining: (member: LiveMember) => void
}): Effect.Effect<never, unknown, R> =>
  Effect.gen(function* () {
    const { handler, isPaused, kafka, settings, topics } = options
    const { groupId, instanceId, protocol, rebalanceTimeoutMs } = settings
    const context = Context.add(yield* Effect.context(), CurrentGroup, groupId)
    const logOf = makeEventLog()
    const publish = (event: GroupEvent): void => {
      options.publish(event)
      const log = logOf(event)
      if (log !== undefined) Effect.runForkWith(context)(Effect.annotateLogs(log, { groupId }))
    }

    // The Reader comes first because it is never shared: connecting it is what `connectTimeout` bounds.
    const reader = yield* kafka.reader({ ...settings.reader, groupId })
    const admin = yield* kafka.admin
    // Under KIP-848 the broker accepts a subscription to a topic that does not exist, and says nothing.
    for (const topic of topics instanceof RegExp ? [] : topics) {
      yield* Effect.retry(admin.partitionCount(topic), { ...startRetries, while: (error) => error.isRetryable })
    }
    const definition = (yield* handler.build) as Definition<unknown, never>
    let hasMember = false
    yield* Effect.addFinalizer(() => Effect.sync(() => hasMember && publish({ _tag: "Left" })))
    const member = yield* kafka.member({ groupId, instanceId, topics, protocol, rebalanceTimeoutMs })
    hasMember = true

    const mailbox = yield* Queue.unbounded<Plan.Event | undefined>()
    const live = new LiveMember({ settings, definition, admin, member, reader, context, isPaused, publish }, mailbox)
    options.onJoining(live)
    return yield* live.run
  }).pipe(Effect.scoped)
