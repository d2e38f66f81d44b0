import * as Check from "@effect-sarama/core/internal/shared/check"
import { nullHeaderValue } from "@effect-sarama/core/internal/shared/nullHeaderValue"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Isolation, Message } from "@effect-sarama/core/Message"
import { label, type TopicPartition } from "@effect-sarama/core/Partition"
import type { Place } from "@effect-sarama/core/Port"

/** The part of a record that the log stores as it came. */
export type Content = Pick<Message, "key" | "value" | "headers">

/** What a log knows of a transaction. */
export interface Writer {
  readonly aborted: boolean
}

/** A stored record. */
export interface Entry extends Content {
  readonly offset: number
  readonly leaderEpoch: number
  readonly timestamp: number
  readonly bytes: number
  readonly writer: Writer | undefined
}

/** The entries that a reader sees from some offset up to `next`. */
export interface Slice {
  readonly entries: ReadonlyArray<Entry>
  readonly next: number
  readonly bytes: number
}

// Lengths are zigzag varints, and -1 stands for null.
const varintBytes = (length: number): number => Math.ceil((33 - Math.clz32(length)) / 7)
const withLength = (length = 0): number => varintBytes(length) + length

/** The size of a record on the wire, as the first of its batch. */
export const sizeOf = ({ headers, key, value }: Content): number => {
  // Its attributes, and the deltas of its timestamp and offset, take a byte each.
  let bytes = 3 + withLength(key?.length) + withLength(value?.length) + varintBytes(headers.length)
  for (const header of headers) bytes += withLength(Buffer.byteLength(header[0])) + withLength(header[1].length)
  return withLength(bytes)
}

/** A copy that shares no bytes with the original. */
export const copy = (content: Content): Content => ({
  key: content.key && Buffer.from(content.key),
  value: content.value && Buffer.from(content.value),
  headers: content.headers.map(([name, value]) => [name, value === nullHeaderValue ? value : Buffer.from(value)])
})

/** A valid isolation level, `read_committed` by default. */
export const isolationOf = (value: Isolation | undefined): Isolation =>
  Check.oneOf("isolation", value ?? "read_committed", ["read_committed", "read_uncommitted"])

const isVisible = (entry: Entry, isolation: Isolation) => isolation === "read_uncommitted" || !entry.writer?.aborted

/** One partition. Transaction markers and compacted records are gaps in its offsets. */
export class Log implements TopicPartition {
  readonly topic: string
  readonly partition: number
  /** Called when a reader may have something new to see. */
  readonly watchers: Set<() => void> = new Set()
  /** The offset at which each truncation cut the log; making the topic again cuts it at 0. */
  readonly cuts: Array<number> = []
  topicId: string
  leaderEpoch = 0
  start = 0
  end = 0
  deleted = false
  /** While false, no fetch is answered, so that a simulation can have a cut log grow before anyone looks. */
  isReadable = true
  private entries: Array<Entry> = []
  // The first offset of each open transaction, oldest first.
  private readonly open = new Map<Writer, number>()

  constructor(topic: string, partition: number, topicId: string) {
    this.topic = topic
    this.partition = partition
    this.topicId = topicId
  }

  /** The high-water mark, or under `read_committed` the last stable offset. */
  limit(isolation: Isolation): number {
    if (isolation === "read_uncommitted" || this.open.size === 0) return this.end
    return Math.max(this.start, this.open.values().next().value!)
  }

  /** Takes over the content, and gives its offset. */
  append(content: Content, timestamp: number, writer: Writer | undefined): number {
    const offset = this.end++
    if (writer !== undefined && !this.open.has(writer)) this.open.set(writer, offset)
    const { headers, key, value } = content
    const { leaderEpoch } = this
    this.entries.push({ offset, leaderEpoch, timestamp, key, value, headers, bytes: sizeOf(content), writer })
    this.changed()
    return offset
  }

  /** Writes the marker that ends a transaction, even if all its records here were refused or cut off. */
  seal(writer: Writer): void {
    this.open.delete(writer)
    this.end++
    this.changed()
  }

  /** Reads up to `maxBytes`, but at least one record, so that a large one does not block the partition. */
  slice(from: number, maxBytes: number, isolation: Isolation): Slice {
    const limit = this.limit(isolation)
    const entries: Array<Entry> = []
    let bytes = 0
    for (let index = this.indexOf(from); index < this.entries.length; index++) {
      const entry = this.entries[index]!
      if (entry.offset >= limit) break
      if (!isVisible(entry, isolation)) continue
      if (bytes > 0 && bytes + entry.bytes > maxBytes) return { entries, next: entry.offset, bytes }
      entries.push(entry)
      bytes += entry.bytes
    }
    return { entries, next: Math.max(from, limit), bytes }
  }

