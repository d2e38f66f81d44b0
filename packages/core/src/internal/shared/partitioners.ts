import type { Partitioner } from "../../Port.ts"
import { crc32 } from "node:zlib"

const murmur2 = (key: Buffer): number => {
  const mix = (value: number) => Math.imul(value, 0x5bd1e995)
  const tail = key.length % 4
  let hash = 0x9747b28c ^ key.length
  for (let at = 0; at < key.length - tail; at += 4) {
    const word = mix(key.readInt32LE(at))
    hash = mix(hash) ^ mix(word ^ (word >>> 24))
  }
  if (tail > 0) hash = mix(hash ^ key.readUIntLE(key.length - tail, tail))
  hash = mix(hash ^ (hash >>> 13))
  return (hash ^ (hash >>> 15)) & 0x7fffffff
}

const fnv1a = (key: Buffer): number => {
  let hash = 0x811c9dc5 | 0
  for (const byte of key) hash = Math.imul(hash ^ byte, 0x01000193)
  return Math.abs(hash)
}

const hashes: Record<Partitioner, (key: Buffer) => number> = { murmur2, fnv1a, crc32 }

/** The partition of a key, or undefined where the real producer picks at random: no key, or an empty one under CRC32. */
export const partitionOf = (partitioner: Partitioner, key: Buffer | null, partitions: number): number | undefined =>
  key === null || (key.length === 0 && partitioner === "crc32") ? undefined : hashes[partitioner](key) % partitions
