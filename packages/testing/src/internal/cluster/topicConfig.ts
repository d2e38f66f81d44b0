/** The settings of a topic, as Apache Kafka 4.4 takes them, and the records that they refuse. */
import { Code, fromCode } from "@effect-sarama/core/internal/shared/brokerErrors"
import { maxInt32 } from "@effect-sarama/core/internal/shared/check"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { OutgoingRecord, ProducerOptions } from "@effect-sarama/core/Port"
import { gzipSync } from "node:zlib"
import { sizeOf } from "./log.ts"

/** The settings that have an effect here. */
export interface TopicConfig {
  readonly compacts: boolean
  readonly deletes: boolean
  readonly maxBatchBytes: number
  readonly usesAppendTime: boolean
  /** How far a timestamp may lie from the broker's time. */
  readonly beforeMs: number
  readonly afterMs: number
}

const whole = (min: number, max: number) => (text: string) => /^[+-]?\d+$/.test(text) && +text >= min && +text <= max
const int = (min: number) => whole(min, maxInt32)
const long = (min: number) => whole(min, 2 ** 63)
const matches = (pattern: RegExp) => (text: string) => pattern.test(text)
const flag = matches(/^(true|false)$/i)
const replicas = matches(/^(\*|(\d+:\d+\s*,?\s*)*)$/)

const rules: Readonly<Record<string, (text: string) => boolean>> = {
  "cleanup.policy": matches(/^((compact|delete)(\s*,\s*(compact|delete))*)?$/),
  "compression.gzip.level": matches(/^(-1|[1-9])$/),
  "compression.lz4.level": whole(1, 17),
  "compression.type": matches(/^(uncompressed|zstd|lz4|snappy|gzip|producer)$/),
  "compression.zstd.level": whole(-131_072, 22),
  "delete.retention.ms": long(0),
  "errors.deadletterqueue.group.enable": flag,
  "file.delete.delay.ms": long(0),
  "flush.messages": long(1),
  "flush.ms": long(0),
  "follower.replication.throttled.replicas": replicas,
  "index.interval.bytes": int(0),
  "leader.replication.throttled.replicas": replicas,
  "local.retention.bytes": long(-2),
  "local.retention.ms": long(-2),
  "max.compaction.lag.ms": long(1),
  "max.decompressed.message.bytes": whole(1, maxInt32 - 8),
  "max.message.bytes": int(0),
  "message.timestamp.after.max.ms": long(0),
  "message.timestamp.before.max.ms": long(0),
  "message.timestamp.type": matches(/^(CreateTime|LogAppendTime)$/),
  "min.cleanable.dirty.ratio": (text) => text !== "" && +text >= 0 && +text <= 1,
  "min.compaction.lag.ms": long(0),
  "min.insync.replicas": int(1),
  preallocate: flag,
  "remote.copy.lag.bytes": long(-1),
  "remote.copy.lag.ms": long(-1),
  "remote.log.copy.disable": flag,
  "remote.log.delete.on.disable": flag,
  "remote.storage.enable": flag,
  "retention.bytes": long(-(2 ** 63)),
  "retention.ms": long(-1),
  "segment.bytes": int(2 ** 20),
  "segment.index.bytes": int(4),
  "segment.jitter.ms": long(0),
  "segment.ms": long(1),
  "unclean.leader.election.enable": flag
}

// These brokers have settings of their own, which are not known here.
const vendors = /^(confluent|redpanda)\./

/** Throws for a setting that a broker refuses. */
export const configOf = (topic: string, given: Readonly<Record<string, string>> = {}): TopicConfig => {
  const refuse = (why: string) => fromCode(Code.invalidConfig, { action: `create topic ${topic}` }, why)
  for (const [name, value] of Object.entries(given)) {
    if (vendors.test(name)) continue
    if (!Object.hasOwn(rules, name)) throw refuse(`Kafka has no topic setting ${name}`)
    if (!rules[name]!(value.trim())) throw refuse(`"${value}" is not a valid ${name}`)
  }
  const number = (name: string, otherwise: number) => Number(given[name] ?? otherwise)
  if (number("min.compaction.lag.ms", 0) > number("max.compaction.lag.ms", Infinity)) {
    throw refuse("min.compaction.lag.ms is above max.compaction.lag.ms")
  }
  const policy = given["cleanup.policy"] ?? "delete"
  return {
    compacts: policy.includes("compact"),
    deletes: policy.includes("delete"),
    maxBatchBytes: Math.min(number("max.message.bytes", 1_048_588), number("segment.bytes", 2 ** 30)),
    usesAppendTime: given["message.timestamp.type"]?.trim() === "LogAppendTime",
    beforeMs: number("message.timestamp.before.max.ms", Infinity),
    afterMs: number("message.timestamp.after.max.ms", 3_600_000)
  }
}

const batchHeaderBytes = 61
const noTimestamp = -1

// gzip stands in for every codec.
const compressedSize = ({ headers, key, value }: OutgoingRecord): number =>
  gzipSync(Buffer.concat([key, value, ...headers.flat()].map((part) => Buffer.from(part ?? "")))).length

/** Why a topic refuses a record even in a batch of its own, if it does. */
export const refusalOf = (
  config: TopicConfig,
  record: OutgoingRecord,
  compression: ProducerOptions["compression"],
  now: number
): KafkaError | undefined => {
  const { key, timestamp, topic } = record
  const refuse = (code: number, why: string) => fromCode(code, { action: `send to ${topic}` }, why)
  const room = config.maxBatchBytes - batchHeaderBytes
  if (sizeOf(record) > room && (compression === "none" || compressedSize(record) > room)) {
    return refuse(Code.messageTooLarge, `its batch is larger than the topic's limit of ${config.maxBatchBytes} bytes`)
  }
  if (key === null && config.compacts) return refuse(Code.invalidRecord, "the record has no key")
  if (timestamp === undefined || timestamp === noTimestamp || config.usesAppendTime) return undefined
  // A TestClock starts in 1970, where a test's real dates would all lie in the future.
  const isNear = (time: number) => timestamp >= time - config.beforeMs && timestamp <= time + config.afterMs
  if (isNear(now) || isNear(Date.now())) return undefined
  return refuse(Code.invalidTimestamp, `the timestamp ${timestamp} is too far from the broker's time`)
}
