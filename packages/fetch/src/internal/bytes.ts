/** Reading Kafka's numbers from bytes. */
import * as KafkaError from "@effect-sarama/core/KafkaError"

/** Thrown where bytes cannot be read; whoever knows which partition they belong to makes the `KafkaError`. */
export class Undecodable extends Error {
  readonly reason: "Corrupt" | "Unsupported"

  constructor(message: string, reason: "Corrupt" | "Unsupported" = "Corrupt") {
    super(message)
    this.reason = reason
  }
}

/** The error for bytes that cannot be read; anything else that was thrown is a defect, and is thrown on. */
export const undecodable = (what: string, error: unknown): KafkaError.KafkaError => {
  if (!(error instanceof Undecodable)) throw error
  return KafkaError.make({ _tag: error.reason, message: `Cannot read ${what}: ${error.message}.` })
}

/** The big-endian 32-bit number at a position that the caller has checked. */
export const int32 = (bytes: Uint8Array, at: number): number =>
  (bytes[at]! << 24) | (bytes[at + 1]! << 16) | (bytes[at + 2]! << 8) | bytes[at + 3]!

/** The big-endian 64-bit number at a position that the caller has checked; exact up to 2^53. */
export const int64 = (bytes: Uint8Array, at: number): number => {
  const high = int32(bytes, at)
  const low = int32(bytes, at + 4) >>> 0
  // A product is boxed even when it is small, and so would be the offset of every message.
  return high === 0 ? low : high * 2 ** 32 + low
}

/** A position in a response, which stays in the pieces that the socket gave so that each byte is copied only once. */
export class Chunks {
  private readonly chunks: ReadonlyArray<Buffer>
  private readonly scratch = Buffer.allocUnsafe(256)
  private index = 0
  /** Where `chunks[index]` starts. */
  private start = 0
  readonly length: number
  position: number

  constructor(chunks: ReadonlyArray<Buffer>, position: number) {
    this.position = position
    this.chunks = chunks
    this.length = chunks.reduce((sum, chunk) => sum + chunk.length, 0)
  }

  /** Moves on, and gives the position before. */
  skip(size: number): number {
    if (size < 0 || this.position + size > this.length) throw new Undecodable("it ends in the middle of a field")
    this.position += size
    return this.position - size
  }

  /** Up to 256 bytes at the start of a buffer that the next call overwrites. */
  peek(from: number, size: number): Buffer {
    let at = this.seek(from)
    let chunk = this.chunks[this.index]!
    for (let done = 0; done < size; done++) {
      if (at === chunk.length) {
        at = this.seek(from + done)
        chunk = this.chunks[this.index]!
      }
      this.scratch[done] = chunk[at++]!
    }
    return this.scratch
  }

  /** The 32-bit number at a position. */
  int32At(from: number): number {
    const at = this.seek(from)
    const chunk = this.chunks[this.index]!
    return at + 4 <= chunk.length ? int32(chunk, at) : int32(this.peek(from, 4), 0)
  }

  int64At(from: number): number {
    return int64(this.peek(from, 8), 0)
  }

  /** A copy that shares its memory with nothing. */
  copy(from: number, size: number): Buffer {
    const copy = Buffer.allocUnsafeSlow(size)
    for (let done = 0; done < size;) {
      const at = this.seek(from + done)
      done += this.chunks[this.index]!.copy(copy, done, at)
    }
    return copy
  }

  /** Frees the pieces now, after which nothing can be read. Left to V8, every 64 MiB of them cause a full collection. */
  release(): void {
    for (const { buffer, length } of this.chunks) {
      if (buffer instanceof ArrayBuffer && buffer.byteLength === length) buffer.transfer(0)
    }
  }

  int16(): number {
    return this.peek(this.skip(2), 2).readInt16BE(0)
  }

  int32(): number {
    return this.int32At(this.skip(4))
  }

  int64(): number {
    return this.int64At(this.skip(8))
  }

  text(size: number, encoding: "hex" | "latin1"): string {
    if (size > this.scratch.length) throw new Undecodable("a name is too long")
    return this.peek(this.skip(size), size).toString(encoding, 0, size)
  }

  unsignedVarint(): number {
    for (let value = 0, scale = 1; scale < 2 ** 35; scale *= 128) {
      const byte = this.peek(this.skip(1), 1)[0]!
      value += (byte & 127) * scale
      if (byte < 128) return value
    }
    throw new Undecodable("a number does not end")
  }

  private seek(to: number): number {
    while (to < this.start) this.start -= this.chunks[--this.index]!.length
    while (to >= this.start + this.chunks[this.index]!.length) this.start += this.chunks[this.index++]!.length
    return to - this.start
  }
}
