import { Demand } from "@effect-sarama/core/internal/shared/demand"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Batch, Place, Reader } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as MutableList from "effect/MutableList"
import * as Option from "effect/Option"
import { beforeRetry } from "../retry.ts"
import { Task } from "../task.ts"
import { millisOf } from "../time.ts"
import type { Budget } from "./budget.ts"

type Failure = KafkaError.KafkaError

// A Reader reports a slow answer about once a second.
const slowMs = 3000

/**
 * A batch, with the part of its range that is new. It is no literal, since after one backlog V8 would make all those in
 * the old generation, where even a dead one keeps its batch until the next full collection.
 */
class Entry {
  readonly batch: Batch
  readonly from: number
  end: Place

  constructor(batch: Batch, from: number) {
    this.batch = batch
    this.from = from
    this.end = batch.place
  }
}

/** What the buffers of one member share. */
export interface Fetching {
  readonly reader: Reader
  readonly budget: Budget
  readonly context: Context.Context<never>
}

export interface Owner {
  /** There is a new entry; `isFirst` if none was waiting. */
  readonly onEntry: (isFirst: boolean) => void
  /** With no entry waiting, the log turns out to hold no message before a place. */
  readonly onGap: (until: Place) => void
  /** `error` has come or gone, or `isEndKnown` has changed. */
  readonly onStatus: () => void
  /** With nothing buffered, the place to read from is not in the log. Gives what restarts the buffer elsewhere. */
  readonly reset: (error: Failure, offset: number) => Effect.Effect<() => void, unknown>
  readonly fail: (cause: Cause.Cause<unknown>) => void
}

/** A partition's fetched batches. It drops repeats, and tells its read how much room it has. */
export class FetchBuffer {
  /** The end of the log as last seen. */
  highWaterMark: number | undefined
  /** False while the log may have grown unseen. */
  isEndKnown = false
  /** Why the partition cannot be read at present. */
  error: Failure | undefined
  /** Entries that wait, and those taken but not yet freed. */
  bytes = 0
  isFull = false
  /** Whether the last batch reached the end of the log. */
  hasReachedEnd = false
  /** Where the next fetch starts. */
  place: Place
  readonly of: TopicPartition
  private readonly fetching: Fetching
  private readonly owner: Owner
  private readonly entries = MutableList.make<Entry>()
  private readonly demand = new Demand(0)
  private readonly task: Task
  private last: Entry | undefined
  private isWanted = false
  private slowUntil = -Infinity
  private outage: Failure | undefined
  private outOfRange: Failure | undefined
  private failures = 0

  constructor({ partition, topic }: TopicPartition, from: Place, fetching: Fetching, owner: Owner) {
    this.of = { topic, partition }
    this.place = from
    this.fetching = fetching
    this.owner = owner
    this.task = new Task(fetching.context)
  }

  /** Whether batches keep `highWaterMark` up to date. */
  get isFetching(): boolean {
    return this.isEndKnown && this.demand.room > 0 && !this.isSlow && (this.error ?? this.outOfRange) === undefined
  }

  /** Whether answers take so long to arrive that the end of the log which they tell of is old. */
  get isSlow(): boolean {
    return this.slowUntil !== -Infinity && this.now() < this.slowUntil
  }

  /** Takes the answer of a look-up, or that there was none. */
  sawEnd(offset: number | undefined): void {
    this.highWaterMark = offset ?? this.highWaterMark
    if (this.isEndKnown === (offset !== undefined)) return
    this.isEndKnown = !this.isEndKnown
    this.owner.onStatus()
  }

  peek(): Entry | undefined {
    const head = this.entries.head
    return head?.array[head.offset]
  }

  /** Removes the first entry; its bytes count until they are freed. */
  shift(): void {
    MutableList.take(this.entries)
    if (this.entries.length === 0) this.last = undefined
  }

  free(bytes: number): void {
    this.charge(-bytes)
    if (this.isFull && this.bytes <= this.fetching.budget.resumeLevel) this.setFull(false)
    this.reconcile()
  }

  setWanted(isWanted: boolean): void {
    this.isWanted = isWanted
    this.setOutage(this.outage)
    this.reconcile()
  }

