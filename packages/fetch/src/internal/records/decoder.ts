/** The decoder of record batches (format 2) into messages whose bytes are views. */
import { nullHeaderValue } from "@effect-sarama/core/internal/shared/nullHeaderValue"
import type { Header, Message } from "@effect-sarama/core/Message"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import { int32, int64, Undecodable } from "../bytes.ts"
import { expand } from "./compression.ts"
import { HeadedMessage, type HeaderReader, PlainMessage } from "./messages.ts"

/** Where each field of a record batch starts; `length` counts the bytes from `leaderEpoch` on. */
export const Field = {
  baseOffset: 0,
  length: 8,
  leaderEpoch: 12,
  magic: 16,
  crc: 17,
  attributes: 21,
  flags: 22,
  lastOffsetDelta: 23,
  baseTimestamp: 27,
  maxTimestamp: 35,
  producerId: 43,
  count: 57,
  records: 61
} as const

/** The bits of `Field.flags`, the low byte of the attributes. */
export const Flag = { codec: 7, logAppendTime: 8, transactional: 16, control: 32 } as const

// The class behind Buffer, whose constructor makes a view in half the time that `subarray` takes.
const View = (
  Buffer as unknown as { [Symbol.species]: new (memory: ArrayBufferLike, start: number, size: number) => Buffer }
)[Symbol.species]

const malformed = (): Undecodable => new Undecodable("its records do not match their stated sizes and offsets")

/** The header name last seen at each place, since most messages repeat those of the one before. */
const recentNames: Array<string> = Array.from({ length: 32 }, () => "")

const headerName = (bytes: Buffer, start: number, size: number, place: number): string => {
  const recent = recentNames[place & 31]!
  if (recent.length === size) {
    let same = 0
    // Only in ASCII is a byte the same as a character.
    while (same < size && bytes[start + same]! < 128 && bytes[start + same] === recent.charCodeAt(same)) same++
    if (same === size) return recent
  }
  const name = bytes.toString("utf8", start, start + size)
  if (size <= 256) recentNames[place & 31] = name
  return name
}

/** Decodes the record batches in one block of memory, whose checksums have been verified. */
export class Decoder {
  private readonly of: TopicPartition
  private readonly block: Buffer
  /** The records of the open batch: the block itself, or what it decompressed to. */
  private bytes: Buffer
  private memory: ArrayBufferLike
  private origin: number
  private at = 0
  private end = 0
  private left = 0
  private lastDelta = -1
  /** A batch that was left part-way, so that its next part is neither decompressed nor searched for again. */
  private unfinished = -1

  constructor(of: TopicPartition, block: Buffer) {
    this.of = of
    this.block = this.bytes = block
    this.memory = block.buffer
    this.origin = block.byteOffset
  }

  /** Adds the messages of the batch at `start` whose offsets are in a range, or throws `Undecodable`. */
  decode(start: number, from: number, next: number, messages: Array<Message>): void {
    const { block } = this
    const baseOffset = int64(block, start)
    if (this.unfinished !== start || baseOffset + this.lastDelta >= from) this.open(start)
    this.unfinished = -1
    const appendTime = (block[start + Field.flags]! & Flag.logAppendTime) !== 0
    const baseTimestamp = int64(block, start + (appendTime ? Field.maxTimestamp : Field.baseTimestamp))
    const maxDelta = int32(block, start + Field.lastOffsetDelta)

    for (; this.left > 0; this.left--) {
      const recordStart = this.at
      const size = this.varint()
      const end = this.at + size
      if (end > this.end) throw malformed()
      this.at++ // Attributes, of which none is in use.
      const timestampDelta = this.varint()
      const delta = this.varint()
      if (delta <= this.lastDelta || delta > maxDelta || this.at >= end) throw malformed()
      const offset = baseOffset + delta
      if (offset >= next) {
        this.at = recordStart
        this.unfinished = start
        return
      }
      this.lastDelta = delta
      if (offset < from) {
        this.at = end
        continue
      }
      const timestamp = appendTime ? baseTimestamp : baseTimestamp + timestampDelta
      const key = this.field(end)
      const value = this.field(end)
      const headersAt = this.at
      const headerCount = this.varint()
      if (headerCount !== 0) this.skipHeaders(headerCount, end)
      if (this.at !== end) throw malformed()
      messages.push(
        headerCount > 0
          ? new HeadedMessage(this.of, offset, timestamp, key, value, Decoder.readHeaders, this.bytes, headersAt)
          : new PlainMessage(this.of, offset, timestamp, key, value)
      )
    }
    if (this.at !== this.end) throw malformed()
    this.use(block)
  }

  private open(start: number): void {
    const { block } = this
    const codec = block[start + Field.flags]! & Flag.codec
    this.unfinished = -1
    this.at = start + Field.records
    this.end = start + Field.leaderEpoch + int32(block, start + Field.length)
    this.left = int32(block, start + Field.count)
    this.lastDelta = -1
    if (codec === 0) return this.use(block)
    this.use(expand(codec, block.subarray(this.at, this.end)))
    this.at = 0
    this.end = this.bytes.length
  }

  private use(bytes: Buffer): void {
    if (bytes === this.bytes) return
    this.bytes = bytes
    this.memory = bytes.buffer
    this.origin = bytes.byteOffset
  }

  /** A zigzag number. Past the end of the bytes, both short forms fail to match and the long form throws. */
  private varint(): number {
    const { at, bytes } = this
    let raw = bytes[at]!
    if (raw < 128) this.at = at + 1
    else if (bytes[at + 1]! < 128) {
      raw = (raw & 127) | (bytes[at + 1]! << 7)
      this.at = at + 2
    } else return this.longVarint()
    return (raw >>> 1) ^ -(raw & 1)
  }

  private longVarint(): number {
    const first = this.bytes[this.at++]!
    // The sign is kept apart, so that the magnitude is exact up to 2^53.
    let magnitude = (first & 127) >> 1
    for (let scale = 64; scale <= 2 ** 62 && this.at < this.end; scale *= 128) {
      const byte = this.bytes[this.at++]!
      magnitude += (byte & 127) * scale
      if (byte < 128) return first & 1 ? -magnitude - 1 : magnitude
    }
    throw malformed()
  }

  private field(end: number): Buffer | null {
    const size = this.varint()
    if (size === -1) return null
    const { at } = this
    if (size < 0 || at + size > end) throw malformed()
    this.at = at + size
    return new View(this.memory, this.origin + at, size)
  }

  /** Checks the headers' sizes now, so that reading them later cannot fail. */
  private skipHeaders(count: number, end: number): void {
    if (count < 0 || this.at + 2 * count > end) throw malformed()
    for (let part = 0; part < 2 * count; part++) {
      const size = this.varint()
      // A value may be null, but not a name.
      if (size < -(part & 1) || this.at + size > end) throw malformed()
      if (size > 0) this.at += size
    }
  }

  private static readonly headerDecoder = new Decoder({ topic: "", partition: 0 }, Buffer.alloc(0))

  private static readonly readHeaders: HeaderReader = (bytes, at) => {
    const decoder = Decoder.headerDecoder
    decoder.use(bytes)
    decoder.at = at
    decoder.end = bytes.length
    // oxlint-disable-next-line unicorn/no-new-array -- growing by `push` would reserve room for 17.
    const headers = new Array<Header>(decoder.varint())
    for (let place = 0; place < headers.length; place++) {
      const size = decoder.varint()
      const name = headerName(bytes, decoder.at, size, place)
      decoder.at += size
      headers[place] = [name, decoder.field(bytes.length) ?? nullHeaderValue]
    }
    return headers
  }
}
