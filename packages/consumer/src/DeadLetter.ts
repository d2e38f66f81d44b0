/** Sets aside messages that can never be handled, so that their partition can go on. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import * as Partition from "@effect-sarama/core/Partition"
import type { PartitionOffset } from "@effect-sarama/core/Partition"
import { Producer } from "@effect-sarama/core/Producer"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { CurrentGroup } from "./internal/currentGroup.ts"

/** Where a dead letter was read, and why it was set aside. */
export interface Origin extends PartitionOffset {
  /** The timestamp that the message had there. */
  readonly timestamp: number
  /** The group whose handler gave up on it; empty if it was sent from outside a handler. */
  readonly groupId: string
  readonly errorTag: string
}

/** Settings of `send`. */
export interface Options {
  /** `<topic>.DLT` by default. It must exist. */
  readonly topic?: string | undefined
}

/** The headers that `send` adds, in their order; each holds UTF-8 text, with numbers in decimal. */
export const headerNames = {
  topic: "dlt.origin.topic",
  partition: "dlt.origin.partition",
  offset: "dlt.origin.offset",
  timestamp: "dlt.origin.timestamp",
  groupId: "dlt.origin.group",
  errorTag: "dlt.error.tag"
} as const satisfies Record<keyof Origin, string>

const fields = Object.keys(headerNames) as ReadonlyArray<keyof Origin>
const longestTopic = 249
const longestTag = 128

const tagOf = (error: unknown): string => {
  if (Cause.isCause(error)) return tagOf(Cause.squash(error))
  const tag = Predicate.hasProperty(error, "_tag") ? error._tag : error instanceof Error ? error.name : undefined
  return typeof tag === "string" && tag !== "" && tag.length <= longestTag ? tag : "Unknown"
}

const destination = (message: Message, options: Options): string => {
  Check.options("dead-letter options", options, ["topic"])
  const standard = `${message.topic}.DLT`
  if (options.topic === undefined && standard.length > longestTopic) {
    throw Check.invalid("topic", `must be given, because <topic>.DLT would be longer than ${longestTopic} characters`)
  }
  const topic = Check.topic("topic", options.topic ?? standard)
  if (topic === message.topic)
    throw Check.invalid("topic", "must not be the message's own, where it would fail for ever")
  return topic
}

/** Copies a message to a dead-letter topic with its origin and the error's tag, and gives its place once acknowledged. */
export const send = (
  message: Message,
  error: unknown,
  options: Options = {}
): Effect.Effect<PartitionOffset, KafkaError.KafkaError, Producer> =>
  Effect.gen(function* () {
    const topic = yield* Check.run(() => destination(message, options))
    const origin: Origin = { ...message, groupId: (yield* CurrentGroup) ?? "", errorTag: tagOf(error) }
    const added = fields.map((field) => [headerNames[field], String(origin[field])] as const)
    // Its own partition may not exist there, and its own timestamp may be past that topic's retention.
    const record = { topic, key: message.key, value: message.value, headers: [...message.headers, ...added] }
    return yield* Producer.use((producer) => producer.send(record))
  }).pipe(
    Effect.mapError(({ cause, reason }) => {
      const what = `Offset ${message.offset} of ${Partition.label(message)} (${tagOf(error)})`
      return KafkaError.make({ ...reason, message: `${what} could not be dead-lettered. ${reason.message}` }, cause)
    })
  )

const wholeNumber = (text: string | undefined): number => (/^-?\d+$/.test(text ?? "") ? Number(text) : NaN)

/** Each time that a message was dead-lettered, oldest first; empty if it never was. */
export const origins = ({ headers }: Pick<Message, "headers">): ReadonlyArray<Origin> =>
  headers.flatMap(([name], start) => {
    if (name !== headerNames.topic) return []
    const [topic, partition, offset, timestamp, groupId, errorTag] = fields.map((field, index) => {
      const header = headers[start + index]
      return header?.[0] === headerNames[field] ? header[1].toString() : undefined
    })
    const numbers = {
      partition: wholeNumber(partition),
      offset: wholeNumber(offset),
      timestamp: wholeNumber(timestamp)
    }
    if (topic === undefined || groupId === undefined || errorTag === undefined) return []
    return Object.values(numbers).every(Number.isSafeInteger) ? [{ topic, ...numbers, groupId, errorTag }] : []
  })
