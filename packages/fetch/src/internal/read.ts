/** The state of one call of `Reader.read`. */
import type { Isolation } from "@effect-sarama/core/Message"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import { label, type TopicPartition } from "@effect-sarama/core/Partition"
import type { Batch } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import { empty, endOf, type Fetched, split } from "./batches.ts"
import type { Chunks } from "./bytes.ts"
import { outOfRange } from "./failures.ts"
import type { Leader } from "./metadata.ts"
import { outline } from "./outline.ts"
import type { PartitionAnswer } from "./response.ts"

/** An offset with the history that led to it, by which a broker can tell that its own log differs. */
export interface Place {
  readonly offset: number
  /** Of the record batch before the offset, or -1. */
  readonly epoch: number
  /** Unknown until a broker has answered. */
  readonly topicId: string | undefined
}

/** How a partition's last read ended. */
export interface Stop {
  /** Both ends of the batch last delivered: a consumer that has had enough comes back to one of them. */
  readonly places: ReadonlyArray<Place>
  readonly deliveredBytes: number
}

/** Below this, the broker spends more on finding a partition's records than on sending them. */
const firstFetchBytes = 128 * 1024
const minFetchBytes = 16 * 1024
/** A consumer that has decoded nothing for this long may be dropping batches, so its stock is no longer believed. */
const stockTrustMs = 500

/** What an answer came to, to be delivered once the next Fetch is on its way; an error comes last. */
export type Outcome = Iterable<Fetched | KafkaError.KafkaError>

/** Hears when a consumer turns to another of the batches delivered to it. */
export interface StockWatcher {
  readonly now: () => number
  readonly onDecode: (read: Read) => void
}

export class Read {
  readonly of: TopicPartition
  /** Where the next Fetch starts. */
  place: Place
  leader: Leader | undefined
  /** The offset at which it is caught up, once a broker has said so. */
  end: number | undefined
  /** Attempts since the last good answer. */
  failures = 0
  missingSince: number | undefined
  active = true
  private delivered: readonly [from: Place, next: Place]
  private deliveredBytes = 0
  private fetchedBytes = 0
  /** The bytes of the batches with messages: all that were delivered, and those up to the one last decoded. */
  private readonly stock = { delivered: 0, decoded: 0, decodedAt: -Infinity }
  /** The bytes of an answer that is about to be delivered, if its consumer had not run out before it came. */
  private arrivingBytes = 0
  /** The last records came before they were needed, so less at a time would do. */
  private isAhead = false
  /** What the read that this one carries on from had delivered. */
  private readonly earlierBytes: number | undefined
  private last: Pick<Batch, "caughtUp" | "highWaterMark"> | undefined
  private readonly onBatch: (batch: Batch) => void
  private readonly onEnd: (cause: Cause.Cause<KafkaError.KafkaError>) => void

  constructor(
    of: TopicPartition,
    from: number,
    before: Stop | undefined,
    onBatch: (batch: Batch) => void,
    onEnd: (cause: Cause.Cause<KafkaError.KafkaError>) => void
  ) {
    this.of = of
    const known = before?.places.findLast(({ offset }) => offset === from)
    this.place = known ?? { offset: from, epoch: -1, topicId: undefined }
    this.delivered = [this.place, this.place]
    this.earlierBytes = known && before?.deliveredBytes
    this.onBatch = onBatch
    this.onEnd = onEnd
  }

  get behind(): boolean {
    return this.end !== undefined && this.place.offset < this.end
  }

  /** About how much waits at the broker, as far as that is known. */
  get backlogBytes(): number {
    return this.behind ? (this.end! - this.place.offset) * this.leader!.topic.bytesPerOffset : 0
  }

  get stop(): Stop {
    return { places: this.delivered, deliveredBytes: this.deliveredBytes }
  }

  /** Until when its backlog can wait at the broker, because its consumer is at work and has `enough` bytes to come. */
  stockedUntil(enough: number): number {
    const { decoded, decodedAt, delivered } = this.stock
    return this.behind && this.arrivingBytes + delivered - decoded > enough ? decodedAt + stockTrustMs : -Infinity
  }

