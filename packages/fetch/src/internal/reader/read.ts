/** One call of `Reader.read`: where it stands, how much it asks for, and what an answer does to it. */
import type { Settings } from "@effect-sarama/core/Connection"
import { advice } from "@effect-sarama/core/internal/shared/advertised"
import { Code, fromCode, meanings } from "@effect-sarama/core/internal/shared/brokerErrors"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Isolation } from "@effect-sarama/core/Message"
import { label, type TopicPartition } from "@effect-sarama/core/Partition"
import type { Place } from "@effect-sarama/core/Port"
import type { Client } from "../cluster/connection.ts"
import type { Leader, Topic } from "../cluster/metadata.ts"
import { empty, endOf, split } from "../records/batches.ts"
import { outline } from "../records/outline.ts"
import type { Delivery, Outcome } from "./delivery.ts"
import { fetchKey, type PartitionAnswer, Since } from "./response.ts"
import { type Check, comparison, type Finding, objection } from "./verification.ts"

/** Below this, the broker spends more on finding a partition's records than on sending them. */
const firstFetchBytes = 128 * 1024
const minFetchBytes = 16 * 1024
/** An owner that has finished no batch for this long may be waiting for more, so its room is filled. */
const workingMs = 25
/** Too short a time to delete a topic, make it again and fill it. */
const sameTopicMs = 100

/** What a topic's last answers showed: the size of its larger record batches, and the bytes for each offset. */
const topicSizes = new WeakMap<Topic, { recordBatchBytes: number; bytesPerOffset: number }>()

export class Read {
  readonly of: TopicPartition
  readonly delivery: Delivery
  leader: Leader | undefined
  /** The address that it is fetched from, if any for now, and that broker's id if it is a follower. */
  broker: string | undefined
  follower: number | undefined
  check: Check = "epoch"
  /** The offset at which it is caught up, once a broker has said so. */
  end: number | undefined
  /** Since the last good answer. */
  failures = 0
  lateMs = 0
  missingSince: number | undefined
  /** When its topic last was the one with its id; Infinity if metadata has just shown that. */
  topicSeenAt = -Infinity
  private isFetchedByName = false
  private sizes = { recordBatchBytes: 0, bytesPerOffset: 0 }
  private fetchedBytes = 0
  /** The bytes of an answer that is about to be delivered, if its owner had not run out before it came. */
  private arrivingBytes = 0
  /** The last records came before they were needed, so less at a time would do. */
  private isAhead = false

  constructor(of: TopicPartition, delivery: Delivery) {
    this.of = of
    this.delivery = delivery
  }

  get place(): Place {
    return this.delivery.fetched
  }

  get fetchOffset(): number {
    return this.check === "record" ? (this.place.previous ?? this.place).offset : this.place.offset
  }

  get behind(): boolean {
    return this.end !== undefined && this.place.offset < this.end
  }

  /** About how much waits at the broker, as far as that is known. */
  get backlogBytes(): number {
    return this.behind ? (this.end! - this.place.offset) * this.sizes.bytesPerOffset : 0
  }

  /** Not if its owner waits to hear that it is caught up, or that an outage is over. */
  get mayPark(): boolean {
    return this.end !== undefined && this.failures === 0 && this.lateMs === 0 && this.check !== "record"
  }

  /** A Fetch by name does not show that the topic was made again since the last one, so metadata has to. */
  needsLookUp(now: number): boolean {
    return this.isFetchedByName && this.leader!.topic.id !== undefined && now - this.topicSeenAt > sameTopicMs
  }

  follow(leader: Leader, maxVersions: Client["maxVersions"]): void {
    const version = maxVersions.get(fetchKey) ?? 0
    if (leader.topic !== this.leader?.topic || leader.epoch !== this.leader.epoch) {
      this.check = version < Since.lastEpoch && this.place.previous !== undefined ? "record" : "epoch"
    }
    this.isFetchedByName = version < Since.topicIds
    this.leader = leader
    this.sizes = topicSizes.getOrInsert(leader.topic, { recordBatchBytes: 0, bytesPerOffset: 0 })
  }

  /** From when it should be fetched: not without room, and not while a working owner has `enough` bytes to handle. */
  dueAt(enough: number): number {
    const { buffered, finishedAt, isHolding, room } = this.delivery
    if (room <= 0 || isHolding) return Infinity
    return this.behind && this.arrivingBytes + buffered > enough ? finishedAt + workingMs : -Infinity
  }

