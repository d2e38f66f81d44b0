/** Which broker leads which partition, as last heard. */
import type { TopicPartition } from "@effect-sarama/core/Partition"
import { metadataV12, ResponseError } from "@platformatic/kafka"
import type { Failure } from "./failures.ts"
import { type Address, addressLabel, type Link } from "./link.ts"

/** One incarnation of a topic. */
export interface Topic {
  /** In hexadecimal, without hyphens. */
  readonly id: string
  readonly leaders: Map<number, Leader>
  /** About the size of its larger record batches of late. */
  recordBatchBytes: number
  /** As in the last answer that had records. */
  bytesPerOffset: number
}

/** Where to fetch a partition. */
export interface Leader {
  readonly topic: Topic
  readonly address: Address
  readonly epoch: number
  /** Set when a Fetch there has failed, until the cluster names the leader again. */
  doubted: boolean
}

/** The error code that an answer holds for a partition. */
export type Verdict = (of: TopicPartition) => number

/** The code for a topic or partition that does not exist. */
export const unknownPartitionCode = 3
const noLeaderCode = 5

export class Metadata {
  private readonly topics = new Map<string, Topic>()
  private readonly seeds: ReadonlyArray<Address>
  private readonly open: (address: Address) => Link
  private brokers: ReadonlyArray<Address> = []
  private link: Link | undefined
  private turn = 0

  constructor(seeds: ReadonlyArray<Address>, open: (address: Address) => Link) {
    this.seeds = seeds
    this.open = open
  }

  leader(of: TopicPartition): Leader | undefined {
    const leader = this.topics.get(of.topic)?.leaders.get(of.partition)
    return leader?.doubted ? undefined : leader
  }

  /** Asks one broker: the one that last answered, or with `another` the next in turn, in case that one is behind. */
  refresh(
    topics: ReadonlyArray<string>,
    another: boolean,
    onAnswer: (verdict: Verdict) => void,
    onFailure: (failure: Failure) => void
  ): void {
    if (another || this.link === undefined) this.rotate()
    this.link!.request<metadataV12.MetadataResponse>(
      (connection, done) =>
        metadataV12.api(connection, [...topics], false, false, (error, response) =>
          // An error for one topic comes with the whole response.
          error instanceof ResponseError ? done(null, error.response) : done(error, response)
        ),
      (response) => onAnswer(this.absorb(response)),
      (failure) => {
        this.link = undefined
        onFailure(failure)
      }
    )
  }

  close(): void {
    this.link?.close()
  }

  private rotate(): void {
    const known = new Map([...this.seeds, ...this.brokers].map((address) => [addressLabel(address), address]))
    const address = [...known.values()][this.turn++ % known.size]!
    if (this.link !== undefined && addressLabel(this.link.address) === addressLabel(address)) return
    this.close()
    this.link = this.open(address)
  }

  private absorb(response: metadataV12.MetadataResponse): Verdict {
    if (response.brokers.length > 0) this.brokers = response.brokers
    const addresses = new Map(response.brokers.map((broker) => [broker.nodeId, broker]))
    const codes = new Map<string | null | undefined, (partition: number) => number>()
    for (const { errorCode, name, partitions, topicId } of response.topics) {
      const byIndex = new Map(partitions.map((each) => [each.partitionIndex, each.errorCode]))
      codes.set(name, (partition) => errorCode || (byIndex.get(partition) ?? unknownPartitionCode))
      if (errorCode !== 0 || !name) continue
      const id = topicId.replaceAll("-", "")
      const known = this.topics.get(name)
      const topic: Topic = known?.id === id ? known : { id, leaders: new Map(), recordBatchBytes: 0, bytesPerOffset: 0 }
      this.topics.set(name, topic)
      for (const { leaderEpoch: epoch, leaderId, partitionIndex } of partitions) {
        const address = addresses.get(leaderId)
        // A broker that is behind names a deposed leader, whose shorter log would look like a truncation.
        if (address === undefined || epoch < (topic.leaders.get(partitionIndex)?.epoch ?? -1)) continue
        topic.leaders.set(partitionIndex, { topic, address, epoch, doubted: false })
      }
    }
    return (of) => codes.get(of.topic)?.(of.partition) || noLeaderCode
  }
}
