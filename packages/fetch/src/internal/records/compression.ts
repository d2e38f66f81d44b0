/** Decompression within a size limit. */
import { gunzipSync, zstdDecompressSync } from "node:zlib"
import { Undecodable } from "../bytes.ts"
import { Expansion } from "./lz77.ts"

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

const snappyBlocks = (input: Buffer): Array<readonly [start: number, end: number]> => {
  if (!snappyFraming.equals(input.subarray(0, snappyFraming.length))) return [[0, input.length]]
  const blocks: Array<readonly [number, number]> = []
  for (let at = 16; at < input.length;) blocks.push([at + 4, (at += 4 + input.readUInt32BE(at))])
  return blocks
}

/** Gives the bound of the output, and decodes into an Expansion if there is one. */
const snappy = (input: Buffer, into?: Expansion): number => {
  let bound = 0
  for (const [start, end] of snappyBlocks(input)) {
    bound += snappyBlockSize(input, start)
    into?.snappy(start, end)
  }
  return bound
}

/** As `snappy`. The frames' own checksums are passed over, since the record batch has one. */
const lz4 = (input: Buffer, into?: Expansion): number => {
  let bound = 0
  for (let at = 0; at < input.length;) {
    if (input.readUInt32LE(at) !== 0x184d2204) throw new RangeError("it is not a frame")
    const flags = input.readUInt8(at + 4)
    const maxBlock = 1 << (8 + 2 * ((input.readUInt8(at + 5) >> 4) & 7))
    at += 7 + (flags & 8 ? 8 : 0) + (flags & 1 ? 4 : 0)
    for (let header = input.readUInt32LE(at); header !== 0; header = input.readUInt32LE(at)) {
      const size = header & 0x7fffffff
      bound += header === size ? Math.min(maxBlock, size * 255) : size
      if (header === size) into?.lz4(at + 4, at + 4 + size)
      else into?.literal(at + 4, size)
      at += 4 + size + (flags & 16 ? 4 : 0)
    }
    at += flags & 4 ? 8 : 4
  }
  return bound
}

const zstdBound = (input: Buffer): number => {
  // A skippable frame comes first.
  if (input.readUInt32LE(0) !== 0xfd2fb528) return Infinity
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

const measured = (name: string, walk: typeof lz4): Codec => ({
  name,
  bound: walk,
  expand: (input) => {
    const bound = walk(input)
    if (bound > maxExpandedBytes) throw tooLarge()
    const expansion = new Expansion(input, bound)
    walk(input, expansion)
    return expansion.result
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
  measured("snappy", snappy),
  measured("lz4", lz4),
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
export const expand: (codec: number, input: Buffer) => Buffer = using((codec, input) => codec.expand(input))
