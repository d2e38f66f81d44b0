/** The errors for handlers that take too long. */
import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import * as Duration from "effect/Duration"
import type { LiveClaim } from "./claim.ts"

const mostListed = 12

/** Partitions for a sentence; a long list is cut short. */
export const listed = (partitions: ReadonlyArray<TopicPartition>): string => {
  const more = partitions.length > mostListed ? ` and ${partitions.length - mostListed} more` : ""
  return partitions.slice(0, mostListed).map(Partition.label).join(", ") + more || "no partitions"
}

const time = (millis: number): string => Duration.format(Duration.millis(millis))

export const held = ({ topic, partition }: TopicPartition, offset: number, millis: number): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "Stalled",
    topic,
    partition,
    offset,
    message:
      `${Partition.label({ topic, partition })} has held offset ${offset} for ${time(millis)} without progress. ` +
      `Fix the handler, or raise stallTimeout.`
  })

export const slowSetup = (partitions: ReadonlyArray<TopicPartition>, millis: number): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "Stalled",
    message: `The setup for ${listed(partitions)} has run for ${time(millis)}. Fix the handler, or raise stallTimeout.`
  })

export const slowCleanup = (partitions: ReadonlyArray<TopicPartition>, millis: number): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "Stalled",
    message:
      `The cleanup for ${listed(partitions)}, or a finalizer of its setup, was abandoned after ${time(millis)}. ` +
      `Fix the handler, or raise cleanupTimeout.`
  })

/** With no claims, it is `setup` that would not stop. */
export const abandoned = (
  claims: ReadonlyArray<LiveClaim>,
  partitions: ReadonlyArray<TopicPartition>,
  millis: number
): KafkaError.KafkaError => {
  const places = claims.map(({ cursor: { holding } }) => ({
    topic: holding.topic,
    partition: holding.partition,
    offset: holding.mark
  }))
  const what =
    places.map((at) => `${Partition.label(at)} at offset ${at.offset}`).join(", ") ||
    `the setup for ${listed(partitions)}`
  return KafkaError.make({
    _tag: "Stalled",
    ...places[0],
    message:
      `Work on ${what} still ran ${time(millis)} after it was interrupted, and was abandoned. ` +
      `Make the handler interruptible, or raise cleanupTimeout.`
  })
}
