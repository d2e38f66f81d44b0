/** Decompression within a size limit. The snappy and lz4 codecs take none, so their framing is measured first. */
import { compressionsAlgorithms } from "@platformatic/kafka"
import { gunzipSync, zstdDecompressSync } from "node:zlib"
import { Undecodable } from "./bytes.ts"
import { noteAllocation } from "./memory.ts"

/** The most that one record batch may hold once decompressed. */
export const maxExpandedBytes: number = 128 * 1024 * 1024

interface Codec {
  readonly name: string
  /** At least the size of the output, from the framing alone. */
  readonly bound: (input: Buffer) => number
  readonly expand: (input: Buffer) => Buffer
}

const tooLarge = (): Undecodable =>
  new Undecodable(
    `it holds more than ${maxExpandedBytes / 2 ** 20} MiB once decompressed. Have the producer write smaller batches`,
    "Unsupported"
  )

const snappyBlockSize = (input: Buffer, at: number): number => {
  for (let size = 0, scale = 1; ; scale *= 128) {
    const byte = input.readUInt8(at++)
    size += (byte & 127) * scale
    if (byte < 128) return size
    if (scale > 2 ** 28) throw new RangeError("the size does not end")
  }
}

// Java's client writes a series of blocks after this mark, and librdkafka one bare block.
const snappyFraming = Buffer.from("\x82SNAPPY\0", "latin1")

const snappyBound = (input: Buffer): number => {
  if (!snappyFraming.equals(input.subarray(0, snappyFraming.length))) return snappyBlockSize(input, 0)
  let bound = 0
  for (let at = 16; at < input.length; at += 4 + input.readUInt32BE(at)) bound += snappyBlockSize(input, at + 4)
  return bound
}

const lz4Bound = (input: Buffer): number => {
  if (input.readUInt32LE(0) !== 0x184d2204) throw new RangeError("it is not a frame")
  const flags = input.readUInt8(4)
  const maxBlock = 1 << (8 + 2 * ((input.readUInt8(5) >> 4) & 7))
  let at = 7 + (flags & 8 ? 8 : 0) + (flags & 1 ? 4 : 0)
  let bound = 0
  for (let header = input.readUInt32LE(at); header !== 0; header = input.readUInt32LE(at)) {
    const size = header & 0x7fffffff
    bound += header === size ? Math.min(maxBlock, size * 255) : size
    at += 4 + size + (flags & 16 ? 4 : 0)
  }
  if (at + (flags & 4 ? 8 : 4) !== input.length) throw new RangeError("the frame does not end with the batch")
  return bound
}

const zstdBound = (input: Buffer): number => {
  const flags = input.readUInt8(4)
  const singleSegment = (flags >> 5) & 1
  let at = 6 - singleSegment + [0, 1, 2, 4][flags & 3]! + [singleSegment, 2, 4, 8][flags >> 6]!
  for (let bound = 0; ;) {
    const header = input.readUIntLE(at, 3)
    const type = (header >> 1) & 3
    bound += type === 2 ? 128 * 1024 : header >> 3
    at += 3 + (type === 1 ? 1 : header >> 3)
    // What further frames hold is not known.
    if (header & 1) return at + (flags & 4) < input.length ? Infinity : bound
  }
}

const measured = (name: "snappy" | "lz4", bound: Codec["bound"]): Codec => ({
  name,
  bound,
  expand: (input) => {
    if (bound(input) > maxExpandedBytes) throw tooLarge()
    return compressionsAlgorithms[name].decompressSync(input)
  }
})

// Output that fits one chunk is not copied again.
const zlibOptions = (input: Buffer) => ({
  maxOutputLength: maxExpandedBytes,
  chunkSize: Math.min(6 * input.length + 1024, 2 ** 20)
})

const codecs: ReadonlyArray<Codec | undefined> = [
  undefined,
  // 1,032 is the greatest ratio that deflate can reach.
  { name: "gzip", bound: (input) => input.length * 1032, expand: (input) => gunzipSync(input, zlibOptions(input)) },
  measured("snappy", snappyBound),
  measured("lz4", lz4Bound),
  { name: "zstd", bound: zstdBound, expand: (input) => zstdDecompressSync(input, zlibOptions(input)) }
]

const using =
  <A>(use: (codec: Codec, input: Buffer) => A) =>
  (id: number, input: Buffer): A => {
    const codec = codecs[id]
    if (codec === undefined) throw new Undecodable(`its compression, number ${id}, is not known`, "Unsupported")
    try {
      return use(codec, input)
    } catch (error) {
      if (error instanceof Undecodable) throw error
      if ((error as NodeJS.ErrnoException).code === "ERR_BUFFER_TOO_LARGE") throw tooLarge()
      throw new Undecodable(`its ${codec.name} data does not decompress`)
    }
  }

/** At least the size that `expand` would give, found without decompressing. */
export const expandedBound: (codec: number, input: Buffer) => number = using((codec, input) => codec.bound(input))

/** Decompresses the records of a batch, or throws `Undecodable`. */
export const expand: (codec: number, input: Buffer) => Buffer = using((codec, input) => {
  const output = codec.expand(input)
  noteAllocation(output.length)
  return output
})
