/** Which broker leads which partition, as last heard. */
import { Code } from "@effect-sarama/core/internal/shared/brokerErrors"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Io } from "@effect-sarama/core/Port"
import * as Kafka from "@platformatic/kafka"
import * as Effect from "effect/Effect"
import { type Address, addressLabel, type Client, Connection } from "./connection.ts"

/** A topic under one id; one that is made again is another. */
export interface Topic {
  readonly name: string
  /** In Kafka's spelling. Old brokers, and some that only speak Kafka's protocol, have none. */
  readonly id: string | undefined
  readonly leaders: Map<number, Leader>
}

/** A partition's leader in one epoch, which is -1 where the broker gives none. */
export interface Leader {
  readonly topic: Topic
  readonly address: Address
  readonly epoch: number
  readonly isr: ReadonlyArray<number>
  /** Set when a request there has failed, until the cluster names the leader again. */
  isStale: boolean
}

type Answer = Kafka.metadataV12.MetadataResponse
type Version = 4 | 5 | 6 | 7 | 8 | 9 | 10 | 11 | 12

const versions: ReadonlyArray<Version> = [4, 5, 6, 7, 8, 9, 10, 11, 12]
const codecs = versions.map((version) => Kafka[`metadataV${version}`].api as typeof Kafka.metadataV12.api)

const silenceMs = 5000
/** How long a broker has to answer before the next is asked as well. */
const staggerMs = 300

const idOf = ({ topicId }: Answer["topics"][number]): string | undefined =>
  /[^0-]/.test(topicId) ? Buffer.from(topicId.replaceAll("-", ""), "hex").toString("base64url") : undefined

/** What an answer says of each partition. */
const index = ({ topics }: Answer) => {
  const byName = new Map(
    topics.map((topic) => [topic.name, { topic, partitions: Map.groupBy(topic.partitions, (it) => it.partitionIndex) }])
  )
  return (of: TopicPartition) => {
    const found = byName.get(of.topic)
    return { topic: found?.topic, partition: found?.partitions.get(of.partition)?.[0] }
  }
}

export class Metadata {
  /** By their ids. */
  brokers: ReadonlyMap<number, Address> = new Map()
  lastError: KafkaError | undefined
  private readonly topics = new Map<string, Topic>()
  private readonly client: Client
  /** The connection that answered last, unless it is in use. */
  private spare: Connection | undefined
  private turn = 0

  constructor(client: Client) {
    this.client = client
  }

  leader(of: TopicPartition): Leader | undefined {
    const leader = this.topics.get(of.topic)?.leaders.get(of.partition)
    return leader?.isStale ? undefined : leader
  }

  /**
   * Asks the broker that answered last, or with `another` the next in turn, in case that one is behind. It gives the
   * error code that explains why a partition has no leader.
   */
  refresh(topics: ReadonlyArray<string>, another: boolean): Io<(of: TopicPartition) => number> {
    return Effect.suspend(() => {
      const all = [...this.client.settings.brokers, ...this.brokers.values()]
      const known = [...new Map(all.map((address) => [addressLabel(address), address])).values()]
      const first = this.turn + Number(another)
      const attempts = known.map((_, rank) => {
        const turn = (first + rank) % known.length
        const attempt = this.ask(known[turn]!, topics).pipe(
          Effect.tap(() => Effect.sync(() => (this.turn = turn))),
          // A refusal ends the race, as an answer does.
          Effect.matchEffect({
            onSuccess: (answer) => Effect.succeed<Io<Answer>>(Effect.succeed(answer)),
            onFailure: (error) => (error.isRetryable ? Effect.fail(error) : Effect.succeed(Effect.fail(error)))
          })
        )
        return rank === 0 ? attempt : Effect.delay(attempt, rank * staggerMs)
      })
      return Effect.map(Effect.flatten(Effect.raceAll(attempts)), (answer) => {
        const lookUp = index(answer)
        return (of: TopicPartition) => {
          const { partition, topic } = lookUp(of)
          if (partition === undefined) return topic?.errorCode || Code.unknownTopicOrPartition
          return partition.errorCode || Code.leaderNotAvailable
        }
      })
    })
  }

  /**
   * Asks every broker, and tells whether a leader is still the current one. A leader that was deposed while frozen
   * goes on naming itself, so another broker has to agree, if there is any.
   */
  confirm(topics: ReadonlyArray<string>): Effect.Effect<(of: TopicPartition, leader: Leader) => boolean> {
    const viewOf = (address: Address) =>
      Effect.match(this.ask(address, topics), {
        onSuccess: (answer) => [{ from: addressLabel(address), isAlone: answer.brokers.length < 2, of: index(answer) }],
        onFailure: () => []
      })
    const asked = Effect.suspend(() => Effect.forEach(this.brokers.values(), viewOf, { concurrency: "unbounded" }))
    return Effect.map(asked, (answers) => (of, leader) => {
      const views = answers.flat()
      const agrees = (view: (typeof views)[number]): boolean => {
        const { partition, topic } = view.of(of)
        return partition !== undefined && idOf(topic!) === leader.topic.id && partition.leaderEpoch <= leader.epoch
      }
      return views.every(agrees) && views.some(({ from, isAlone }) => isAlone || from !== addressLabel(leader.address))
    })
  }

  close(): void {
    this.spare?.close()
  }

  private ask(address: Address, topics: ReadonlyArray<string>): Io<Answer> {
    return Effect.callback<Answer, KafkaError>((resume) => {
      const isSpare = this.spare !== undefined && addressLabel(this.spare.address) === addressLabel(address)
      const connection = isSpare ? this.spare! : new Connection(this.client, address)
      if (isSpare) this.spare = undefined
      let isWanted = true
      connection
        .request(codecs, (): [Array<string>, boolean] => [[...topics], false], silenceMs)
        .then(
          (answer) => {
            if (!isWanted) return
            this.close()
            this.spare = connection
            this.absorb(answer)
            resume(Effect.succeed(answer))
          },
          (error: KafkaError) => isWanted && resume(Effect.fail((this.lastError = error)))
        )
      return Effect.sync(() => {
        isWanted = false
        connection.close()
      })
    })
  }

  private absorb({ brokers, topics }: Answer): void {
    if (brokers.length > 0) this.brokers = new Map(brokers.map((broker) => [broker.nodeId, broker]))
    for (const answer of topics) {
      const { errorCode, name, partitions } = answer
      if (errorCode !== 0 || !name) continue
      const id = idOf(answer)
      const known = this.topics.get(name)
      const topic: Topic = known !== undefined && known.id === id ? known : { name, id, leaders: new Map() }
      this.topics.set(name, topic)
      for (const { isrNodes: isr, leaderEpoch: epoch, leaderId, partitionIndex } of partitions) {
        const address = this.brokers.get(leaderId)
        // A lower epoch comes from a broker that is behind. Without ids, it may also be that of a topic made again.
        const isBehind = id !== undefined && epoch < (topic.leaders.get(partitionIndex)?.epoch ?? -1)
        if (address && !isBehind) topic.leaders.set(partitionIndex, { topic, address, epoch, isr, isStale: false })
      }
    }
  }
}
