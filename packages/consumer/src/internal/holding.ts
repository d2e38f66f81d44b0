import type { TopicPartition } from "@effect-sarama/core/Partition"
import * as Deferred from "effect/Deferred"

/** The mark of a partition with no committed offset, under `initialOffset: "fail"`. */
export const noOffset = -1

/** A partition's mark for as long as the member owns it, which may be several sessions. */
export class Holding implements TopicPartition {
  readonly topic: string
  readonly partition: number
  /** Completed once the start has been looked up. */
  readonly located: Deferred.Deferred<void> = Deferred.makeUnsafe()
  mark: number = noOffset
  metadata = ""
  committed: number | undefined
  // Offsets cannot tell what needs a commit: one that timed out may have landed before a seek moved the mark back.
  revision = 0
  committedRevision = 0
  isHeld = true

  constructor(of: TopicPartition) {
    this.topic = of.topic
    this.partition = of.partition
  }

  get isDirty(): boolean {
    return this.revision > this.committedRevision
  }

  move(mark: number, metadata: string): void {
    this.mark = mark
    this.metadata = metadata
    this.revision++
  }
}
