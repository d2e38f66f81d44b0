/** The state of one call of `Reader.read`. */
import type { Isolation } from "@effect-sarama/core/Message"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import { label, type TopicPartition } from "@effect-sarama/core/Partition"
import type { Batch, Receiver } from "@effect-sarama/core/Port"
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

/** How a partition's last read ended. */
export interface Stop {
  /** Both ends of the batch last delivered: a consumer that has had enough comes back to one of them. */
  readonly places: ReadonlyArray<Place>
}

/** Below this, the broker spends more on finding a partition's records than on sending them. */
const firstFetchBytes = 128 * 1024
const minFetchBytes = 16 * 1024
/** An owner that has finished no batch for this long may be waiting for more, so its room is filled. */
const workingMs = 25

/** What an answer came to, to be delivered once the next Fetch is on its way; an error comes last. */
export type Outcome = Iterable<Fetched | KafkaError.KafkaError>

/** What a Read needs from its Reader. */
export interface Host {
  readonly now: () => number
  /** The bytes that all reads may still hold for owners that have no room. */
  spareBytes: number
  readonly onDemand: (read: Read) => void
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
  private fetchedBytes = 0
  /** Fetched, and waiting for the owner to have room. */
  private readonly held: Array<Fetched | KafkaError.KafkaError> = []
  private heldBytes = 0
  /** The bytes of an answer that is about to be delivered, if its owner had not run out before it came. */
  private arrivingBytes = 0
  /** The last records came before they were needed, so less at a time would do. */
  private isAhead = false
  private buffered = 0
  private finishedAt = -Infinity
  private isDelivering = false
  private last: Pick<Batch, "caughtUp" | "highWaterMark"> | undefined
  private readonly receiver: Receiver
  private readonly host: Host
  private readonly unwatch: (() => void) | undefined
  private readonly onEnd: (cause: Cause.Cause<KafkaError.KafkaError>) => void

  constructor(
    of: TopicPartition,
    from: number,
    before: Stop | undefined,
    receiver: Receiver,
    host: Host,
    onEnd: (cause: Cause.Cause<KafkaError.KafkaError>) => void
  ) {
    this.of = of
    const known = before?.places.findLast(({ offset }) => offset === from)
    this.place = known ?? { offset: from, epoch: -1, topicId: undefined }
    this.delivered = [this.place, this.place]
    this.receiver = receiver
    this.host = host
    this.onEnd = onEnd
    this.unwatch = receiver.demand?.watch(() => this.onDemand())
  }

  private get room(): number {
    return this.receiver.demand?.room ?? Infinity
  }

  close(): void {
    this.active = false
    this.unwatch?.()
    this.dropHeld()
  }

  get behind(): boolean {
    return this.end !== undefined && this.place.offset < this.end
  }

  /** About how much waits at the broker, as far as that is known. */
  get backlogBytes(): number {
    return this.behind ? (this.end! - this.place.offset) * this.leader!.topic.bytesPerOffset : 0
  }

  get stop(): Stop {
    return { places: this.delivered }
  }

  /** From when it should be fetched: not without room, and not while a working owner has `enough` bytes to handle. */
  dueAt(enough: number): number {
    if (this.room <= 0 || this.held.length > 0) return Infinity
    return this.behind && this.arrivingBytes + this.buffered > enough ? this.finishedAt + workingMs : -Infinity
  }

  /** How much to ask for: more each time, up to what the owner and the read's `share` of the memory can hold. */
  wantedBytes(share: number, most: number): number {
    const fits = Math.max(minFetchBytes, this.room + share - this.arrivingBytes)
    const wanted = Math.min(fits, Math.max(share, firstFetchBytes, 3 * this.fetchedBytes))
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
        this.isAhead = this.buffered > 0
        if (this.isAhead) this.arrivingBytes = answer.size
        return split(this.of, offset, body, answer, found, isolation, share)
      }
      if (hadRoom) return [this.stuck()]
    }
    if (this.behind) return undefined
    const news = empty(offset, offset, this.end, answer.highWaterMark, epoch)
    return this.last?.caughtUp && this.last.highWaterMark === news.highWaterMark ? undefined : [news]
  }

  deliver(outcome: Outcome): void {
    this.arrivingBytes = 0
    if (!this.active) return
    this.isDelivering = true
    try {
      for (const batch of outcome) {
        this.held.push(batch)
        if ("next" in batch) this.hold(batch.bytes)
        this.flush()
        if (!this.active) return
        if (this.held.length > 0 && this.host.spareBytes < 0) return this.rewind()
      }
      this.flush()
    } catch (defect) {
      this.die(defect)
    } finally {
      this.isDelivering = false
    }
  }

  fail(error: KafkaError.KafkaError): void {
    if (this.active) this.onEnd(Cause.fail(error))
  }

  die(defect: unknown): void {
    if (this.active) this.onEnd(Cause.die(defect))
  }

  private flush(): void {
    for (let batch = this.held[0]; batch !== undefined; batch = this.held[0]) {
      if (!("next" in batch)) return this.fail(batch)
      if (batch.count > 0 && this.room <= 0) return
      this.held.shift()
      this.hold(-batch.bytes)
      this.last = { caughtUp: batch.caughtUp, highWaterMark: batch.highWaterMark }
      this.delivered = [this.delivered[1], { offset: batch.next, epoch: batch.epoch, topicId: this.place.topicId }]
      this.receiver.deliver(batch)
    }
  }

  private hold(bytes: number): void {
    this.heldBytes += bytes
    this.host.spareBytes -= bytes
  }

  private dropHeld(): void {
    this.held.length = 0
    this.hold(-this.heldBytes)
  }

  /** Gives up what was not delivered, to fetch it again when there is room. */
  private rewind(): void {
    this.dropHeld()
    this.place = this.delivered[1]
  }

  private onDemand(): void {
    const { buffered } = this.receiver.demand!
    if (buffered < this.buffered) this.finishedAt = this.host.now()
    this.buffered = buffered
    if (this.isDelivering) return
    // The owner may be in the middle of its own bookkeeping.
    if (this.held.length > 0 && this.room > 0) queueMicrotask(() => this.resume())
    else this.host.onDemand(this)
  }

  private resume(): void {
    this.deliver([])
    if (this.active) this.host.onDemand(this)
  }

  private stuck(): KafkaError.KafkaError {
    return KafkaError.make({
      _tag: "Corrupt",
      message: `Cannot read ${label(this.of)} at offset ${this.place.offset}: the broker sent no whole record batch from there on.`
    })
  }
}
