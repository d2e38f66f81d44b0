/** Hands one read's batches to its owner, as the owner has room for them. */
import type * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Batch, Place, Receiver } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"

/** What an answer came to; an error comes last. */
export type Outcome = Iterable<Batch | KafkaError.KafkaError>

interface Listener {
  readonly onDemand: () => void
  readonly onEnd: (cause: Cause.Cause<KafkaError.KafkaError>) => void
}

export class Delivery {
  active = true
  /** Where the next Fetch starts. */
  fetched: Place
  last: Pick<Batch, "caughtUp" | "highWaterMark"> | undefined
  /** What the owner has yet to handle, and when that last fell. */
  buffered = 0
  finishedAt = -Infinity
  /** Fetched, and waiting for the owner to have room. */
  private readonly held: Array<Batch | KafkaError.KafkaError> = []
  private delivered: Place
  private isDelivering = false
  private inOutage = false
  private readonly receiver: Receiver
  /** The bytes that all reads may still hold for owners that have no room. */
  private readonly memory: { spareBytes: number }
  private readonly listener: Listener
  private readonly unwatch: (() => void) | undefined

  constructor(from: Place, receiver: Receiver, memory: Delivery["memory"], listener: Listener) {
    this.fetched = this.delivered = from
    this.receiver = receiver
    this.memory = memory
    this.listener = listener
    this.unwatch = receiver.demand?.watch(() => this.onDemand())
  }

  get room(): number {
    return this.receiver.demand?.room ?? Infinity
  }

  get isHolding(): boolean {
    return this.held.length > 0
  }

  /** As in the place of the last batch that was made. */
  get previousMessage(): Place["previous"] {
    return (this.held.findLast((batch) => "next" in batch)?.place ?? this.delivered).previous
  }

  deliver(outcome: Outcome): void {
    if (!this.active) return
    this.isDelivering = true
    try {
      for (const batch of outcome) {
        this.held.push(batch)
        if ("next" in batch) this.memory.spareBytes -= batch.bytes
        this.flush()
        if (!this.active) return
        if (this.isHolding && this.memory.spareBytes < 0) return this.rewind()
      }
      this.flush()
    } catch (defect) {
      this.die(defect)
    } finally {
      this.isDelivering = false
    }
  }

  setOutage(error: KafkaError.KafkaError | undefined): void {
    if (!this.active || this.inOutage === (error !== undefined)) return
    this.inOutage = !this.inOutage
    this.tell(() => this.receiver.onOutage?.(error))
  }

  reportSlow(): void {
    this.tell(() => this.receiver.onSlow?.())
  }

  /** Gives up what was not delivered, to fetch it again when there is room. */
  rewind(): void {
    for (const batch of this.held.splice(0)) if ("next" in batch) this.memory.spareBytes += batch.bytes
    this.fetched = this.delivered
  }

  fail(error: KafkaError.KafkaError): void {
    if (this.active) this.listener.onEnd(Cause.fail(error))
  }

  die(defect: unknown): void {
    if (this.active) this.listener.onEnd(Cause.die(defect))
  }

  close(): void {
    this.active = false
    this.unwatch?.()
    this.rewind()
  }

  private tell(callback: () => void): void {
    try {
      if (this.active) callback()
    } catch (defect) {
      this.die(defect)
    }
  }

  private flush(): void {
    for (let batch = this.held[0]; batch !== undefined; batch = this.held[0]) {
      if (!("next" in batch)) return this.fail(batch)
      if (batch.count > 0 && this.room <= 0) return
      this.held.shift()
      this.memory.spareBytes += batch.bytes
      this.last = { caughtUp: batch.caughtUp, highWaterMark: batch.highWaterMark }
      this.delivered = batch.place
      this.receiver.deliver(batch)
    }
  }

  private onDemand(): void {
    const { buffered } = this.receiver.demand!
    if (buffered < this.buffered) this.finishedAt = performance.now()
    this.buffered = buffered
    if (this.isDelivering) return
    if (!this.isHolding || this.room <= 0) return this.listener.onDemand()
    // The owner may be in the middle of its own bookkeeping.
    queueMicrotask(() => {
      this.deliver([])
      if (this.active) this.listener.onDemand()
    })
  }
}
