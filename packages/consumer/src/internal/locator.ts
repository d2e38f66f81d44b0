import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { PartitionOffset, Position, TopicPartition } from "@effect-sarama/core/Partition"
import type { Admin, Commit, Io, Member } from "@effect-sarama/core/Port"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import type { GroupEvent } from "../GroupEvent.ts"
import type { Committer } from "./committer.ts"
import type { Holding } from "./holding.ts"
import { persist } from "./retry.ts"
import type { Settings } from "./settings.ts"

/** Turns committed offsets, positions and policies into the numbers that Readers see. */
export interface Locator {
  /** Gives newly owned partitions their marks. */
  readonly locate: (holdings: ReadonlyArray<Holding>) => Io<void>
  /** The offset to seek to; one outside the log is subject to `outOfRange`. */
  readonly resolve: (holding: Holding, position: Position) => Io<number>
  /** Where to go on when a Reader says that the offset is not in the log: there, if that turns out to be untrue. */
  readonly reset: (of: TopicPartition, offset: number, unconfirmed: boolean) => Io<number>
}

interface Range {
  readonly earliest: number
  readonly end: number
}

const deposedLeaderMs = 200

const holds = ({ earliest, end }: Range, offset: number): boolean => offset >= earliest && offset <= end

export const makeLocator = (options: {
  readonly settings: Settings
  readonly admin: Admin
  readonly member: Member
  readonly committer: Committer
  readonly emit: (event: GroupEvent) => void
}): Locator => {
  const { admin, committer, emit, member, settings } = options
  const { groupId } = settings
  const { isolation } = settings.reader

  // Committing every end at once records that the group has started, so a restart or a new partition skips nothing.
  const anchor = Effect.fnUntraced(function* (topic: string) {
    const count = yield* admin.partitionCount(topic)
    const partitions = Array.from({ length: count }, (_, partition) => ({ topic, partition }))
    const committed = yield* admin.committed(groupId, partitions)
    if (committed.length > 0) return committed
    const ends = yield* admin.listOffsets(partitions, "latest", isolation)
    const commits = ends.map((end) => ({ ...end, metadata: "" }))
    yield* member.commit(commits)
    emit({ _tag: "Committed", offsets: ends })
    return commits
  })

  const confirmed = Effect.fnUntraced(function* (partitions: ReadonlyArray<TopicPartition>) {
    const found = yield* admin.committed(groupId, partitions)
    const own = member.confirmOffsets && (yield* member.confirmOffsets(partitions))
    if (own === undefined || spelt(own) === spelt(found)) return found
    const message = "Two brokers give different committed offsets, since the group's coordinator has just moved."
    return yield* Effect.fail(KafkaError.make({ _tag: "Rebalancing", message }))
  })

  const lookUp = Effect.fnUntraced(function* (holdings: ReadonlyArray<Holding>) {
    if (holdings.length === 0) return
    const commits = new Map<string, Commit>()
    const learn = (found: ReadonlyArray<Commit>): void => {
      for (const commit of found) commits.set(Partition.label(commit), commit)
    }
    const uncommitted = (): Array<Holding> => holdings.filter((holding) => !commits.has(Partition.label(holding)))

    learn(yield* confirmed(holdings.map(plain)))
    if (settings.initialOffset === "latest") {
      for (const topic of new Set(uncommitted().map((holding) => holding.topic))) {
        learn(yield* committer.exclusively(anchor(topic)))
      }
    }
    const fresh = settings.initialOffset === "fail" ? [] : uncommitted()
    const beginnings = fresh.length === 0 ? [] : yield* admin.listOffsets(fresh.map(plain), "earliest", isolation)
    fresh.forEach((holding, index) => (holding.mark = beginnings[index]!.offset))
    for (const holding of holdings) {
      const commit = commits.get(Partition.label(holding))
      if (commit === undefined) continue
      holding.mark = holding.committed = commit.offset
      holding.metadata = commit.metadata
    }
    for (const holding of holdings) Deferred.doneUnsafe(holding.located, Effect.void)
  })

  const offsetAt = (of: TopicPartition, at: Exclude<Position, number>, level = isolation): Io<number> =>
    persist(
      `look up an offset of ${Partition.label(of)}`,
      Effect.map(admin.listOffsets([plain(of)], at, level), ([found]) => found!.offset)
    )

  const rangeOf = (of: TopicPartition): Io<Range> =>
    Effect.all({ earliest: offsetAt(of, "earliest"), end: offsetAt(of, "latest", "read_uncommitted") })

  const applyPolicy = (of: TopicPartition, offset: number, range: Range): Io<number> =>
    settings.outOfRange === "fail"
      ? Effect.fail(outOfRange(of, offset, range))
      : Effect.tap(offsetAt(of, settings.outOfRange), (to) =>
          Effect.sync(() => emit({ _tag: "OffsetReset", ...plain(of), from: offset, to }))
        )

  return {
    locate: (holdings) =>
      persist(
        "look up where new partitions start",
        Effect.suspend(() => lookUp(holdings.filter((holding) => holding.isHeld)))
      ),
    resolve: (holding, position) => {
      if (typeof position !== "number") return offsetAt(holding, position)
      if (position === holding.mark) return Effect.succeed(position)
      return Effect.flatMap(rangeOf(holding), (range) =>
        holds(range, position) ? Effect.succeed(position) : applyPolicy(holding, position, range)
      )
    },
    reset: (of, offset, unconfirmed) =>
      Effect.flatMap(rangeOf(of), (range) =>
        // A leader that was replaced while frozen takes a moment to find out, and has a shorter log meanwhile.
        unconfirmed && holds(range, offset)
          ? Effect.delay(Effect.succeed(offset), deposedLeaderMs)
          : applyPolicy(of, offset, range)
      )
  }
}

const plain = ({ topic, partition }: TopicPartition): TopicPartition => ({ topic, partition })

const spelt = (offsets: ReadonlyArray<PartitionOffset>): string =>
  offsets
    .map((at) => `${Partition.label(at)}@${at.offset}`)
    .toSorted()
    .join()

const outOfRange = (of: TopicPartition, offset: number, { earliest, end }: Range): KafkaError.KafkaError => {
  const gap =
    offset < earliest
      ? `offsets ${offset} to ${earliest - 1} were deleted before they were read`
      : `offset ${offset} was never written, or the log was cut below it`
  return KafkaError.make({
    _tag: "OutOfRange",
    ...plain(of),
    offset,
    message:
      `In ${Partition.label(of)}, ${gap}; the log now runs from ${earliest} to ${end}. ` +
      `Reset the group's offsets, or set outOfRange to "earliest" or "latest".`
  })
}
