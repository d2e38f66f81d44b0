import { Code, fromCode } from "@effect-sarama/core/internal/shared/brokerErrors"
import { decode } from "@effect-sarama/core/internal/shared/commitMetadata"
import * as Partition from "@effect-sarama/core/Partition"
import type { Commit } from "@effect-sarama/core/Port"
import type { Log } from "./log.ts"

/** An offset as a group's coordinator has written it down. */
export interface Written {
  readonly log: Log
  readonly commit: Commit
  readonly order: number
}

// The broker's default for offset.metadata.max.bytes.
const maxMetadataLength = 4096

/** One group's committed offsets. They are kept by log, so they go with a deleted topic. */
export class Offsets {
  /** Hears of each offset that takes effect. */
  onStored: ((commit: Commit) => void) | undefined
  private readonly stored = new Map<Log, Written>()
  private readonly pending = new Set<Written>()
  private written = 0

  /** Writes an offset that counts only once `settle` says so. */
  propose(log: Log, { metadata, offset }: Commit): Written {
    if (metadata.length > maxMetadataLength) {
      throw fromCode(Code.offsetMetadataTooLarge, { action: `commit ${Partition.label(log)}` })
    }
    const commit = { topic: log.topic, partition: log.partition, offset, metadata }
    const written = { log, commit, order: this.written++ }
    this.pending.add(written)
    return written
  }

  /** As on a broker, the offset written last wins, even over a transaction that ends later. */
  settle(written: Written, committed: boolean): void {
    if (!this.pending.delete(written) || !committed || written.order < (this.stored.get(written.log)?.order ?? -1))
      return
    this.stored.set(written.log, written)
    this.onStored?.(written.commit)
  }

  /** The committed offset if it belongs to a log that has since been cut, or to an earlier topic of this name. */
  staleOffset(log: Log): number | undefined {
    const commit = log.cuts.length === 0 ? undefined : this.stored.get(log)?.commit
    return commit && log.refusal(decode(commit).place, "read_committed") && commit.offset
  }

  /** Drops the offsets of one topic or of all, those of open transactions too. */
  delete(topic?: string): void {
    for (const log of this.stored.keys()) if (log.topic === (topic ?? log.topic)) this.stored.delete(log)
    for (const written of this.pending)
      if (written.log.topic === (topic ?? written.log.topic)) this.pending.delete(written)
  }

  /** Whether an open transaction may still replace the offset of a partition with one of these labels. */
  isPending(labels: ReadonlySet<string>): boolean {
    return [...this.pending.values()].some(({ log }) => labels.has(Partition.label(log)))
  }

  /** The offsets of the partitions with these labels, or of all, in order. */
  list(labels?: ReadonlySet<string>): Array<Commit> {
    return [...this.stored.values()]
      .filter(({ log }) => !log.deleted && (labels?.has(Partition.label(log)) ?? true))
      .map(({ commit }) => ({ ...commit }))
      .toSorted(Partition.compare)
  }
}
