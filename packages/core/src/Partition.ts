/** One partition of one topic. */
export interface TopicPartition {
  readonly topic: string
  readonly partition: number
}

/** An offset in a partition. */
export interface PartitionOffset extends TopicPartition {
  readonly offset: number
}

/** An offset, an end of the log, or the first message at or after a time in milliseconds since the epoch. */
export type Position = number | "earliest" | "latest" | { readonly timestamp: number }

/** `orders/3`: for messages, and as a map key, since no topic name holds a slash. */
export const label = (of: TopicPartition): string => `${of.topic}/${of.partition}`

/** Orders by topic, then by partition. */
export const compare = (a: TopicPartition, b: TopicPartition): number =>
  a.topic === b.topic ? a.partition - b.partition : a.topic < b.topic ? -1 : 1
