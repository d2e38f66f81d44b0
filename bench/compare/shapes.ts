/** What is in each topic, and what a handler does with it. */

/** The content of a topic. Every partition repeats one cycle of records. */
export interface Log {
  readonly messages: number
  readonly partitions: number
  readonly valueBytes: number
  readonly headers: number
  /** Distinct keys in a cycle. */
  readonly keys: number
  /** Messages in a record batch. */
  readonly perBatch: number
  readonly compression: "none" | "lz4" | "zstd"
}

/** Every handler reads key and value; the rest is by `work`. Under "produce" the contender writes instead. */
export type Work = "read" | "headers" | "json" | "sleep" | "delay" | "produce"

/** One workload, and the contenders that run it by default. */
export interface Shape {
  readonly title: string
  readonly log: Log
  readonly work: Work
  readonly contenders: ReadonlyArray<string>
}

/** The length of a cycle. */
export const cycle = 1000

/** How long a handler sleeps under "sleep". */
export const sleepMs = 5

const small: Log = {
  messages: 15_000_000,
  partitions: 6,
  valueBytes: 100,
  headers: 0,
  keys: cycle,
  perBatch: 100,
  compression: "none"
}
const medium: Log = { ...small, messages: 4_800_000, valueBytes: 512 }
const withHeaders: Log = { ...medium, headers: 3 }
const large: Log = { ...small, messages: 720_000, valueBytes: 4096 }
const unbatched: Log = { ...small, messages: 1_800_000, perBatch: 1 }
const onePartition: Log = { ...small, partitions: 1 }
const kilobyte: Log = { ...small, messages: 2_400_000, partitions: 60, valueBytes: 1024, perBatch: 20 }
const huge: Log = { ...small, messages: 96_000, partitions: 12, valueBytes: 32_768, perBatch: 5 }
const zstdShort: Log = { ...kilobyte, partitions: 24, valueBytes: 250, perBatch: 10, compression: "zstd" }

const direct = "direct/eachMessage"
const ours = ["kafka/eachMessage", direct]
const sarama = "sarama/4096k"
const keyed = ["kafka/eachMessage", "kafka/byKey"]

const shape = (title: string, log: Log, work: Work, contenders: ReadonlyArray<string>): Shape => ({
  title,
  log,
  work,
  contenders
})

/** Every shape by name, with each peer at its quickest fetch size. Neighbours with the same `log` object share a topic. */
export const shapes: Readonly<Record<string, Shape>> = {
  small: shape("100 B", small, "read", [
    ...ours,
    "platformatic/256k",
    "kafkajs/eachBatch/512k",
    sarama,
    ...["eachBatch", "messages", "batches", "byKey"].map((mode) => `direct/${mode}`),
    "kafka/messages",
    "confluent/bare",
    "confluent/eachMessage",
    "confluent/eachMessage/tuned",
    "confluent/eachBatch",
    "confluent/eachBatch/tuned",
    "kafkajs/eachMessage",
    "kafkajs/eachBatch",
    "platformatic",
    "effect-kafka/confluent",
    "effect-kafka/kafkajs",
    "sarama"
  ]),
  patterns: shape(
    "100 B, through the patterns",
    small,
    "read",
    ["kafka", "direct"].flatMap((reader) =>
      ["eachMessage", "byTopic", "retryTopics", "before", "eachBatch", "reader"].map((mode) => `${reader}/${mode}`)
    )
  ),
  json: shape("100 B, decoded as JSON", small, "json", [direct, "platformatic/256k"]),
  wide: shape("100 B, 600 partitions", { ...small, partitions: 600 }, "read", [...ours, "platformatic/1024k", sarama]),
  narrow: shape("100 B, 1 partition", onePartition, "read", [direct, "platformatic/256k"]),
  manyKeys: shape("5 ms of work, 1 partition, 1,000 keys", onePartition, "sleep", keyed),
  oneKey: shape("5 ms of work, 1 partition, 1 key", { ...onePartition, messages: 10_000, keys: 1 }, "sleep", keyed),
  single: shape("100 B, batches of one message", unbatched, "read", [direct, "platformatic/256k"]),
  medium: shape("512 B, 3 headers unread", withHeaders, "read", [...ours, "platformatic/256k", sarama]),
  headers: shape("512 B, 3 headers read", withHeaders, "headers", [direct, "platformatic/256k"]),
  large: shape("4 KiB", large, "read", [...ours, "platformatic/4096k", sarama]),
  lz4: shape("512 B, lz4", { ...medium, compression: "lz4" }, "read", [...ours, "platformatic/1024k", sarama]),
  zstd: shape("512 B, zstd", { ...medium, compression: "zstd" }, "read", [direct, "platformatic/1024k", sarama]),
  kilobyte: shape("1 KiB, 60 partitions, batches of 20", kilobyte, "read", [direct, "platformatic/4096k"]),
  huge: shape("32 KiB, 12 partitions, batches of 5", huge, "read", [direct, "platformatic/4096k"]),
  zstdShort: shape("250 B, zstd, 24 partitions, batches of 10", zstdShort, "read", [direct, "platformatic/256k"]),
  delay: shape("500 messages a second", { ...small, messages: 0, perBatch: 1 }, "delay", [...ours, "confluent/bare"]),
  produce: shape("Producing 100 B", { ...small, messages: 0 }, "produce", [
    "kafka/send",
    "kafka/sendAll",
    "confluent/produce"
  ])
}