  /**
   * How much to ask for. Stopping a read wastes up to two answers, so one that was stopped before asks for a small part
   * of what its consumer takes at a time. One that is kept up with grows quickly past its share of the memory.
   */
  wantedBytes(share: number, most: number): number {
    const wanted =
      this.earlierBytes === undefined
        ? Math.max(share, firstFetchBytes, 3 * this.fetchedBytes)
        : Math.max(minFetchBytes, this.earlierBytes / 4, this.deliveredBytes / 4)
    const limit = Math.ceil(Math.min(wanted, this.isAhead ? most / 2 : most))
    // The broker cuts a record batch off at the limit, and that part is fetched again. Below the size of one, only the
    // first partition of each response would get anything.
    const { recordBatchBytes } = this.leader!.topic
    const whole = recordBatchBytes === 0 ? limit : limit - (limit % recordBatchBytes)
    return Math.min(most, Math.max(whole, Math.ceil(recordBatchBytes * 1.05)))
  }

  /** Moves on by an answer without an error code. One that `hadRoom` comes first, so its records hold a whole batch. */
  accept(
    body: Chunks,
    answer: PartitionAnswer,
    isolation: Isolation,
    share: number,
    hadRoom: boolean
  ): Outcome | undefined {
    const { epoch, offset } = this.place
    const { divergesAt, topicId } = answer
    if (divergesAt !== undefined) {
      const lost = Math.min(divergesAt, offset)
      return [outOfRange(this.of, offset, `the log was cut back to offset ${lost} or before, under a new leader`)]
    }
    this.failures = 0
    this.fetchedBytes += answer.size
    this.end = endOf(answer, isolation)
    this.place = { offset, epoch, topicId }
    if (answer.size > 0) {
      const found = outline(body, answer, share)
      const { topic } = this.leader!
      topic.recordBatchBytes = Math.max(found.largestRecordBatch, Math.floor(topic.recordBatchBytes * 0.99))
      if (found.next > offset || found.brokenAt !== undefined) {
        this.place = { offset: Math.max(offset, found.next), epoch: found.epoch, topicId }
        if (found.next > offset) topic.bytesPerOffset = answer.size / (found.next - offset)
        this.isAhead = this.stock.decoded > 0 && this.stock.decoded < this.stock.delivered
        if (this.isAhead) this.arrivingBytes = answer.size
        return split(this.of, offset, body, answer, found, isolation, share)
      }
      if (hadRoom) return [this.stuck()]
    }
    if (this.behind) return undefined
    const news = empty(offset, offset, this.end, answer.highWaterMark, epoch)
    return this.last?.caughtUp && this.last.highWaterMark === news.highWaterMark ? undefined : [news]
  }

  deliver(outcome: Outcome, watcher: StockWatcher): void {
    const { topicId } = this.place
    this.arrivingBytes = 0
    if (!this.active) return
    try {
      for (const batch of outcome) {
        if (!("next" in batch)) return this.fail(batch)
        this.last = { caughtUp: batch.caughtUp, highWaterMark: batch.highWaterMark }
        this.delivered = [this.delivered[1], { offset: batch.next, epoch: batch.epoch, topicId }]
        this.deliveredBytes += batch.bytes
        this.onBatch(batch.count === 0 ? batch : this.stocked(batch, watcher))
        if (!this.active) return
      }
    } catch (defect) {
      this.die(defect)
    }
  }

  fail(error: KafkaError.KafkaError): void {
    if (this.active) this.onEnd(Cause.fail(error))
  }

  die(defect: unknown): void {
    if (this.active) this.onEnd(Cause.die(defect))
  }

  private stocked(batch: Batch, { now, onDecode }: StockWatcher): Batch {
    const { stock } = this
    const upTo = (stock.delivered += batch.bytes)
    const messages = Effect.suspend(() => {
      stock.decoded = Math.max(stock.decoded, upTo)
      stock.decodedAt = now()
      if (this.active) onDecode(this)
      return batch.messages
    })
    return { ...batch, messages }
  }

  private stuck(): KafkaError.KafkaError {
    return KafkaError.make({
      _tag: "Corrupt",
      message: `Cannot read ${label(this.of)} at offset ${this.place.offset}: the broker sent no whole record batch from there on.`
    })
  }
}
