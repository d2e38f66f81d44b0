/**
 * Decides which of a topic's records may be in flight together. A broker refuses a whole batch for its size or for one
 * record, and librdkafka goes on with the next batch, after which the refused one cannot be sent again in order. So
 * until the topic has shown what it takes, records go in rounds, and each round waits for the outcome of the last.
 */
import type { OutgoingRecord } from "../../../Port.ts"
import { size } from "../../records.ts"
import { Code } from "../native/errors.ts"

const firstRoundBytes = 16_384
// librdkafka's batch.size: a topic that takes this much takes every batch.
const largestBatchBytes = 1_000_000
const recordOverhead = 12
const usualSkewMs = 60_000

const bytesOf = (record: OutgoingRecord): number => size(record) + recordOverhead

// No topic limits a timestamp of -1, which stands for none.
const skewOf = ({ timestamp = -1 }: OutgoingRecord): number => (timestamp === -1 ? 0 : timestamp - Date.now())

/** What one topic is known to take, and the round that is under way. */
export class Rounds {
  /** The broker has refused a batch for its size, so rounds grow no more. */
  isLimited = false
  private maxBytes = firstRoundBytes
  private maxCount = Infinity
  private takesKeyless = false
  private minSkewMs = -usualSkewMs
  private maxSkewMs = usualSkewMs
  private lastRefusal: { readonly record: OutgoingRecord; readonly code: number; readonly at: number } | undefined

  private bytes = 0
  private count = 0
  private wasFull = false
  private isSingle = false

  /** Adds a record to the round, unless it must wait for the next. One that the topic may refuse goes alone. */
  admit(record: OutgoingRecord): boolean {
    const skew = skewOf(record)
    const isRisky = (record.key === null && !this.takesKeyless) || skew < this.minSkewMs || skew > this.maxSkewMs
    if (this.count > 0 && (isRisky || this.isSingle || this.count >= this.maxCount)) return false
    if (this.maxBytes !== Infinity) {
      const bytes = this.bytes + bytesOf(record)
      this.wasFull = bytes > this.maxBytes
      if (this.wasFull && this.count > 0) return false
      this.bytes = bytes
    }
    this.isSingle = isRisky
    this.count++
    return true
  }

  /** The code for a record with the same fault as one that was refused while it waited, else 0. It saves a round each. */
  sameFault(record: OutgoingRecord, waitingSince: number): number {
    const last = this.lastRefusal
    if (last === undefined || last.at < waitingSince) return 0
    if (last.code === Code.invalidTimestamp) return skewOf(record) / skewOf(last.record) >= 1 ? last.code : 0
    const isKeyless = record.key === null && last.record.key === null && !this.takesKeyless
    return last.code === Code.invalidRecord && isKeyless ? last.code : 0
  }

  /** Learns from a record that was written. */
  accepted(record: OutgoingRecord): void {
    if (!this.isSingle) return
    const skew = skewOf(record)
    if (record.key === null) this.takesKeyless = true
    if (skew < this.minSkewMs) this.minSkewMs = 2 * skew
    if (skew > this.maxSkewMs) this.maxSkewMs = 2 * skew
  }

  /** Learns from a record that was refused in a batch of its own. */
  refusedAlone(record: OutgoingRecord, code: number): void {
    if (this.isSingle) this.lastRefusal = { record, code, at: performance.now() }
  }

  /** Learns from a refused batch of several records, so that it is sent again in parts. */
  refusedTogether(records: ReadonlyArray<OutgoingRecord>, forSize: boolean): void {
    if (forSize) {
      const bytes = records.reduce((sum, record) => sum + bytesOf(record), 0)
      this.maxBytes = Math.min(this.maxBytes, bytes / 2, largestBatchBytes / 2)
      this.isLimited = true
    } else {
      this.maxCount = Math.floor(records.length / 2)
      this.takesKeyless = false
      this.minSkewMs = -usualSkewMs
      this.maxSkewMs = usualSkewMs
    }
  }

  /** Learns from a round that was written whole. */
  grow(): void {
    this.maxCount *= 2
    if (!this.wasFull || this.isLimited) return
    this.maxBytes = this.bytes > largestBatchBytes ? Infinity : Math.max(this.maxBytes, 4 * this.bytes)
  }

  /** Starts a round, which takes its first record whatever that is. */
  start(): void {
    this.bytes = this.count = 0
    this.wasFull = this.isSingle = false
  }
}
