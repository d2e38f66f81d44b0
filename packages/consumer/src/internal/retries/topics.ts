/** Makes retry topics, and checks them before a member joins. */
import { Admin } from "@effect-sarama/core/Admin"
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import * as Effect from "effect/Effect"
import type { Joining } from "../handlers/definition.ts"
import { lookUp, offsetsAt, partitionsOf } from "../reading/range.ts"
import { prefixOf, type Settings } from "./settings.ts"

/** The shape of the topics to make. */
export interface TopicOptions {
  /** As many as the source topic has, by default. */
  readonly partitions?: number | undefined
  /** The broker's default if left out. */
  readonly replicationFactor?: number | undefined
}

const dayMs = 24 * 3_600_000

export const ensure = Effect.fnUntraced(function* (
  { delaysMs, routes }: Settings,
  options: TopicOptions
): Effect.fn.Return<void, KafkaError, Admin> {
  yield* Check.run(() => Check.options("topic options", options, ["partitions", "replicationFactor"]))
  const admin = yield* Admin
  // The longest, since a topic outlives a change in the order of the delays.
  const waitMs = 2 * Math.max(...delaysMs)
  for (const { deadLetters, retries, source } of routes) {
    const partitions = options.partitions ?? (yield* admin.describeTopic(source)).partitions.length
    for (const name of [...retries, deadLetters]) {
      const retentionMs = waitMs + (name === deadLetters ? 30 : 7) * dayMs
      const config = { "cleanup.policy": "delete", "retention.ms": `${retentionMs}` }
      yield* admin.ensureTopic({ name, partitions, replicationFactor: options.replicationFactor, config })
    }
  }
})

const hasUnread = Effect.fnUntraced(function* ({ admin, groupId }: Joining, topic: string) {
  const partitions = yield* lookUp(partitionsOf(admin, topic))
  const commits = new Map((yield* lookUp(admin.committed(groupId, partitions))).map((it) => [it.partition, it.offset]))
  const starts = yield* offsetsAt(admin, partitions, "from", "earliest", "read_committed")
  const ends = yield* offsetsAt(admin, partitions, "to", "latest", "read_committed")
  return ends.some((end, index) => end > Math.max(starts[index]!, commits.get(index) ?? 0))
})

/** Refuses a member under which copies would be left unread, or could not be written. */
export const check = Effect.fnUntraced(function* (
  { groupId, routes }: Settings,
  member: Joining
): Effect.fn.Return<void, KafkaError> {
  const { admin, topics } = member
  if (member.groupId !== groupId) {
    return yield* Check.expected("groupId", `${groupId}, whose retry topics the handler uses`, member.groupId)
  }
  const isRead = (topic: string) => (topics instanceof RegExp ? topics.test(topic) : topics.includes(topic))
  const unread = routes.flatMap(({ retries }) => retries).find((topic) => !isRead(topic))
  if (unread !== undefined) {
    return yield* Check.invalid("topics", `must include the retry topic ${unread}. Use the subscription of RetryTopics`)
  }
  yield* lookUp(admin.requireTopics(routes.flatMap(({ deadLetters, retries }) => [...retries, deadLetters])))
  const existing = yield* lookUp(admin.listTopics)
  for (const { retries, source } of routes) {
    const prefix = prefixOf(source, groupId)
    const isLeftover = (it: string) =>
      it.startsWith(prefix) && /^\d+$/.test(it.slice(prefix.length)) && !retries.includes(it)
    for (const topic of existing.filter(isLeftover)) {
      if (!(yield* hasUnread(member, topic))) continue
      const rule = `no longer reaches ${topic}, which has unread messages. Restore its delay until they are handled, or delete it`
      return yield* Check.invalid("delays", rule)
    }
  }
})
