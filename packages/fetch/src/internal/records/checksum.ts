/** CRC-32C, which guards each record batch. */
import { crc32c, Reader } from "@platformatic/kafka"

// A call of the native code costs as much as this many bytes do here, and batches of one message are often shorter.
const nativeFrom = 512

/** Eight tables of 256 entries: the effect of a byte that has 0 to 7 bytes after it. */
const table = new Int32Array(8 * 256)
for (let index = 0; index < table.length; index++) {
  let crc = index < 256 ? index : table[index - 256]!
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >>> 1) ^ 0x82f63b78 : crc >>> 1
  table[index] = crc
}

/** The checksum of a range, as a signed number. */
export const checksum = (bytes: Buffer, start: number, end: number): number => {
  // `crc32c` copies a Buffer first, but not the wrapper that a Reader puts around one.
  if (end - start >= nativeFrom) return crc32c(Reader.from(bytes.subarray(start, end)).buffer) | 0
  let crc = -1
  let at = start
  for (; at + 8 <= end; at += 8) {
    crc =
      table[1792 + ((crc ^ bytes[at]!) & 255)]! ^
      table[1536 + (((crc >>> 8) ^ bytes[at + 1]!) & 255)]! ^
      table[1280 + (((crc >>> 16) ^ bytes[at + 2]!) & 255)]! ^
      table[1024 + ((crc >>> 24) ^ bytes[at + 3]!)]! ^
      table[768 + bytes[at + 4]!]! ^
      table[512 + bytes[at + 5]!]! ^
      table[256 + bytes[at + 6]!]! ^
      table[bytes[at + 7]!]!
  }
  for (; at < end; at++) crc = table[(crc ^ bytes[at]!) & 255]! ^ (crc >>> 8)
  return ~crc
}