  /** How much to ask for: more each time, up to what the owner and the read's `share` of the memory can hold. */
  wantedBytes(share: number, most: number): number {
    const fits = Math.max(minFetchBytes, this.delivery.room + share - this.arrivingBytes)
    const wanted = Math.min(fits, Math.max(share, firstFetchBytes, 3 * this.fetchedBytes))
    const limit = Math.ceil(Math.min(wanted, this.isAhead ? most / 2 : most))
    // The broker cuts a record batch off at the limit, and that part is fetched again. Below the size of one, only the
    // first partition of each response would get anything.
    const { recordBatchBytes } = this.sizes
    const whole = recordBatchBytes === 0 ? limit : limit - (limit % recordBatchBytes)
    return Math.min(most, Math.max(whole, Math.ceil(recordBatchBytes * 1.05)))
  }

  /** What an answer shows about the place, unless it is one to `accept`. */
  verify(answer: PartitionAnswer, isolation: Isolation, hadRoom: boolean): Finding | undefined {
    const found = objection(this.check, this.place, answer)
    if (found !== undefined || this.check !== "record" || answer.errorCode !== 0) return found
    if (this.place.previous === undefined) return { next: "offset" }
    const shape = outline(answer, 1)
    if (shape.blocks.length === 0 && !hadRoom) return { next: "record" }
    const [first] = split(this.of, { offset: this.fetchOffset }, answer, shape, isolation, 1)
    return comparison(this.place, first && "next" in first ? first : undefined)
  }

  /** Moves on by an answer without an error code. One that `hadRoom` comes first, so its records hold a whole batch. */
  accept(answer: PartitionAnswer, isolation: Isolation, share: number, hadRoom: boolean): Outcome | undefined {
    const { delivery, sizes } = this
    const { offset } = this.place
    const topicId = this.leader!.topic.id ?? this.place.topicId
    this.failures = this.lateMs = 0
    this.topicSeenAt = performance.now()
    this.fetchedBytes += answer.size
    this.end = endOf(answer, isolation)
    delivery.fetched = { offset, topicId, previous: this.place.previous }
    const from = { offset, topicId, previous: delivery.previousMessage }
    if (answer.size > 0) {
      const found = outline(answer, share)
      const { epoch: leaderEpoch, next } = found
      sizes.recordBatchBytes = Math.max(found.largestRecordBatch, Math.floor(sizes.recordBatchBytes * 0.99))
      if (next > offset) {
        const previous = leaderEpoch < 0 ? undefined : { offset: next - 1, leaderEpoch }
        delivery.fetched = { offset: next, topicId, previous }
        this.check = "epoch"
        sizes.bytesPerOffset = answer.size / (next - offset)
        this.isAhead = delivery.buffered > 0
        if (this.isAhead) this.arrivingBytes = answer.size
      }
      if (next > offset || found.brokenAt !== undefined) return split(this.of, from, answer, found, isolation, share)
      if (hadRoom) return [this.error("the broker sent no whole record batch from there on", meanings.corrupt)]
    }
    if (this.behind) return undefined
    const news = empty(offset, from, this.end, answer.highWaterMark)
    return delivery.last?.caughtUp && delivery.last.highWaterMark === news.highWaterMark ? undefined : [news]
  }

  deliver(outcome: Outcome): void {
    this.arrivingBytes = 0
    if (this.failures === 0) this.delivery.setOutage(undefined)
    this.delivery.deliver(outcome)
  }

  /** The error for a broker's code. Kafka gives its unknown error for faults that pass, too. */
  refusal(code: number): KafkaError.KafkaError {
    return fromCode(code, this.attempt, undefined, code === Code.unknownServerError ? meanings.tryAgain : undefined)
  }

  error(text: string, meaning = meanings.tryAgain): KafkaError.KafkaError {
    return fromCode(undefined, this.attempt, text, meaning)
  }

  silence(settings: Settings): KafkaError.KafkaError {
    const leader = this.broker === undefined || this.follower !== undefined ? undefined : this.leader!.address
    const hint = leader === undefined ? "" : advice(settings, leader.host, leader.port)
    const message = `Could not ${this.attempt.action}: ${this.broker ?? "the cluster"} does not answer.${hint}`
    return KafkaError.make({ _tag: "Unreachable", message })
  }

  outOfRange(why: string): KafkaError.KafkaError {
    const message = `Could not ${this.attempt.action}: ${why}.`
    return KafkaError.make({ _tag: "OutOfRange", ...this.of, offset: this.place.offset, message })
  }

  private get attempt(): { readonly action: string; readonly topic: string } {
    return { action: `read ${label(this.of)} from offset ${this.place.offset}`, topic: this.of.topic }
  }
}
