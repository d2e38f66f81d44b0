/** Writes and reads the headers that say where a copied message was read, and why. They are a stored format. */
import type { Header, Message } from "@effect-sarama/core/Message"
import type { PartitionOffset } from "@effect-sarama/core/Partition"
import * as Topic from "@effect-sarama/core/Topic"
import * as Cause from "effect/Cause"
import * as Predicate from "effect/Predicate"

/** Where a message was read, and why it was set aside. */
export interface Origin extends PartitionOffset {
  /** The timestamp that the message had there. */
  readonly timestamp: number
  /** The group whose handler gave up on it; empty if it was sent from outside a handler. */
  readonly groupId: string
  readonly errorTag: string
  /** The one that the sender gave, or a `DecodeError`'s. */
  readonly reason?: string
}

/** The name of each field's header. */
export type Names = Readonly<Record<keyof Origin, string>>

export const deadLetterNames = {
  topic: "dlt.origin.topic",
  partition: "dlt.origin.partition",
  offset: "dlt.origin.offset",
  timestamp: "dlt.origin.timestamp",
  groupId: "dlt.origin.group",
  errorTag: "dlt.error.tag",
  reason: "dlt.error.reason"
} as const satisfies Names

// The headers follow one another in this order, and only the last may be missing.
const fields = ["topic", "partition", "offset", "timestamp", "groupId", "errorTag", "reason"] as const
const longestTag = 128
const longestReason = 1000

/** What may be stored about an error or a Cause. Its text is left out, since that may hold private data. */
export const describe = (error: unknown, reason?: string): Pick<Origin, "errorTag" | "reason"> => {
  if (Cause.isCause(error)) return describe(Cause.squash(error), reason)
  const tag = Predicate.hasProperty(error, "_tag") ? error._tag : error instanceof Error ? error.name : undefined
  const why = reason ?? (error instanceof Topic.DecodeError ? error.reason : "")
  return {
    errorTag: typeof tag === "string" && tag !== "" && tag.length <= longestTag ? tag : "Unknown",
    ...(why !== "" && { reason: why.length > longestReason ? `${why.slice(0, longestReason)}...` : why })
  }
}

/** The headers of one origin. */
export const write = (names: Names, origin: Origin): ReadonlyArray<Header> =>
  fields.flatMap((field) => (origin[field] === undefined ? [] : [[names[field], Buffer.from(String(origin[field]))]]))

/** NaN for anything but an integer in decimal. */
export const wholeNumber = (text: string | undefined): number => (/^-?\d+$/.test(text ?? "") ? Number(text) : NaN)

/** Every origin that is whole, oldest first. */
export const read = (names: Names, headers: ReadonlyArray<Header>): ReadonlyArray<Origin> =>
  headers.flatMap(([name], start) => {
    if (name !== names.topic) return []
    const [topic, partition, offset, timestamp, groupId, errorTag, reason] = fields.map((field, index) => {
      const header = headers[start + index]
      return header?.[0] === names[field] ? header[1].toString() : undefined
    })
    const numbers = {
      partition: wholeNumber(partition),
      offset: wholeNumber(offset),
      timestamp: wholeNumber(timestamp)
    }
    if (topic === undefined || groupId === undefined || errorTag === undefined) return []
    if (!Object.values(numbers).every(Number.isSafeInteger)) return []
    return [{ topic, ...numbers, groupId, errorTag, ...(reason !== undefined && { reason }) }]
  })

/** The message that a copy was last made from, with the headers that were added then; nothing if those are not whole. */
export const restore = (
  names: Names,
  { headers, key, value }: Message
): { readonly original: Message; readonly origin: Origin; readonly added: ReadonlyArray<Header> } | undefined => {
  const start = headers.findLastIndex(([name]) => name === names.topic)
  const added = headers.slice(start)
  const [origin] = read(names, added)
  if (origin === undefined) return undefined
  const { offset, partition, timestamp, topic } = origin
  return {
    origin,
    added,
    original: { topic, partition, offset, timestamp, key, value, headers: headers.slice(0, start) }
  }
}
