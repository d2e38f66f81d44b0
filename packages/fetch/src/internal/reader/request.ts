/** Which reads one Fetch names, and how much it asks for each. */
import type { fetchV13 } from "@platformatic/kafka"
import type { Topic } from "../cluster/metadata.ts"
import type { Read } from "./read.ts"
import { Since } from "./response.ts"
import type { Check } from "./verification.ts"

/** Sizes in bytes, which follow the number of brokers and partitions being read. */
export interface Limits {
  readonly response: number
  /** One partition's part of the memory; what goes far beyond it is likely to be dropped and fetched again. */
  readonly share: number
  /** The most to ask for one partition. */
  readonly partition: number
}

/** One partition of a Fetch, with the state that its read had then. */
export interface Asked {
  readonly read: Read
  readonly topic: Topic
  readonly check: Check
  readonly offset: number
  readonly fields: fetchV13.FetchRequestPartition
}

export interface Request {
  readonly asked: ReadonlyArray<Asked>
  /** False if a backlog did not fit, or if a read needs an answer even without records. */
  readonly mayPark: boolean
  /** Whether the broker is known to have records for it. */
  readonly hasBacklog: boolean
}

/** Takes the reads in the order given, which is that in which the broker fills its response. */
export const compose = (reads: ReadonlyArray<Read>, limits: Limits): Request => {
  const asked: Array<Asked> = []
  let mayPark = true
  let hasBacklog = false
  let expectedBytes = 0
  for (const read of reads) {
    const wantedBytes = read.wantedBytes(limits.share, limits.partition)
    const dueBytes = Math.min(wantedBytes, read.backlogBytes)
    // Naming a partition costs the broker a look at its log, even when the response has no room left for it.
    const lacksRoom = dueBytes > 0 && expectedBytes > 0 && expectedBytes + dueBytes > limits.response
    mayPark &&= !lacksRoom && read.mayPark
    if (lacksRoom) continue
    expectedBytes += dueBytes
    hasBacklog ||= read.behind
    const { check, fetchOffset: offset, leader, place } = read
    const fields = {
      partition: read.of.partition,
      currentLeaderEpoch: leader!.epoch,
      fetchOffset: BigInt(offset),
      lastFetchedEpoch: check === "epoch" ? (place.previous?.leaderEpoch ?? -1) : -1,
      partitionMaxBytes: wantedBytes
    }
    asked.push({ read, topic: leader!.topic, check, offset, fields })
  }
  return { asked, mayPark, hasBacklog }
}

/** How a version of Fetch, and its answer, name a topic. */
export const topicKey = (topic: Topic, version: number): string =>
  version < Since.topicIds ? topic.name : Buffer.from(topic.id!, "base64url").toString("hex")

/** The topics of the request. One may come twice, which keeps the order of the partitions. */
export const topicsOf = (asked: ReadonlyArray<Asked>, version: number): Array<fetchV13.FetchRequestTopic> => {
  const topics: Array<fetchV13.FetchRequestTopic> = []
  asked.forEach(({ fields, topic }, index) => {
    if (topic !== asked[index - 1]?.topic) topics.push({ topicId: topicKey(topic, version), partitions: [] })
    topics.at(-1)!.partitions.push(fields)
  })
  return topics
}
