/** What a read knows. It outlives each assignment of its partition, and each native client. */
import * as Effect from "effect/Effect"
import * as KafkaError from "../../../KafkaError.ts"
import { label, type TopicPartition } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"

/** The partition is assigned only while `"fetching"`. A read is `"checking"` while its place may not be in the log. */
export type State = "fetching" | "full" | "checking" | "ended"

/** One call of `Reader.read`. */
export class Read implements TopicPartition {
  readonly topic: string
  readonly partition: number
  readonly firstOffset: number
  readonly receiver: Port.Receiver
  place: Port.Place
  caughtUp = false
  state: State = "fetching"
  /** Counts the calls of `enter`, so that what was fetched before one can be dropped. */
  version = 0
  /** That of the record `place.previous`, if this read delivered it. */
  previousTimestamp: number | undefined
  /**
   * Whether the record `place.previous` is still to be found. It may have been compacted, so its absence proves nothing
   * unless librdkafka has seen the log truncated.
   */
  previousRecord: "likely" | "expired" | "required" = "likely"
  /** When librdkafka's statistics began to show that it gets nothing. */
  troubledSince: number | undefined
  private isInOutage = false
  private readonly changed: (read: Read) => void
  private readonly resume: (end: Port.Io<never>) => void

  constructor(
    of: TopicPartition,
    from: Port.Place,
    receiver: Port.Receiver,
    changed: Read["changed"],
    resume: Read["resume"]
  ) {
    this.topic = of.topic
    this.partition = of.partition
    this.firstOffset = from.offset
    this.place = from
    this.receiver = receiver
    this.changed = changed
    this.resume = resume
  }

  /** Entering `"fetching"` again fetches anew from the place. */
  enter(state: State): void {
    if (this.state === "ended") return
    this.state = state
    this.version++
    this.changed(this)
  }

  end(result: Port.Io<never>): void {
    if (this.state === "ended") return
    this.enter("ended")
    this.resume(result)
  }

  outOfRange(why: string): void {
    const { topic, partition, place } = this
    const message = `Offset ${place.offset} is not in ${label(this)}, ${why}.`
    this.end(Effect.fail(KafkaError.make({ _tag: "OutOfRange", topic, partition, offset: place.offset, message })))
  }

  deliver(batch: Port.Batch): void {
    this.place = batch.place
    this.caughtUp = batch.caughtUp
    this.recover()
    this.tell(() => this.receiver.deliver(batch))
  }

  reportOutage(error: () => KafkaError.KafkaError): void {
    if (this.isInOutage) return
    this.isInOutage = true
    this.tell(() => this.receiver.onOutage?.(error()))
  }

  reportSlow(): void {
    this.tell(() => this.receiver.onSlow?.())
  }

  /** The leader answers. */
  recover(): void {
    this.troubledSince = undefined
    if (!this.isInOutage) return
    this.isInOutage = false
    this.tell(() => this.receiver.onOutage?.(undefined))
  }

  // The caller is a native callback, which must not throw.
  private tell(callback: () => void): void {
    try {
      if (this.state !== "ended") callback()
    } catch (defect) {
      this.end(Effect.die(defect))
    }
  }
}

/** Ends a sentence of `outOfRange`. */
export const madeAgain = "whose topic was deleted and made again"
