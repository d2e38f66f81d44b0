/** Messages on retry topics. The headers that follow the original ones are a stored format. */
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import * as Partition from "@effect-sarama/core/Partition"
import type { ProducerRecord } from "@effect-sarama/core/Producer"
import * as OriginHeaders from "../originHeaders.ts"

const names = {
  topic: "retry.origin.topic",
  partition: "retry.origin.partition",
  offset: "retry.origin.offset",
  timestamp: "retry.origin.timestamp",
  groupId: "retry.origin.group",
  errorTag: "retry.error.tag",
  reason: "retry.error.reason"
} as const satisfies OriginHeaders.Names

const dueName = "retry.due"

/** The record that has a message tried again at `dueAt`. Its own timestamp is the time of writing. */
export const copyOf = (
  { headers, key, offset, partition, timestamp, topic, value }: Message,
  to: string,
  why: Pick<OriginHeaders.Origin, "groupId" | "errorTag" | "reason">,
  dueAt: number
): ProducerRecord => {
  const { errorTag, groupId, reason } = why
  const origin = { topic, partition, offset, timestamp, groupId, errorTag, ...(reason !== undefined && { reason }) }
  return { topic: to, key, value, headers: [...headers, ...OriginHeaders.write(names, origin), [dueName, `${dueAt}`]] }
}

/** The message as it first was, and when it is due; or the error for a copy whose headers do not say. */
export const read = (copy: Message): { readonly original: Message; readonly dueAt: number } | KafkaError.KafkaError => {
  const { added = [], original } = OriginHeaders.restore(names, copy) ?? {}
  const dueAt = OriginHeaders.wholeNumber(added.find(([name]) => name === dueName)?.[1].toString())
  if (original !== undefined && Number.isSafeInteger(dueAt)) return { original, dueAt }
  const message =
    `Offset ${copy.offset} of ${Partition.label(copy)} is on a retry topic, but its retry.* headers are missing or ` +
    `garbled. Only RetryTopics may write there. To skip it, reset the group's offset to ${copy.offset + 1}.`
  return KafkaError.make({ _tag: "InvalidRecord", field: "headers", message })
}
