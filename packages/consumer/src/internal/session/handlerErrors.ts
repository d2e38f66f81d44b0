/** What is said when a handler fails, takes too long or cannot start. */
import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import * as Cause from "effect/Cause"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type { LiveClaim } from "../partition/claim.ts"

const mostListed = 12

/** Partitions for a sentence; a long list is cut short. */
export const listed = (partitions: ReadonlyArray<TopicPartition>): string => {
  const more = partitions.length > mostListed ? ` and ${partitions.length - mostListed} more` : ""
  return partitions.slice(0, mostListed).map(Partition.label).join(", ") + more || "no partitions"
}

const time = (millis: number): string => Duration.format(Duration.millis(millis))

export const held = (
  { activity, topic, partition }: LiveClaim,
  offset: number,
  millis: number
): KafkaError.KafkaError =>
  KafkaError.make(
    {
      _tag: "Stalled",
      topic,
      partition,
      offset,
      message:
        `${Partition.label({ topic, partition })} has held offset ${offset} for ${time(millis)} without progress. ` +
        (activity.error ? `The last error: ${activity.error.message}` : "Fix the handler, or raise stallTimeout.")
    },
    activity.error
  )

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
  const places = claims.map(({ topic, partition, mark }) => ({ topic, partition, offset: mark }))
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

export const noOffset = ({ topic, partition }: TopicPartition, groupId: string): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "NoOffset",
    topic,
    partition,
    message:
      `Group ${JSON.stringify(groupId)} has no committed offset for ${Partition.label({ topic, partition })}. ` +
      `Reset its offsets, seek in setup, or set initialOffset to "earliest" or "latest".`
  })

export const claimReturned = ({ topic, partition }: TopicPartition): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "ClaimReturned",
    topic,
    partition,
    message:
      `consumeClaim returned before its session ended, which would leave ${Partition.label({ topic, partition })} ` +
      `unread. Run the claim's stream to its end, or wait for session.done.`
  })

export const selfInterrupted = (partitions: ReadonlyArray<TopicPartition>): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "InvalidState",
    message:
      `The handler of ${listed(partitions)} was interrupted from within, before its session ended. ` +
      `To stop consuming, interrupt consume.`
  })

const afterError = "To go on past such errors, use Effect.retry or DeadLetter.send in the handler."
const afterDefect =
  "It threw or died, which Effect.retry and Effect.catch do not see. Fix it, or use Effect.try around code that may throw."

/** The handler's own error reaches the caller unchanged, so only this line says which message it was about. */
export const logFailure = (claim: LiveClaim, groupId: string, cause: Cause.Cause<unknown>): Effect.Effect<void> =>
  Effect.logError(
    `The handler failed on ${Partition.label(claim)} at offset ${claim.activity.blamedOffset}, so the member ` +
      `stops, with nothing skipped. ${Cause.hasDies(cause) ? afterDefect : afterError}`
  ).pipe(Effect.annotateLogs({ groupId }))