  /** Ends the read and drops all that is buffered; if wanted, it goes on from another place. */
  restart(from: Place = this.place): void {
    this.task.stop()
    MutableList.clear(this.entries)
    this.last = undefined
    this.charge(-this.bytes)
    this.setFull(false)
    this.outOfRange = undefined
    this.place = from
    this.reconcile()
  }

  private now(): number {
    return millisOf(Context.get(this.fetching.context, Clock.Clock))
  }

  private setFull(isFull: boolean): void {
    if (isFull !== this.isFull) this.fetching.budget.fullBuffers += isFull ? 1 : -1
    this.isFull = isFull
  }

  private charge(bytes: number): void {
    this.bytes += bytes
    this.fetching.budget.used += bytes
  }

  private setOutage(outage: Failure | undefined): void {
    this.outage = outage
    // A read with no room need not notice that an outage is over.
    const error = this.isWanted ? outage : undefined
    const isNews = (error === undefined) !== (this.error === undefined)
    this.error = error
    if (isNews && error !== undefined) this.isEndKnown = false
    if (isNews) this.owner.onStatus()
  }

  private reconcile(): void {
    const hasRoom = this.isWanted && !this.isFull
    this.demand.set(hasRoom ? Math.max(1, this.fetching.budget.limit - this.bytes) : 0, this.bytes)
    if (!hasRoom || this.task.isRunning) return
    const { outOfRange, owner } = this
    if (outOfRange === undefined) return this.read()
    // What was read before a gap is handed over first: it may be the last copy.
    if (this.bytes > 0) return
    this.task.start(
      () => owner.reset(outOfRange, this.place.offset),
      (exit) => (Exit.isSuccess(exit) ? exit.value() : this.fail(exit.cause))
    )
  }

  private read(): void {
    const receiver = {
      demand: this.demand,
      deliver: (batch: Batch) => this.accept(batch),
      onOutage: (error: Failure | undefined) => this.setOutage(error),
      onSlow: () => {
        if (!this.isSlow) this.sawEnd(undefined)
        this.slowUntil = this.now() + slowMs
      }
    }
    this.task.read(this.fetching.reader, this.of, this.place, receiver, (cause) => {
      const error = Option.getOrUndefined(Cause.findErrorOption(cause))
      if (error?.reason._tag === "OutOfRange") {
        this.outOfRange = error
        return this.reconcile()
      }
      // The partitions of a deleted topic are about to be revoked.
      if (!error?.isRetryable && error?.reason._tag !== "UnknownTopic") return this.fail(cause)
      this.setOutage(error)
      this.task.start(
        () => beforeRetry(`read ${Partition.label(this.of)}`, ++this.failures, error),
        () => this.reconcile()
      )
    })
  }

  private accept(batch: Batch): void {
    const from = this.place.offset
    this.failures = 0
    this.hasReachedEnd = batch.caughtUp
    if (this.isSlow) this.highWaterMark = Math.max(this.highWaterMark ?? 0, batch.highWaterMark)
    else this.sawEnd(batch.highWaterMark)
    this.setOutage(undefined)
    if (batch.from > from) {
      const message = `The Reader skipped offsets ${from} to ${batch.from - 1} of ${Partition.label(this.of)}. Nothing after them was handed over.`
      return this.fail(Cause.fail(KafkaError.make({ _tag: "Corrupt", message })))
    }
    if (batch.next < from) return
    this.place = batch.place
    if (batch.count === 0 || batch.next === from) {
      if (this.last === undefined) this.owner.onGap(batch.place)
      else this.last.end = batch.place
      return
    }
    const isFirst = this.last === undefined
    this.last = new Entry(batch, from)
    MutableList.append(this.entries, this.last)
    this.charge(batch.bytes)
    this.setFull(this.isFull || this.bytes >= this.fetching.budget.limit)
    this.reconcile()
    this.owner.onEntry(isFirst)
  }

  private fail(cause: Cause.Cause<unknown>): void {
    this.task.stop()
    this.setWanted(false)
    this.owner.fail(cause)
  }
}
