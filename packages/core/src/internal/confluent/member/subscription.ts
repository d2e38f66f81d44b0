/**
 * Subscribes a member. A pattern is matched here and subscribed to by names, because librdkafka and the broker each
 * have a dialect of their own, and neither is JavaScript's.
 */
import * as Effect from "effect/Effect"
import type { Scope } from "effect/Scope"
import { isKafkaError, type KafkaError } from "../../../KafkaError.ts"
import type * as Port from "../../../Port.ts"
import type { GroupDetails } from "../../adminTypes.ts"
import type { Admin } from "../admin/admin.ts"
import type { Consumer } from "../native/consumer.ts"
import { metadataIntervalMs } from "../native/properties.ts"
import { pause, persist } from "../native/time.ts"

/** Makes the test of whether a member asked for a topic. */
export const matcher = (topics: Port.MemberOptions["topics"]): ((topic: string) => boolean) => {
  if (topics instanceof RegExp) return (topic) => topics.test(topic)
  const names = new Set(topics)
  return (topic) => names.has(topic)
}

/** Whether the assignment that a static member is about to inherit was made for other topics or partitions. */
const isOutdated = Effect.fnUntraced(function* (
  admin: Admin,
  { members, state }: GroupDetails,
  { instanceId, topics }: Port.MemberOptions,
  names: ReadonlyArray<string>
) {
  const predecessor = members.find((member) => member.instanceId === instanceId)
  if (predecessor === undefined || state !== "Stable") return false
  const isWanted = matcher(topics)
  if (predecessor.assignment.some(({ topic }) => !isWanted(topic))) return true
  const assigned = Map.groupBy(
    members.flatMap((member) => member.assignment),
    (of) => of.topic
  )
  return (yield* admin.findLeaders(names))
    .values()
    .some((topic) => !isKafkaError(topic) && topic.partitions.length > (assigned.get(topic.name)?.length ?? 0))
})

/** Subscribes, and keeps the subscription up to date until the Scope closes. The result gives the topics' names. */
export const make = Effect.fnUntraced(function* (
  consumer: Consumer,
  acquireAdmin: Port.Client<Admin>,
  options: Port.MemberOptions,
  firstAssignment: Effect.Effect<void>
): Effect.fn.Return<() => ReadonlyArray<string>, KafkaError, Scope> {
  const { groupId, instanceId, protocol, topics } = options
  let subscribed: ReadonlyArray<string> = []
  // librdkafka takes no empty list; topics that have all been deleted are revoked without one.
  const subscribe = (names: ReadonlyArray<string>): Port.Io<void> =>
    Effect.suspend(() => {
      const sorted = names.toSorted()
      if (sorted.join() === subscribed.join() || names.length === 0) return Effect.void
      const code = consumer.handle.subscribe(names)
      if (code !== 0) return Effect.fail(consumer.explain(code, { action: `subscribe to ${sorted.join()}` }))
      subscribed = sorted
      return Effect.void
    })
  const patiently = <A>(io: Port.Io<A>): Port.Io<A> => persist(io, metadataIntervalMs, (error) => error.isRetryable)

  // A classic static member gets its predecessor's assignment with no rebalance, whatever it subscribes to
  // (KAFKA-12759). If that does not fit, or may not, it leaves and joins again.
  if (instanceId !== undefined && protocol.name === "classic") {
    const admin = yield* acquireAdmin
    const before = yield* Effect.result(patiently(admin.describeGroup(groupId)))
    const rejoin = (): void => {
      consumer.handle.unsubscribe()
      consumer.handle.subscribe(subscribed)
    }
    yield* firstAssignment.pipe(
      Effect.andThen(Effect.fromResult(before)),
      Effect.flatMap((group) => isOutdated(admin, group, options, subscribed)),
      Effect.orElseSucceed(() => true),
      Effect.map((outdated) => outdated && consumer.betweenPolls(rejoin)),
      Effect.forkScoped
    )
  }

  if (topics instanceof RegExp) {
    const admin = yield* acquireAdmin
    const refresh = Effect.flatMap(admin.listTopics, (names) => subscribe(names.filter(matcher(topics))))
    yield* patiently(refresh)
    // An outage is reported through the coordinator.
    yield* pause(metadataIntervalMs).pipe(Effect.andThen(Effect.ignore(refresh)), Effect.forever, Effect.forkScoped)
  } else {
    yield* subscribe(topics)
  }
  return () => subscribed
})
