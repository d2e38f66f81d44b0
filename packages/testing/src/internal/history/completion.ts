import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { History, Produced } from "./entries.ts"

/** A message that must be handled. */
export interface Item {
  readonly offset: number
  /** The message that must finish before it. */
  readonly previous: Item | undefined
  isFinished: boolean
}

/** Which of a partition's messages are finished. */
export class Completion implements TopicPartition {
  readonly topic: string
  readonly partition: number
  /** A seek or a reset has passed over whatever is unfinished below this. */
  skippedBelow = 0
  /** Where each truncation that is still to come will cut the log. Until then, offsets from there on name other messages. */
  readonly cutsToCome: Array<number> = []
  private readonly byOffset = new Map<number, Item>()
  private readonly items: Array<Item> = []
  private firstOpen = 0

  constructor(of: TopicPartition, produced: ReadonlyArray<Produced>, ordering: History["ordering"]) {
    this.topic = of.topic
    this.partition = of.partition
    const lastOf = new Map<string, Item>()
    for (const { key, offset } of produced.toSorted((a, b) => a.offset - b.offset)) {
      const sequence = ordering === "partition" ? "" : ordering === "key" ? (key ?? undefined) : undefined
      const item = { offset, previous: sequence === undefined ? undefined : lastOf.get(sequence), isFinished: false }
      if (sequence !== undefined) lastOf.set(sequence, item)
      this.byOffset.set(offset, item)
      this.items.push(item)
    }
  }

  /** The offset after the last message, or 0. */
  get end(): number {
    return (this.items.at(-1)?.offset ?? -1) + 1
  }

  /** The lowest offset that is still to be finished, or Infinity. */
  get lowestOpen(): number {
    while (this.firstOpen < this.items.length && !this.isOpen(this.items[this.firstOpen])) this.firstOpen++
    const offset = this.items[this.firstOpen]?.offset ?? Infinity
    return this.isWritten(offset) ? offset : Infinity
  }

  /** Gives the offset that this one has overtaken, if any. */
  finish(offset: number): number | undefined {
    const item = this.byOffset.get(offset)
    if (item === undefined || !this.isWritten(offset)) return undefined
    item.isFinished = true
    return this.isOpen(item.previous) ? item.previous!.offset : undefined
  }

  private isWritten(offset: number): boolean {
    return this.cutsToCome.every((cut) => offset < cut)
  }

  private isOpen(item: Item | undefined): boolean {
    return item !== undefined && !item.isFinished && item.offset >= this.skippedBelow
  }
}
