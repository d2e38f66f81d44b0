import * as Partition from "@effect-sarama/core/Partition"
import type { TopicPartition } from "@effect-sarama/core/Partition"

/** What the user has paused, whether or not the member owns it. */
export class Pauses {
  private all = false
  private readonly exceptions = new Set<string>()

  has(of: TopicPartition): boolean {
    return this.all !== this.exceptions.has(Partition.label(of))
  }

  set(partitions: ReadonlyArray<TopicPartition>, paused: boolean): void {
    for (const label of partitions.map(Partition.label)) {
      if (paused === this.all) this.exceptions.delete(label)
      else this.exceptions.add(label)
    }
  }

  setAll(paused: boolean): void {
    this.all = paused
    this.exceptions.clear()
  }
}
