import * as CommitMetadata from "@effect-sarama/core/internal/shared/commitMetadata"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Commit, Place, Progress } from "@effect-sarama/core/Port"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"

/** The mark of a partition with no committed offset, under `initialOffset: "fail"`. */
export const noOffset = -1

/** A commit, with the revision that its acknowledgement settles. */
export interface Snapshot {
  readonly commit: Commit
  readonly revision: number
}

/**
 * The one owner of a partition's offsets, for as long as the member has the partition, which may be several sessions.
 * Its methods are named for what has happened.
 */
export class Offsets implements TopicPartition {
  readonly topic: string
  readonly partition: number
  /** Completed once the start has been looked up. */
  readonly located: Deferred.Deferred<void> = Deferred.makeUnsafe()
  readonly #isTransactional: boolean
  readonly #progress: Progress | undefined
  readonly #onUncommitted: () => void
  #mark = noOffset
  #position = noOffset
  #metadata = ""
  #committed: number | undefined
  #isOwned = true
  #seeks = 0
  // Offsets cannot tell what needs a commit: one that timed out may have landed before a seek moved the mark back.
  #revision = 0
  #committedRevision = 0
  // Which log the mark is in: its topic's id, the last record before it, and the records seen of each leader epoch.
  #topicId: string | undefined
  #lastRecord = noOffset
  #epochs: Array<{ readonly offset: number; last: number; readonly leaderEpoch: number | undefined }> = []

  constructor(of: TopicPartition, isTransactional: boolean, progress: Progress | undefined, onUncommitted: () => void) {
    this.topic = of.topic
    this.partition = of.partition
    this.#isTransactional = isTransactional
    this.#progress = progress
    this.#onUncommitted = onUncommitted
  }

  /** Everything before this offset is finished. */
  get mark(): number {
    return this.#mark
  }

  /** The offset after the last message delivered. */
  get position(): number {
    return this.#position
  }

  get metadata(): string {
    return this.#metadata
  }

  get committed(): number | undefined {
    return this.#committed
  }

  get isOwned(): boolean {
    return this.#isOwned
  }

  /** How often the present claim has been moved, by `seek` or by `outOfRange`. */
  get seeks(): number {
    return this.#seeks
  }

  get revision(): number {
    return this.#revision
  }

  /** The mark as a place. */
  get place(): Place {
    return this.placeAfter(this.#lastRecord, this.#mark)
  }

  get snapshot(): Snapshot {
    const { partition, topic } = this
    const metadata = CommitMetadata.encode(this.#metadata, this.place)
    return { commit: { topic, partition, offset: this.#mark, metadata }, revision: this.#revision }
  }

  needsCommit(revision: number = this.#revision): boolean {
    return revision > this.#committedRevision
  }

  /** The place at `offset`, where `record` is the last one before it. */
  placeAfter(record: number, offset: number): Place {
    const { last = record, leaderEpoch } = this.#epochs.findLast((epoch) => epoch.offset <= record) ?? {}
    const previous = leaderEpoch === undefined ? undefined : { offset: Math.min(record, last), leaderEpoch }
    return { offset, topicId: this.#topicId, previous }
  }

  /** The start was looked up: the group's commit, or else an offset by `initialOffset`. */
  found(start: Commit | number): void {
    if (typeof start === "number") this.#goTo({ offset: start })
    else {
      const { place, text } = CommitMetadata.decode(start)
      this.#goTo(place)
      this.#metadata = text
      this.#committed = place.offset
    }
    Deferred.doneUnsafe(this.located, Effect.void)
  }

  claimed(): void {
    this.#seeks = 0
    this.rewound()
  }

  /** Delivery starts again at the mark. */
  rewound(): void {
    this.#position = this.#mark
  }

  /** Messages of one leader epoch were read, from `offset` to `last`. */
  fetched(offset: number, last: number, leaderEpoch: number | undefined, topicId: string | undefined): void {
    this.#topicId = topicId ?? this.#topicId
    const latest = this.#epochs.at(-1)
    if (latest !== undefined && latest.offset <= offset && latest.leaderEpoch === leaderEpoch) latest.last = last
    else this.#epochs = [...this.#epochs.filter((epoch) => epoch.offset < offset), { offset, last, leaderEpoch }]
  }

  delivered(offset: number): void {
    this.#position = offset + 1
  }

  /** Everything before `next` is finished, and no message lies between that and `until`. True if the mark moved. */
  finished(next: number, until: number, metadata: string | undefined): boolean {
    const position = this.#position
    if (next === this.#mark && metadata !== undefined && metadata !== this.#metadata) this.#move(next, metadata)
    if (!(next > this.#mark) || (this.#seeks > 0 && next > position)) return false
    if (next <= position) this.#lastRecord = next - 1
    else if (next > until) this.#lastRecord = noOffset
    else if (position > this.#mark) this.#lastRecord = position - 1
    this.#move(Math.max(next, until), metadata ?? "")
    if (this.#isTransactional) this.#committed = this.#mark
    return true
  }

  /** No message lies between the last one delivered and a place. */
  passed({ offset, topicId }: Place): void {
    this.#topicId = topicId ?? this.#topicId
    if (this.#position <= this.#mark && offset > this.#mark) this.#move(offset, this.#metadata)
  }

  sought(to: Place): void {
    this.#seeks++
    if (to.offset !== this.#mark) this.#move(to.offset, "")
    this.#goTo(to)
  }

  /** `outOfRange` has left the log that was known. Messages in hand before `offset` may still be marked. */
  reset(offset: number): void {
    if (offset < this.#position || offset <= this.#mark) this.sought({ offset })
    else {
      this.#knowOnly({ offset })
      this.passed({ offset })
    }
    this.#metadata = ""
    this.#revise()
  }

  acknowledged({ commit, revision }: Snapshot): void {
    this.#committedRevision = revision
    this.#committed = commit.offset
  }

  released(): void {
    this.#isOwned = false
  }

  #goTo(place: Place): void {
    this.#mark = this.#position = place.offset
    this.#knowOnly(place)
  }

  #knowOnly({ previous, topicId }: Place): void {
    this.#topicId = topicId
    this.#lastRecord = previous?.offset ?? noOffset
    this.#epochs = previous === undefined ? [] : [{ ...previous, last: previous.offset }]
  }

  #revise(): void {
    if (this.#revision++ === this.#committedRevision) this.#onUncommitted()
  }

  #move(mark: number, metadata: string): void {
    this.#mark = mark
    this.#metadata = metadata
    if (!this.#isTransactional) this.#revise()
    this.#progress?.marked(this, mark)
  }
}
