/** The state of one call of `Reader.read`. */
import * as KafkaError from "@effect-sarama/core/KafkaError"
import { label, type TopicPartition } from "@effect-sarama/core/Partition"
import type { Batch, Isolation } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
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

/** What an answer came to, to be delivered once the next Fetch is on its way; an error comes last. */
export type Outcome = Iterable<Fetched | KafkaError.KafkaError>

/** See the module's comment. */
export class Read {
  readonly of: TopicPartition
  /** Where the next Fetch starts. */
  place: Place
  /** Both ends of the batch last delivered: a consumer that has had enough comes back to one of them. */
  delivered: readonly [from: Place, next: Place]
  leader: Leader | undefined
  /** The offset at which it is caught up, once a broker has said so. */
  end: number | undefined
  /** Attempts since the last good answer. */
  failures = 0
  missingSince: number | undefined
  active = true
  /** About what the next Fetch can bring, if it is known to be behind. */
  expectedBytes = 0
  private last: Pick<Batch, "caughtUp" | "highWaterMark"> | undefined
  private readonly onBatch: (batch: Batch) => void
  private readonly onEnd: (cause: Cause.Cause<KafkaError.KafkaError>) => void

  constructor(
    of: TopicPartition,
    place: Place,
    onBatch: (batch: Batch) => void,
    onEnd: (cause: Cause.Cause<KafkaError.KafkaError>) => void
  ) {
    this.of = of
    this.place = place
    this.delivered = [place, place]
    this.onBatch = onBatch
    this.onEnd = onEnd
  }

  get behind(): boolean {
    return this.end !== undefined && this.place.offset < this.end
  }

  /** Moves on by an answer without an error code. The `first` with records always holds a whole record batch. */
  accept(
    body: Chunks,
    answer: PartitionAnswer,
    isolation: Isolation,
    share: number,
    first: boolean
  ): Outcome | undefined {
    const { epoch, offset } = this.place
    const { divergesAt, topicId } = answer
    if (divergesAt !== undefined) {
      const lost = Math.min(divergesAt, offset)
      return [outOfRange(this.of, offset, `the log was cut back to offset ${lost} or before, under a new leader`)]
    }
    this.failures = this.expectedBytes = 0
    this.end = endOf(answer, isolation)
    this.place = { offset, epoch, topicId }
    if (answer.size > 0) {
      const found = outline(body, answer, share)
      const { topic } = this.leader!
      topic.recordBatchBytes = Math.max(found.largestRecordBatch, Math.floor(topic.recordBatchBytes * 0.99))
      if (found.next > offset || found.brokenAt !== undefined) {
        this.place = { offset: Math.max(offset, found.next), epoch: found.epoch, topicId }
        if (this.behind) this.expectedBytes = answer.size * Math.min(1, (this.end - found.next) / (found.next - offset))
        return split(this.of, offset, body, answer, found, isolation)
      }
      if (first) return [this.stuck()]
    }
    if (this.behind) return undefined
    const news = empty(offset, offset, this.end, answer.highWaterMark, epoch)
    return this.last?.caughtUp && this.last.highWaterMark === news.highWaterMark ? undefined : [news]
  }

  deliver(outcome: Outcome): void {
    const { topicId } = this.place
    if (!this.active) return
    try {
      for (const batch of outcome) {
        if (!("next" in batch)) return this.fail(batch)
        this.last = { caughtUp: batch.caughtUp, highWaterMark: batch.highWaterMark }
        this.delivered = [this.delivered[1], { offset: batch.next, epoch: batch.epoch, topicId }]
        this.onBatch(batch)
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

  private stuck(): KafkaError.KafkaError {
    return KafkaError.make({
      _tag: "Corrupt",
      message: `Cannot read ${label(this.of)} at offset ${this.place.offset}: the broker sent no whole record batch from there on.`
    })
  }
}
