/** The parser of Fetch version 13, which leaves the records where they are. */
import { type Chunks, Undecodable } from "./bytes.ts"

/** A transaction whose messages `read_committed` hides. */
export interface Aborted {
  readonly producerId: string
  readonly firstOffset: number
}

/** What the broker says of one partition. */
export interface PartitionAnswer {
  /** In hexadecimal, without hyphens. */
  readonly topicId: string
  readonly partition: number
  readonly errorCode: number
  readonly highWaterMark: number
  readonly lastStableOffset: number
  readonly aborted: ReadonlyArray<Aborted>
  /** Where the records are in the response. */
  readonly start: number
  readonly size: number
  /** Set if the leader's log differs from what was read: at the latest, it does so from this offset on. */
  readonly divergesAt: number | undefined
}

/** A response, whose records are still in `body`. */
export interface FetchResponse {
  readonly body: Chunks
  readonly throttleMs: number
  readonly errorCode: number
  readonly partitions: ReadonlyArray<PartitionAnswer>
}

const divergingEpochTag = 0

const compactLength = (body: Chunks): number => Math.max(0, body.unsignedVarint() - 1)

/** Passes over tagged fields, and gives the position of the one wanted. */
const taggedFields = (body: Chunks, wanted?: number): number | undefined => {
  let found: number | undefined
  for (let left = body.unsignedVarint(); left > 0; left--) {
    const tag = body.unsignedVarint()
    const start = body.skip(body.unsignedVarint())
    if (tag === wanted) found = start
  }
  return found
}

const partitionAnswer = (body: Chunks, topicId: string): PartitionAnswer => {
  const partition = body.int32()
  const errorCode = body.int16()
  const highWaterMark = body.int64()
  const lastStableOffset = body.int64()
  body.skip(8) // The log's start offset.
  const aborted: Array<Aborted> = []
  for (let left = compactLength(body); left > 0; left--) {
    aborted.push({ producerId: body.hex(8), firstOffset: body.int64() })
    taggedFields(body)
  }
  body.skip(4) // The preferred replica, which a client without a rack is never given.
  const size = compactLength(body)
  const start = body.skip(size)
  const diverging = taggedFields(body, divergingEpochTag)
  let divergesAt: number | undefined
  if (diverging !== undefined) {
    const end = body.position
    body.position = diverging + 4
    const offset = body.int64()
    if (offset >= 0) divergesAt = offset
    body.position = end
  }
  return { topicId, partition, errorCode, highWaterMark, lastStableOffset, aborted, start, size, divergesAt }
}

/** Throws `Undecodable` unless the bytes are exactly one response. */
export const parse = (body: Chunks): FetchResponse => {
  const throttleMs = body.int32()
  const errorCode = body.int16()
  body.skip(4) // The session id: no session is asked for.
  const partitions: Array<PartitionAnswer> = []
  for (let topics = compactLength(body); topics > 0; topics--) {
    const topicId = body.hex(16)
    for (let left = compactLength(body); left > 0; left--) partitions.push(partitionAnswer(body, topicId))
    taggedFields(body)
  }
  taggedFields(body)
  if (body.position !== body.length) throw new Undecodable("bytes follow its last field")
  return { body, throttleMs, errorCode, partitions }
}
