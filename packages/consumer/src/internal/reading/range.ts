/** Which partitions a reader without a group takes, and from where to where. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Isolation } from "@effect-sarama/core/Message"
import { label, type PartitionOffset, type Position, type TopicPartition } from "@effect-sarama/core/Partition"
import type { Admin, Io } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import { persist } from "../retry.ts"

/** A topic, a list of topics, or a list of partitions. */
export type Source = string | ReadonlyArray<string> | ReadonlyArray<TopicPartition>

/** One position for every partition, or an offset for each. */
export type Bound = Position | ReadonlyArray<PartitionOffset>

const isList = (bound: Bound): bound is ReadonlyArray<PartitionOffset> => Array.isArray(bound)

export const boundOf = (field: string, bound: Bound): Bound =>
  isList(bound) ? Check.partitionOffsets(field, bound) : Check.position(field, bound)

/** A source after validation. Without `partitions`, it takes all that the topics have or gain. */
export interface Selection {
  readonly topics: ReadonlyArray<string>
  readonly partitions?: ReadonlyArray<TopicPartition>
}

export const selectionOf = (source: Source): Selection => {
  if (!Array.isArray(source) || typeof source[0] !== "object") return { topics: Check.topics("source", source) }
  const partitions = Check.topicPartitions("source", source)
  return { partitions, topics: [...new Set(partitions.map(({ topic }) => topic))] }
}

/** Retries through an outage, but not for a topic that is gone. */
export const lookUp = <A>(attempt: Io<A>): Io<A> =>
  persist("look up a topic's partitions and offsets", attempt, (error) => !error.isRetryable)

export const partitionsOf = (admin: Admin, topic: string): Io<Array<TopicPartition>> =>
  Effect.map(admin.partitionCount(topic), (length) => Array.from({ length }, (_, partition) => ({ topic, partition })))

/** The partitions that a selection has now. */
export const resolve = Effect.fnUntraced(function* (admin: Admin, { partitions, topics }: Selection) {
  yield* admin.requireTopics(topics)
  const all = (yield* Effect.forEach(topics, (topic) => partitionsOf(admin, topic), { concurrency: 8 })).flat()
  const labels = new Set(all.map(label))
  const missing = partitions?.find((of) => !labels.has(label(of)))
  if (missing === undefined) return partitions ?? all
  const message = `There is no partition ${label(missing)}.`
  return yield* KafkaError.make({ _tag: "UnknownTopic", topic: missing.topic, message })
}, lookUp)

/** The offset that a bound stands for in each partition. */
export const offsetsAt = (
  admin: Admin,
  partitions: ReadonlyArray<TopicPartition>,
  field: string,
  bound: Bound,
  isolation: Isolation
): Io<Array<number>> => {
  if (typeof bound === "number") return Effect.succeed(partitions.map(() => bound))
  if (!isList(bound)) {
    return Effect.map(lookUp(admin.listOffsets(partitions, bound, isolation)), (all) => all.map(({ offset }) => offset))
  }
  const given = new Map(bound.map((at) => [label(at), at.offset]))
  const missing = partitions.find((of) => !given.has(label(of)))
  if (missing === undefined) return Effect.succeed(partitions.map((of) => given.get(label(of))!))
  return Effect.fail(
    Check.invalid(field, `has no offset for ${label(missing)}. Add one, or list the partitions to read`)
  )
}
