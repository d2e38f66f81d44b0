import { compressionsAlgorithms, crc32c, Writer } from "@platformatic/kafka"

export type Codec = keyof typeof compressionsAlgorithms
export const codecs = ["none", "gzip", "snappy", "lz4", "zstd"] as const

export interface RecordSpec {
  readonly offset: number
  readonly timestamp?: number
  readonly key?: Buffer | null
  readonly value?: Buffer | null
  readonly headers?: ReadonlyArray<readonly [string, Buffer | null]>
}

export interface BatchSpec {
  readonly records: ReadonlyArray<RecordSpec>
  /** Compaction keeps a batch's first and last offsets, whichever records it removes. */
  readonly base?: number
  readonly last?: number
  readonly codec?: Codec
  readonly epoch?: number
  readonly producerId?: bigint
  readonly flags?: number
  readonly maxTimestamp?: number
  /** Stands in for the compressed records. */
  readonly payload?: (records: Buffer) => Buffer
}

export interface Stored {
  readonly last: number
  readonly bytes: Buffer
}

// The Writer's own goes wrong beyond 32 bits.
const varlong = (value: number): Buffer => {
  const bytes: Array<number> = []
  let left = value < 0 ? -2 * value - 1 : 2 * value
  for (; left >= 128; left = Math.floor(left / 128)) bytes.push(128 + (left % 128))
  return Buffer.from([...bytes, left])
}

const encodeRecord = (record: RecordSpec, base: number, baseTimestamp: number): Buffer => {
  const { headers = [], key = null, offset, timestamp = 0, value = null } = record
  const writer = Writer.create()
    .appendInt8(0)
    .append(varlong(timestamp - baseTimestamp))
    .appendVarInt(offset - base)
    .appendVarIntBytes(key)
    .appendVarIntBytes(value)
    .appendVarInt(headers.length)
  for (const [name, bytes] of headers) writer.appendVarIntBytes(Buffer.from(name)).appendVarIntBytes(bytes)
  return Writer.create().appendVarIntBytes(writer.buffer).buffer
}

/** Writes the checksum that the other bytes call for. */
export const seal = (bytes: Buffer): Buffer => {
  bytes.writeUInt32BE(crc32c(bytes.subarray(21)), 17)
  return bytes
}

export const recordBatch = (spec: BatchSpec): Stored => {
  const { codec = "none", records } = spec
  const { base = records[0]!.offset, last = records.at(-1)!.offset } = spec
  const baseTimestamp = records[0]?.timestamp ?? 0
  const plain = Buffer.concat(records.map((record) => encodeRecord(record, base, baseTimestamp)))
  const payload = spec.payload?.(plain) ?? compressionsAlgorithms[codec].compressSync(plain)
  const bytes = Writer.create()
    .appendInt64(BigInt(base))
    .appendInt32(49 + payload.length)
    .appendInt32(spec.epoch ?? 0)
    .appendInt8(2)
    .appendInt32(0)
    .appendInt16(compressionsAlgorithms[codec].bitmask | (spec.flags ?? 0) | (spec.producerId === undefined ? 0 : 16))
    .appendInt32(last - base)
    .appendInt64(BigInt(baseTimestamp))
    .appendInt64(BigInt(spec.maxTimestamp ?? 0))
    .appendInt64(spec.producerId ?? -1n)
    .appendInt16(0)
    .appendInt32(0)
    .appendInt32(records.length)
    .append(payload).buffer
  return { last, bytes: seal(bytes) }
}

export const range = (from: number, next: number): Array<number> =>
  Array.from({ length: next - from }, (_, index) => from + index)

/** A record batch of consecutive offsets, whose values have a size. */
export const run = (from: number, next: number, spec: Partial<BatchSpec> = {}, size = 4): Stored => {
  const value = Buffer.alloc(size, "v")
  return recordBatch({ records: range(from, next).map((offset) => ({ offset, value })), ...spec })
}

export const marker = (offset: number, producerId: bigint, type: "abort" | "commit"): Stored =>
  recordBatch({
    records: [{ offset, key: Buffer.from([0, 0, 0, type === "abort" ? 0 : 1]), value: Buffer.alloc(6) }],
    producerId,
    flags: 32
  })
