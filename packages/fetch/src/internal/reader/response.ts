/** The codecs of Fetch, whose parser leaves the records where they are. */
import * as Kafka from "@platformatic/kafka"
import { Chunks, Undecodable } from "../bytes.ts"
import type { Aborted, Records } from "../records/outline.ts"

export const fetchKey = 1

/** The first version of Fetch with each feature. */
export const Since = { logStart: 5, sessions: 7, followers: 11, flexible: 12, lastEpoch: 12, topicIds: 13 } as const

/** What the broker says of one partition. */
export interface PartitionAnswer extends Records {
  /** Its name, or its id in hexadecimal. */
  readonly topic: string
  readonly partition: number
  readonly errorCode: number
  /** The broker to fetch from instead, or -1. */
  readonly follower: number
  /** Set if the broker objects to the epoch that was sent: the offset at which that epoch ends in its log. */
  readonly epochEnd: number | undefined
}

export interface FetchResponse {
  readonly throttleMs: number
  readonly errorCode: number
  readonly partitions: ReadonlyArray<PartitionAnswer>
}

export type FetchArgs = Parameters<typeof Kafka.fetchV13.createRequest>

/** From version 4, the first with record batches. Each gives the bytes of the answer, for `parse`. */
export const codecs: ReadonlyArray<Kafka.API<FetchArgs, Chunks>> = ([4, 5, 6, 7, 8, 9, 10, 11, 12, 13] as const).map(
  (version) => {
    const bytesOf: Kafka.ResponseParser<Chunks> = (_id, _key, _version, { buffer, position }) =>
      new Chunks(buffer.buffers, position)
    const hasTags = version >= Since.flexible
    return Kafka.createAPI(fetchKey, version, Kafka[`fetchV${version}`].createRequest, bytesOf, hasTags, hasTags)
  }
)

const divergingEpochTag = 0

/** Throws `Undecodable` unless the bytes are exactly one response. */
export const parse = (body: Chunks, version: number): FetchResponse => {
  const isFlexible = version >= Since.flexible
  const length = (): number => Math.max(0, isFlexible ? body.unsignedVarint() - 1 : body.int32())

  /** Passes over tagged fields, and gives the end offset of a diverging epoch if they are a partition's. */
  const taggedFields = (isPartition: boolean = false): number | undefined => {
    let epochEnd = -1
    for (let left = isFlexible ? body.unsignedVarint() : 0; left > 0; left--) {
      const tag = body.unsignedVarint()
      const size = body.unsignedVarint()
      const start = body.skip(size)
      if (isPartition && tag === divergingEpochTag && size >= 12) epochEnd = body.int64At(start + 4)
    }
    return epochEnd < 0 ? undefined : epochEnd
  }

  const partitionAnswer = (topic: string): PartitionAnswer => {
    const partition = body.int32()
    const errorCode = body.int16()
    const highWaterMark = body.int64()
    const lastStableOffset = body.int64()
    if (version >= Since.logStart) body.skip(8)
    const aborted: Array<Aborted> = []
    for (let left = length(); left > 0; left--) {
      aborted.push({ producerId: body.text(8, "hex"), firstOffset: body.int64() })
      taggedFields()
    }
    const follower = version >= Since.followers ? body.int32() : -1
    const size = length()
    const start = body.skip(size)
    const epochEnd = taggedFields(true)
    return {
      topic,
      partition,
      errorCode,
      highWaterMark,
      lastStableOffset,
      aborted,
      follower,
      body,
      start,
      size,
      epochEnd
    }
  }

  const throttleMs = body.int32()
  const errorCode = version >= Since.sessions ? body.int16() : 0
  if (version >= Since.sessions) body.skip(4) // The session id: no session is asked for.
  const partitions: Array<PartitionAnswer> = []
  for (let topics = length(); topics > 0; topics--) {
    const topic =
      version >= Since.topicIds ? body.text(16, "hex") : body.text(isFlexible ? length() : body.int16(), "latin1")
    for (let left = length(); left > 0; left--) partitions.push(partitionAnswer(topic))
    taggedFields()
  }
  taggedFields()
  if (body.position !== body.length) throw new Undecodable("bytes follow its last field")
  return { throttleMs, errorCode, partitions }
}
