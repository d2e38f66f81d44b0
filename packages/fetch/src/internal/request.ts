/** Which reads one Fetch names, and how much it asks for each. */
import type { fetchV13 } from "@platformatic/kafka"
import type { Read } from "./read.ts"

/** Sizes in bytes, which follow the number of brokers and partitions being read. */
export interface Limits {
  readonly response: number
  /** One partition's part of the memory; what goes far beyond it is likely to be dropped and fetched again. */
  readonly share: number
  /** The most to ask for one partition. */
  readonly partition: number
}

/** By topic id and partition, with the offsets asked for. */
export type Asked = Map<string, Map<number, { readonly read: Read; readonly offset: number }>>

export interface Request {
  readonly topics: Array<fetchV13.FetchRequestTopic>
  readonly asked: Asked
  /** False if a backlog did not fit, or if a new read is owed word that it is caught up. */
  readonly mayPark: boolean
  /** Whether the broker is known to have records for it. */
  readonly hasBacklog: boolean
}

/** Takes the reads in the order given, which is that in which the broker fills its response. */
export const compose = (reads: ReadonlySet<Read>, limits: Limits, isDue: (read: Read) => boolean): Request => {
  const topics: Request["topics"] = []
  const asked: Asked = new Map()
  let mayPark = true
  let hasBacklog = false
  let expectedBytes = 0
  for (const read of reads) {
    if (!isDue(read)) continue
    const wantedBytes = read.wantedBytes(limits.share, limits.partition)
    const dueBytes = Math.min(wantedBytes, read.backlogBytes)
    // Naming a partition costs the broker a look at its log, even when the response has no room left for it.
    const lacksRoom = dueBytes > 0 && expectedBytes > 0 && expectedBytes + dueBytes > limits.response
    if (lacksRoom) {
      mayPark = false
      continue
    }
    expectedBytes += dueBytes
    const { epoch, topic } = read.leader!
    const { partition } = read.of
    if (topics.at(-1)?.topicId !== topic.id) {
      topics.push({ topicId: topic.id, partitions: [] })
      if (!asked.has(topic.id)) asked.set(topic.id, new Map())
    }
    topics.at(-1)!.partitions.push({
      partition,
      currentLeaderEpoch: epoch,
      fetchOffset: BigInt(read.place.offset),
      lastFetchedEpoch: read.place.epoch,
      partitionMaxBytes: wantedBytes
    })
    asked.get(topic.id)!.set(partition, { read, offset: read.place.offset })
    mayPark &&= read.end !== undefined
    hasBacklog ||= read.behind
  }
  return { topics, asked, mayPark, hasBacklog }
}
