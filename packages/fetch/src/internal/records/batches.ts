/** Turns one partition's share of a response into checked Batches of moderate size, which decode on demand. */
import type * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Isolation, Message } from "@effect-sarama/core/Message"
import { label, type TopicPartition } from "@effect-sarama/core/Partition"
import type { Batch, Io, Place } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import { int32, int64, Undecodable, undecodable } from "../bytes.ts"
import { checksum } from "./checksum.ts"
import { expandedBound, maxExpandedBytes } from "./compression.ts"
import { Decoder, Field, Flag } from "./decoder.ts"
import { type Aborted, maxMessages, type Outline, type Records } from "./outline.ts"

/** What the record batches of one Batch may decode to, unless it has only one; less if the partition's share is. */
const maxBatchExpansion = 8 * 1024 * 1024
/** The objects that make up a Batch. */
const overheadBytes = 512
/** The objects that make up a decoded message. */
const messageOverheadBytes = 256
const minRecordBytes = 7

const unreadableAt = (of: TopicPartition, offset: number, error: unknown): KafkaError.KafkaError =>
  undecodable(`the record batch of ${label(of)} at offset ${offset}`, error)

const noMessages: Io<ReadonlyArray<Message>> = Effect.succeed(Object.freeze([]))

/** A Batch without messages. */
export const empty = (from: number, place: Place, end: number, highWaterMark: number): Batch => ({
  from,
  next: place.offset,
  place,
  leaderEpoch: undefined,
  caughtUp: place.offset >= end,
  // The broker notes the mark before it reads the log.
  highWaterMark: Math.max(highWaterMark, place.offset),
  count: 0,
  bytes: overheadBytes,
  messages: noMessages
})

/** The offset at which a reader is caught up. */
export const endOf = (answer: Records, isolation: Isolation): number =>
  isolation === "read_committed" && answer.lastStableOffset >= 0 ? answer.lastStableOffset : answer.highWaterMark

// Nothing is kept of the result, so `bytes` stays true for as long as the Batch is held.
const onDemand = (of: TopicPartition, decoder: Decoder, starts: ReadonlyArray<number>, from: number, next: number) =>
  Effect.suspend((): Io<ReadonlyArray<Message>> => {
    const messages: Array<Message> = []
    try {
      for (const start of starts) decoder.decode(start, from, next, messages)
      return Effect.succeed(messages)
    } catch (error) {
      return Effect.fail(unreadableAt(of, (messages.at(-1)?.offset ?? from - 1) + 1, error))
    }
  })

/** Follows which producers are inside an aborted transaction, as record batches go by in order. */
class Aborts {
  private readonly ahead: Array<Aborted>
  private readonly open = new Set<string>()

  constructor(aborted: ReadonlyArray<Aborted>) {
    this.ahead = aborted.toSorted((a, b) => b.firstOffset - a.firstOffset)
  }

  hides(block: Buffer, start: number, next: number, decoder: Decoder): boolean {
    while ((this.ahead.at(-1)?.firstOffset ?? Infinity) < next) this.open.add(this.ahead.pop()!.producerId)
    if (this.open.size === 0) return false
    const producerId = block.toString("hex", start + Field.producerId, start + Field.producerId + 8)
    if (!this.open.has(producerId)) return false
    if (block[start + Field.flags]! & Flag.control && int32(block, start + Field.count) > 0) {
      const markers: Array<Message> = []
      decoder.decode(start, 0, next, markers)
      const key = markers[0]!.key
      if (key === null || key.length < 4) throw new Undecodable("its transaction marker has no type")
      if (key.readInt16BE(2) === 0) this.open.delete(producerId)
    }
    return true
  }
}

const checkFormat = (magic: number): void => {
  if (magic === 2) return
  throw new Undecodable(
    `it has record format ${magic}, and DirectFetch reads only format 2 (Kafka 0.11 and later). Use Kafka.layer`,
    "Unsupported"
  )
}

class Splitter {
  readonly batches: Array<Batch> = []
  /** The offset after the last record batch that was checked. */
  next: number
  private readonly of: TopicPartition
  private readonly answer: Records
  private readonly end: number
  private readonly aborts: Aborts | undefined
  private readonly maxExpansion: number
  private logNext = 0
  private readonly topicId: string | undefined
  /** The end of the last record batch that had messages to show. Not every driver can check a marker. */
  private previous: Place["previous"]
  // The Batch being gathered.
  private from: number
  private starts: Array<number> = []
  private epoch = -1
  private count = 0
  private bytes = 0
  private expansion = 0

  constructor(of: TopicPartition, from: Place, answer: Records, isolation: Isolation, share: number) {
    this.of = of
    this.maxExpansion = Math.min(maxBatchExpansion, share)
    this.from = this.next = from.offset
    this.topicId = from.topicId
    this.previous = from.previous
    this.answer = answer
    this.end = endOf(answer, isolation)
    this.aborts = isolation === "read_committed" && answer.aborted.length > 0 ? new Aborts(answer.aborted) : undefined
  }