  /** A slice whose records have one leader epoch. */
  fetch(from: number, maxBytes: number, isolation: Isolation): Slice {
    const slice = this.slice(from, maxBytes, isolation)
    const epoch = slice.entries[0]?.leaderEpoch
    if (epoch === slice.entries.at(-1)?.leaderEpoch) return slice
    const entries = slice.entries.filter((entry) => entry.leaderEpoch === epoch)
    const bytes = entries.reduce((sum, entry) => sum + entry.bytes, 0)
    return { entries, next: slice.entries[entries.length]!.offset, bytes }
  }

  /** Why a place is not in this log, if it is not. A running read also hears of each cut after `cutsSeen`. */
  refusal(
    { offset, previous, topicId }: Place,
    isolation: Isolation,
    cutsSeen: number = this.cuts.length
  ): KafkaError.KafkaError | undefined {
    if (this.deleted || (topicId ?? this.topicId) !== this.topicId) {
      return this.outOfRange(offset, "whose topic was deleted and made again")
    }
    if (offset < this.start || offset > this.end) return this.outOfRange(offset)
    const entry = previous && this.entries[this.indexOf(previous.offset)]
    const isReplaced =
      entry !== undefined &&
      entry.offset === previous?.offset &&
      entry.leaderEpoch !== previous.leaderEpoch &&
      isVisible(entry, isolation)
    if (isReplaced || this.cuts.slice(cutsSeen).some((cut) => cut < offset)) {
      return this.outOfRange(offset, "whose log was truncated below that offset and has grown again")
    }
    return undefined
  }

  outOfRange(
    offset: number,
    why: string = `which starts at ${this.start} and ends at ${this.end}`
  ): KafkaError.KafkaError {
    const message = `Offset ${offset} is not in ${label(this)}, ${why}.`
    return KafkaError.make({ _tag: "OutOfRange", topic: this.topic, partition: this.partition, offset, message })
  }

  /** A message that its receiver may change without harm to the log. */
  message(entry: Entry): Message {
    const { headers, key, value } = copy(entry)
    const { offset, timestamp } = entry
    return { topic: this.topic, partition: this.partition, offset, timestamp, key, value, headers }
  }

  /** The first offset written at or after a time, else the end. */
  offsetAt(timestamp: number, isolation: Isolation): number {
    const found = this.entries.find((entry) => entry.timestamp >= timestamp)
    return Math.min(found?.offset ?? Infinity, this.limit(isolation))
  }

  deleteBefore(offset: number): void {
    this.entries.splice(0, this.indexOf(offset))
    this.start = Math.max(this.start, offset)
    this.changed()
  }

  /** Keeps the last record of each key, tombstones included, and all from the last stable offset on. */
  compact(): void {
    const stable = this.limit("read_committed")
    const latest = new Map<string, Entry>()
    for (const entry of this.slice(this.start, Infinity, "read_committed").entries) {
      if (entry.key !== null) latest.set(entry.key.toString("latin1"), entry)
    }
    const kept = new Set(latest.values())
    this.entries = this.entries.filter((entry) => entry.offset >= stable || kept.has(entry))
  }

  electLeader(): void {
    this.leaderEpoch++
  }

  setReadable(isReadable: boolean): void {
    this.isReadable = isReadable
    this.changed()
  }

  /** An unclean election: the new leader has nothing from this offset on. */
  truncate(offset: number): void {
    this.entries.length = this.indexOf(offset)
    for (const [writer, first] of this.open) if (first >= offset) this.open.delete(writer)
    this.end = offset
    this.electLeader()
    this.cuts.push(offset)
    this.changed()
  }

  /** Becomes the empty partition of a new topic with the same name. */
  recreate(topicId: string): void {
    this.truncate(0)
    this.topicId = topicId
    this.start = 0
    this.leaderEpoch = 0
  }

  delete(): void {
    this.deleted = true
    this.changed()
  }

  private changed(): void {
    for (const watcher of this.watchers) watcher()
  }

  private indexOf(offset: number): number {
    let low = 0
    let high = this.entries.length
    while (low < high) {
      const middle = (low + high) >>> 1
      if (this.entries[middle]!.offset < offset) low = middle + 1
      else high = middle
    }
    return low
  }
}
