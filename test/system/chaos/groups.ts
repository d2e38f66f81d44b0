/** The groups that every pod is a member of. Between them, each protocol meets both values of every other setting. */
import type { ConsumerGroup } from "@effect-sarama/consumer"
import { join } from "node:path"

export const topic = "orders"

export const rewrittenTopic = "refunds"

/** Each also has a group on the rewritten topic. */
export const readers = ["Kafka", "DirectFetch"] as const

/** Where the members of that group list the messages that they have handled. */
export const handledFile = (folder: string, reader: string): string => join(folder, `${rewrittenTopic}-${reader}.txt`)

export interface Group {
  readonly options: ConsumerGroup.Options
  readonly reader: (typeof readers)[number]
  readonly isStatic: boolean
  readonly wakeUp: boolean
  /** `"session"` is sequential with one session for the assignment; the others are `eachMessage`'s orderings. */
  readonly handler: "session" | "partition" | "key"
}

const classic = (groupId: string, assignor: ConsumerGroup.ClassicOptions["assignor"]): ConsumerGroup.Options => ({
  groupId,
  assignor
})

const kip848 = (groupId: string): ConsumerGroup.Options => ({ groupId, protocol: "consumer" })

const group = (
  options: Group["options"],
  reader: Group["reader"],
  handler: Group["handler"],
  ...traits: ReadonlyArray<"static" | "wakeUp">
): Group => ({ options, reader, handler, isStatic: traits.includes("static"), wakeUp: traits.includes("wakeUp") })

export const groups: ReadonlyArray<Group> = [
  group(classic("eager", "range"), "Kafka", "session"),
  group(classic("eager-static", "roundrobin"), "DirectFetch", "key", "static", "wakeUp"),
  group(classic("cooperative", "cooperative-sticky"), "Kafka", "key", "wakeUp"),
  group(classic("cooperative-static", "cooperative-sticky"), "DirectFetch", "session", "static"),
  group(kip848("kip848"), "DirectFetch", "key"),
  group(kip848("kip848-static"), "Kafka", "partition", "static", "wakeUp")
]