  take(block: Buffer): void {
    const decoder = new Decoder(this.of, block)
    this.bytes = 0
    try {
      for (let at = 0; at < block.length;) at = this.add(block, at, decoder)
    } finally {
      this.emit(decoder)
    }
  }

  /** Checks the record batch at `start`, gathers it if it has messages to show, and gives the start of the next. */
  private add(block: Buffer, start: number, decoder: Decoder): number {
    const end = start + Field.leaderEpoch + int32(block, start + Field.length)
    checkFormat(block[start + Field.magic]!)
    if (checksum(block, start + Field.attributes, end) !== int32(block, start + Field.crc)) {
      throw new Undecodable("its checksum is wrong. Look for a fault in the broker's disk or the network")
    }
    const baseOffset = int64(block, start)
    const next = baseOffset + int32(block, start + Field.lastOffsetDelta) + 1
    const count = int32(block, start + Field.count)
    if (baseOffset < this.logNext || next <= baseOffset || count < 0 || count > next - baseOffset) {
      throw new Undecodable("its offsets are out of order")
    }
    if (next > Number.MAX_SAFE_INTEGER) throw new Undecodable("its offsets are beyond 2^53", "Unsupported")
    this.logNext = next

    const flags = block[start + Field.flags]!
    const aborted = flags & Flag.transactional && this.aborts?.hides(block, start, next, decoder)
    const shown = !aborted && !(flags & Flag.control) && count > 0 && next > this.next
    if (shown) {
      const codec = flags & Flag.codec
      const records = start + Field.records
      const expansion = codec === 0 ? end - records : expandedBound(codec, block.subarray(records, end))
      if (count * minRecordBytes > expansion) throw new Undecodable("it is too short for its number of records")
      const decoded = expansion + count * messageOverheadBytes
      const leaderEpoch = int32(block, start + Field.leaderEpoch)
      const isFull = this.expansion + decoded > this.maxExpansion
      if (this.count > 0 && (isFull || leaderEpoch !== this.epoch)) this.emit(decoder)
      this.epoch = leaderEpoch
      if (leaderEpoch >= 0) this.previous = { offset: next - 1, leaderEpoch }
      this.starts.push(start)
      this.count += Math.min(count, next - this.next, maxExpandedBytes / 4)
      this.expansion += decoded
    }
    this.bytes += end - start
    this.next = Math.max(this.next, next)
    if (shown && this.count > maxMessages) this.emit(decoder, Math.max(this.from, baseOffset))
    return end
  }

  /** Ends the Batch being gathered. A record batch with too many messages is shared out by offset, from `first` on. */
  private emit(decoder: Decoder, first: number = this.from): void {
    const { answer, count, end, epoch, previous: last, starts, topicId } = this
    if (this.next === this.from) return
    const parts = Math.max(1, Math.ceil(count / maxMessages))
    const span = Math.ceil((this.next - first) / parts)
    for (let part = 1; this.from < this.next; part++) {
      const { from } = this
      const next = Math.min(this.next, first + part * span)
      const previous = last !== undefined && last.offset >= next ? { ...last, offset: next - 1 } : last
      const batch = empty(from, { offset: next, topicId, previous }, end, answer.highWaterMark)
      this.batches.push(
        count === 0
          ? batch
          : {
              ...batch,
              leaderEpoch: epoch < 0 ? undefined : epoch,
              count: Math.min(count, span),
              bytes: overheadBytes + Math.ceil(this.bytes / parts) + 8 * starts.length,
              messages: onDemand(this.of, decoder, starts, from, next)
            }
      )
      this.from = next
    }
    this.starts = []
    this.count = this.bytes = this.expansion = 0
  }
}

/** The Batches from an offset on, made as they are taken; an error stands for the first record batch that is faulty. */
export function* split(
  of: TopicPartition,
  from: Place,
  answer: Records,
  { blocks, brokenAt }: Outline,
  isolation: Isolation,
  share: number
): Generator<Batch | KafkaError.KafkaError> {
  const { body } = answer
  const splitter = new Splitter(of, from, answer, isolation, share)
  try {
    let start = answer.start
    for (const size of blocks) {
      splitter.take(body.copy(start, size))
      yield* splitter.batches.splice(0)
      start += size
    }
    if (brokenAt === undefined) return
    if (body.int32At(brokenAt + Field.length) > 4) checkFormat(body.peek(brokenAt + Field.magic, 1)[0]!)
    throw new Undecodable("its stated size is too small")
  } catch (error) {
    yield* splitter.batches
    yield unreadableAt(of, splitter.next, error)
  }
}
