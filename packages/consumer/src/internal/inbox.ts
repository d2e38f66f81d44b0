import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Batch, Io } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as MutableList from "effect/MutableList"
import { beforeRetry } from "./retry.ts"
import type { Runtime } from "./runtime.ts"
import { Task } from "./task.ts"

/**
 * A batch, with the part of its range that is new. It is no literal, since after one backlog V8 would make all those in
 * the old generation, where even a dead one keeps its batch until the next full collection.
 */
class Entry {
  readonly batch: Batch
  readonly from: number
  next: number

  constructor(batch: Batch, from: number) {
    this.batch = batch
    this.from = from
    this.next = batch.next
  }
}

export interface InboxOwner {
  /** There is a new entry, or there is no room for one. */
  readonly onChange: () => void
  /** With no entry waiting, the log turns out to hold no message before `next`. */
  readonly onGap: (next: number) => void
  /** With no entry waiting, the log was cut and reading goes back to `offset`. */
  readonly onCut: (offset: number) => void
}

/** A claim's buffer. It drops repeats, and reads only while it is wanted and has room. */
export class Inbox {
  highWaterMark = 0
  /** Entries that wait, and those taken but not yet freed. */
  bytes = 0
  isFull = false
  /** When an entry last arrived with none waiting. */
  filledAt = -Infinity
  readonly of: TopicPartition
  private readonly runtime: Runtime
  private readonly owner: InboxOwner
  private readonly entries = MutableList.make<Entry>()
  private last: Entry | undefined
  private next = 0
  private isWanted = false
  private outOfRange: KafkaError.Reason<"OutOfRange"> | undefined
  private readonly reading: Task

  constructor(of: TopicPartition, runtime: Runtime, owner: InboxOwner) {
    this.of = { topic: of.topic, partition: of.partition }
    this.runtime = runtime
    this.owner = owner
    this.reading = new Task(runtime.context)
  }

  get isReading(): boolean {
    return this.reading.isRunning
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
    if (this.isFull && this.bytes <= this.runtime.budget.resumeLevel) this.setFull(false)
    this.reconcile()
  }

  setWanted(isWanted: boolean): void {
    this.isWanted = isWanted
    this.reconcile()
  }

  /** Drops all that is buffered, and goes on from another offset. */
  restart(from: number): void {
    this.reading.stop()
    MutableList.clear(this.entries)
    this.last = undefined
    this.charge(-this.bytes)
    this.setFull(false)
    this.outOfRange = undefined
    this.next = from
    this.reconcile()
  }

  private setFull(isFull: boolean): void {
    if (isFull !== this.isFull) this.runtime.budget.fullInboxes += isFull ? 1 : -1
    this.isFull = isFull
  }

  private charge(bytes: number): void {
    this.bytes += bytes
    this.runtime.budget.used += bytes
  }

  private reconcile(): void {
    // What was read before a gap is handed over first: it may be the last copy.
    const mayRead = this.isWanted && !this.isFull && !(this.outOfRange && this.bytes > 0)
    if (!mayRead) return this.reading.stop()
    if (this.reading.isRunning) return
    this.reading.start(
      (isCurrent) => (this.outOfRange ? this.recover(isCurrent) : this.read(isCurrent, 0)),
      (exit) => (Exit.isFailure(exit) ? this.runtime.fail(exit.cause) : this.reconcile())
    )
  }

  private read(isCurrent: () => boolean, failures: number): Io<void> {
    const from = this.next
    const reading = this.runtime.reader.read(
      this.of,
      { offset: from },
      {
        deliver: (batch) => {
          if (isCurrent()) this.accept(batch)
        }
      }
    )
    return Effect.catch(reading, (error) => {
      if (!isCurrent()) return Effect.void
      if (error.reason._tag === "OutOfRange") {
        this.outOfRange = error.reason
        return Effect.void
      }
      // The partitions of a deleted topic are about to be revoked.
      if (!error.isRetryable && error.reason._tag !== "UnknownTopic") return Effect.fail(error)
      const streak = this.next === from ? failures + 1 : 1
      const pause = beforeRetry(`read ${Partition.label(this.of)}`, streak, error)
      return Effect.flatMap(pause, () => this.read(isCurrent, streak))
    })
  }

  private recover(isCurrent: () => boolean): Io<void> {
    return Effect.flatMap(
      this.runtime.locator.reset(this.of, this.next, this.outOfRange?.unconfirmed === true),
      (offset) => {
        if (!isCurrent()) return Effect.void
        if (offset < this.next) return Effect.sync(() => this.owner.onCut(offset))
        this.outOfRange = undefined
        this.next = offset
        this.owner.onGap(offset)
        return this.read(isCurrent, 0)
      }
    )
  }

  private accept(batch: Batch): void {
    const from = this.next
    this.highWaterMark = batch.highWaterMark
    if (batch.from > from) return this.refuseSkip(batch)
    if (batch.next <= from) return
    if (batch.count === 0) {
      this.next = batch.next
      if (this.last === undefined) this.owner.onGap(batch.next)
      else this.last.next = batch.next
      return
    }
    // Room is judged before the batch, so a claim that keeps up never stops its read, however small its share.
    if (this.bytes >= this.runtime.budget.limit) {
      this.setFull(true)
      this.reading.stop()
    } else {
      if (this.last === undefined) this.filledAt = this.runtime.clock.currentTimeMillisUnsafe()
      this.next = batch.next
      this.last = new Entry(batch, from)
      MutableList.append(this.entries, this.last)
      this.charge(batch.bytes)
    }
    this.owner.onChange()
  }

  private refuseSkip(batch: Batch): void {
    this.setWanted(false)
    const message = `The Reader skipped offsets ${this.next} to ${batch.from - 1} of ${Partition.label(this.of)}. Nothing after them was handed over.`
    this.runtime.fail(Cause.fail(KafkaError.make({ _tag: "Corrupt", message })))
  }
}
