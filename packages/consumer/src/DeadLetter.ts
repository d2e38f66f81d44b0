/** Sets aside messages that can never be handled, so that their partition can go on. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Kafka } from "@effect-sarama/core/Kafka"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import * as Partition from "@effect-sarama/core/Partition"
import type { PartitionOffset } from "@effect-sarama/core/Partition"
import { Producer } from "@effect-sarama/core/Producer"
import * as Effect from "effect/Effect"
import * as Metric from "effect/Metric"
import { CurrentGroup } from "./internal/currentGroup.ts"
import * as OriginHeaders from "./internal/originHeaders.ts"
import * as Redrive from "./internal/reading/redrive.ts"

/** What a re-drive did with the messages that it read. */
export type { Counts } from "./internal/reading/redrive.ts"
/** Where a dead letter was read, and why it was set aside. */
export type { Origin } from "./internal/originHeaders.ts"

/** Settings of `send`. */
export interface Options {
  /** `<topic>.DLT` by default. It must exist. */
  readonly topic?: string | undefined
  /** Why, in words that hold no private data; a `DecodeError`'s reason by default. It is cut at 1,000 characters. */
  readonly reason?: string | undefined
}

/** The headers that `send` adds, in their order, the last only if there is a reason; each holds UTF-8 text, with numbers in decimal. */
export const headerNames: typeof OriginHeaders.deadLetterNames = OriginHeaders.deadLetterNames

const longestTopic = 249

const written = Metric.counter("kafka_consumer_dead_letters_total", {
  description: "Messages written to a dead-letter topic",
  incremental: true
})

const destination = (message: Message, options: Options): string => {
  Check.options("dead-letter options", options, ["topic", "reason"])
  if (typeof (options.reason ?? "") !== "string") throw Check.invalid("reason", "must be a text")
  const standard = `${message.topic}.DLT`
  if (options.topic === undefined && standard.length > longestTopic) {
    throw Check.invalid("topic", `must be given, because <topic>.DLT would be longer than ${longestTopic} characters`)
  }
  const topic = Check.topic("topic", options.topic ?? standard)
  if (topic === message.topic)
    throw Check.invalid("topic", "must not be the message's own, where it would fail for ever")
  return topic
}

/** Copies a message to a dead-letter topic with its origin, warns of it, and gives its place once acknowledged. */
export const send = (
  message: Message,
  error: unknown,
  options: Options = {}
): Effect.Effect<PartitionOffset, KafkaError.KafkaError, Producer> =>
  Effect.suspend(() => {
    const what = `Offset ${message.offset} of ${Partition.label(message)} (${OriginHeaders.describe(error).errorTag})`
    return Effect.gen(function* () {
      const topic = yield* Check.run(() => destination(message, options))
      const { key, offset, partition, timestamp, value } = message
      const groupId = (yield* CurrentGroup) ?? ""
      const why = OriginHeaders.describe(error, options.reason)
      const origin = { topic: message.topic, partition, offset, timestamp, groupId, ...why }
      const headers = [...message.headers, ...OriginHeaders.write(headerNames, origin)]
      // Its own partition may not exist there, and its own timestamp may be past that topic's retention.
      const place = yield* Producer.use((producer) => producer.send({ topic, key, value, headers }))
      yield* Metric.update(Metric.withAttributes(written, { group: groupId, topic: message.topic }), 1)
      const reason = why.reason === undefined ? "." : `: ${JSON.stringify(why.reason)}`
      yield* Effect.logWarning(
        `${what} was dead-lettered to offset ${place.offset} of ${Partition.label(place)}${reason}`
      )
      return place
    }).pipe(
      Effect.mapError(({ cause, reason }) =>
        KafkaError.make({ ...reason, message: `${what} could not be dead-lettered. ${reason.message}` }, cause)
      )
    )
  })

/** Each time that a message was dead-lettered, oldest first; empty if it never was. */
export const origins = ({ headers }: Pick<Message, "headers">): ReadonlyArray<OriginHeaders.Origin> =>
  OriginHeaders.read(headerNames, headers)

/** Settings of `redrive`. */
export interface RedriveOptions {
  /** The dead-letter topic. */
  readonly from: string
  /** `"origin"` is the newest origin's topic and partition, where every group sees the message again. */
  readonly to: { readonly topic: string } | "origin"
  /** The group that progress is committed under. Nothing else may use it, and another filter needs another one. */
  readonly progressGroup: string
  /** Which messages are copied; all by default. */
  readonly filter?: ((message: Message) => boolean) | undefined
}

const originOf = (letter: Message): Partition.TopicPartition => {
  const { origin } = OriginHeaders.restore(headerNames, letter) ?? {}
  if (origin !== undefined) return { topic: origin.topic, partition: origin.partition }
  const message = `Offset ${letter.offset} of ${Partition.label(letter)} has no whole origin in its headers. Leave it out with filter, or name a topic in to.`
  throw KafkaError.make({ _tag: "InvalidRecord", field: "headers", message })
}

/** Copies dead letters, headers included, from where the last run stopped up to the end that `from` has now. */
export const redrive = (
  options: RedriveOptions
): Effect.Effect<Redrive.Counts, KafkaError.KafkaError, Kafka | Producer> =>
  Effect.flatten(
    Check.run(() => {
      Check.options("redrive options", options, ["from", "to", "progressGroup", "filter"])
      const { filter = () => true, to } = options
      const from = Check.topic("from", options.from)
      const isOrigin = typeof to === "string" && to.trim().toLowerCase() === "origin"
      if (!isOrigin && (typeof to !== "object" || to === null)) throw Check.expected("to", `"origin" or { topic }`, to)
      if (typeof to === "object") Check.options("to", to, ["topic"])
      const target = typeof to === "object" ? { topic: Check.topic("to.topic", to.topic) } : undefined
      if (target?.topic === from) throw Check.invalid("to.topic", "must differ from the topic that is read")
      if (typeof filter !== "function") throw Check.expected("filter", "a function", filter)
      return Redrive.redrive(from, Check.id("progressGroup", options.progressGroup), (letter) => {
        if (!Check.flag("The result of filter", filter(letter))) return undefined
        return { ...(target ?? originOf(letter)), key: letter.key, value: letter.value, headers: letter.headers }
      })
    })
  )
