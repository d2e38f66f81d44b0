/**
 * The blocks of lz4 and snappy. platformatic's WebAssembly codecs trap on corrupt input, which leaks their memory
 * until they fail on good input too, for the whole process. Bytes that do not decode throw a RangeError.
 */

/** Copies go eight bytes at a time, and so may write this far past their end. */
const slackBytes = 8
const reusedBytes = 1024 * 1024

const viewOf = (bytes: Buffer): DataView => new DataView(bytes.buffer, bytes.byteOffset, bytes.length)

let reused: Buffer | undefined

/** Decodes blocks of one input, one after the other, into at most `capacity` bytes. */
export class Expansion {
  private readonly input: Buffer
  private readonly source: DataView
  private readonly output: Buffer
  private readonly target: DataView
  private size = 0

  constructor(input: Buffer, capacity: number) {
    const needed = capacity + slackBytes
    const memory = needed > reusedBytes ? Buffer.allocUnsafeSlow(needed) : (reused ??= Buffer.alloc(reusedBytes))
    this.input = input
    this.source = viewOf(input)
    this.output = memory.subarray(0, needed)
    this.target = viewOf(this.output)
  }

  get result(): Buffer {
    return Buffer.from(this.output.subarray(0, this.size))
  }

  lz4(at: number, end: number): void {
    const { source } = this
    for (;;) {
      const token = source.getUint8(at++)
      let length = token >> 4
      if (length === 15) for (let more = 255; more === 255; length += more) more = source.getUint8(at++)
      this.literal(at, length)
      if ((at += length) >= end) break
      const distance = source.getUint16(at, true)
      at += 2
      length = token & 15
      if (length === 15) for (let more = 255; more === 255; length += more) more = source.getUint8(at++)
      this.match(distance, length + 4)
    }
    if (at !== end) throw new RangeError("a literal overruns its block")
  }

  snappy(at: number, end: number): void {
    const { input, source } = this
    while (source.getUint8(at++) >= 128); // The size of the output.
    while (at < end) {
      const tag = source.getUint8(at++)
      const high = tag >> 2
      if ((tag & 3) === 0) {
        const extra = Math.max(0, high - 59)
        const length = 1 + (extra === 0 ? high : input.readUIntLE(at, extra))
        this.literal(at + extra, length)
        at += extra + length
      } else if ((tag & 3) === 1) this.match(((tag >> 5) << 8) | source.getUint8(at++), 4 + (high & 7))
      else {
        this.match(tag & 1 ? source.getUint32(at, true) : source.getUint16(at, true), 1 + high)
        at += tag & 1 ? 4 : 2
      }
    }
    if (at !== end) throw new RangeError("a literal overruns its block")
  }

  literal(at: number, length: number): void {
    const { input, size, source, target } = this
    if (length > 128 || at + length + slackBytes > input.length) {
      if (at + length > input.length) throw new RangeError("a literal overruns the input")
      this.output.set(input.subarray(at, at + length), size)
    } else for (let done = 0; done < length; done += 8) target.setBigInt64(size + done, source.getBigInt64(at + done))
    this.size = size + length
  }

  private match(distance: number, length: number): void {
    const { size, target } = this
    const from = size - distance
    if (distance === 0) throw new RangeError("a match has no distance")
    if (distance < 8) for (let done = 0; done < length; done++) target.setInt8(size + done, target.getInt8(from + done))
    else for (let done = 0; done < length; done += 8) target.setBigInt64(size + done, target.getBigInt64(from + done))
    this.size = size + length
  }
}
