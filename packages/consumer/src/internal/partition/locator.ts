import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Isolation } from "@effect-sarama/core/Message"
import * as Partition from "@effect-sarama/core/Partition"
import type { PartitionOffset, Position, TopicPartition } from "@effect-sarama/core/Partition"
import type { Admin, Commit, Io, Member, Place } from "@effect-sarama/core/Port"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import type { GroupEvent } from "../../GroupEvent.ts"
import { isPermanent, persist } from "../retry.ts"
import type { Committer } from "./committer.ts"
import type { OffsetPolicy } from "./fetchSettings.ts"
import { noOffset, type Offsets } from "./offsets.ts"

/** Turns committed offsets, positions and policies into the places that Readers see. */
export interface Locator {
  /** Finds where newly owned partitions start. */
  readonly locate: (partitions: ReadonlyArray<Offsets>) => Io<void>
  /** The place to seek to; an offset outside the log is subject to `outOfRange`. */
  readonly resolve: (offsets: Offsets, position: Position) => Io<Place>
  /** Where to go on when a Reader has failed with `OutOfRange`. */
  readonly reset: (of: TopicPartition, offset: number, error: KafkaError.KafkaError) => Io<number>
}

export interface Options {
  readonly groupId: string
  readonly initialOffset: (topic: string) => OffsetPolicy
  readonly outOfRange: OffsetPolicy
  readonly isolation: Isolation
  readonly admin: Admin
  readonly member: Member
  readonly committer: Committer
  readonly emit: (event: GroupEvent) => void
}

export const makeLocator = (options: Options): Locator => {
  const { admin, committer, emit, groupId, initialOffset, isolation, member, outOfRange } = options

  const committed = Effect.fnUntraced(function* (partitions: ReadonlyArray<TopicPartition>) {
    const found = yield* admin.committed(groupId, partitions)
    const own = member.confirmOffsets && (yield* member.confirmOffsets(partitions))
    if (own === undefined || asText(own) === asText(found)) return found
    const message = "Two brokers give different committed offsets, since the group's coordinator has just moved."
    return yield* Effect.fail(KafkaError.make({ _tag: "Rebalancing", message }))
  })

  // Committing every end at once records that the group has started, so a restart or a new partition skips nothing.
  const commitEnds = Effect.fnUntraced(function* (topic: string) {
    const count = yield* admin.partitionCount(topic)
    const partitions = Array.from({ length: count }, (_, partition) => ({ topic, partition }))
    const found = yield* admin.committed(groupId, partitions)
    if (found.length > 0) return found
    const ends = yield* admin.listOffsets(partitions, "latest", isolation)
    const commits = ends.map((end) => ({ ...end, metadata: "" }))
    yield* member.commit(commits)
    emit({ _tag: "Committed", offsets: ends })
    return commits
  })

  /** Starts those partitions that have a commit, and gives the rest. */
  const startAt = (commits: ReadonlyArray<Commit>, partitions: ReadonlyArray<Offsets>): Array<Offsets> => {
    const byLabel = new Map(commits.map((commit) => [Partition.label(commit), commit]))
    return partitions.filter((offsets) => {
      const commit = byLabel.get(Partition.label(offsets))
      if (commit !== undefined) offsets.found(commit)
      return commit === undefined
    })
  }

  const startEarliest = (partitions: ReadonlyArray<Offsets>): Io<void> =>
    Effect.map(admin.listOffsets(partitions.map(plain), "earliest", isolation), (starts) =>
      partitions.forEach((offsets, index) => offsets.found(starts[index]!.offset))
    )

  const startFresh = (all: ReadonlyArray<Offsets>): Io<void> => {
    const { earliest = [], fail = [], latest = [] } = Object.groupBy(all, ({ topic }) => initialOffset(topic))
    for (const offsets of fail) offsets.found(noOffset)
    const atEnds = Array.from(
      Map.groupBy(latest, ({ topic }) => topic),
      ([topic, ofTopic]) =>
        Effect.flatMap(committer.exclusively(commitEnds(topic)), (commits) =>
          separately(startAt(commits, ofTopic), startEarliest)
        )
    )
    return tryAll([separately(earliest, startEarliest), ...atEnds])
  }

  const lookUp = (partitions: ReadonlyArray<Offsets>): Io<void> =>
    Effect.suspend(() => {
      const fresh: Array<Offsets> = []
      const startCommitted = (some: ReadonlyArray<Offsets>): Io<void> =>
        Effect.map(committed(some.map(plain)), (commits) => void fresh.push(...startAt(commits, some)))
      const waiting = partitions.filter(({ isOwned, located }) => isOwned && !Deferred.isDoneUnsafe(located))
      // All have one coordinator, so none fares better alone while that cannot be reached.
      const commits = Effect.exit(separately(waiting, startCommitted, "Unreachable"))
      return Effect.flatMap(commits, (exit) => Effect.andThen(startFresh(fresh), exit))
    })

  const offsetAt = (of: TopicPartition, at: Exclude<Position, number>, level = isolation): Io<number> =>
    persist(
      `look up an offset of ${Partition.label(of)}`,
      Effect.map(admin.listOffsets([plain(of)], at, level), ([found]) => found!.offset)
    )

  /** Says in what way an offset is outside the log, if it is. */
  const judge = Effect.fnUntraced(function* (of: TopicPartition, offset: number) {
    const earliest = yield* offsetAt(of, "earliest")
    const end = yield* offsetAt(of, "latest", "read_uncommitted")
    if (offset >= earliest && offset <= end) return undefined
    const gap =
      offset < earliest
        ? `offsets ${offset} to ${earliest - 1} were deleted before they were read`
        : `offset ${offset} was never written, or the log was cut below it`
    return `In ${Partition.label(of)}, ${gap}; the log now runs from ${earliest} to ${end}.`
  })

  const applyPolicy = (of: TopicPartition, offset: number, why: Io<string>): Io<number> =>
    outOfRange === "fail"
      ? Effect.flatMap(why, (why) => {
          const message = `${why} Reset the group's offsets, or set outOfRange to "earliest" or "latest".`
          return Effect.fail(KafkaError.make({ _tag: "OutOfRange", ...plain(of), offset, message }))
        })
      : Effect.tap(offsetAt(of, outOfRange), (to) =>
          Effect.sync(() => emit({ _tag: "OffsetReset", ...plain(of), from: offset, to }))
        )

  return {
    locate: (partitions) =>
      Effect.andThen(
        committer.afterCommitsOf(partitions),
        persist("look up where new partitions start", lookUp(partitions))
      ),
    resolve: Effect.fnUntraced(function* (offsets, position) {
      if (position === offsets.mark) return offsets.place
      if (typeof position !== "number") return { offset: yield* offsetAt(offsets, position) }
      const why = yield* judge(offsets, position)
      return { offset: why === undefined ? position : yield* applyPolicy(offsets, position, Effect.succeed(why)) }
    }),
    reset: (of, offset, error) =>
      applyPolicy(
        of,
        offset,
        Effect.map(judge(of, offset), (why) => why ?? error.message)
      )
  }
}

/** One partition that has no leader, or an open transaction on its offset, fails a look-up of all: then each tries alone. */
const separately = (
  partitions: ReadonlyArray<Offsets>,
  lookUp: (partitions: ReadonlyArray<Offsets>) => Io<void>,
  unless?: KafkaError.Tag
): Io<void> =>
  Effect.catchIf(
    partitions.length === 0 ? Effect.void : lookUp(partitions),
    (error) => partitions.length > 1 && !isPermanent(error) && error.reason._tag !== unless,
    () => tryAll(partitions.map((offsets) => lookUp([offsets])))
  )

/** Lets each run to its end, and then fails if any has. */
const tryAll = (attempts: ReadonlyArray<Io<void>>): Io<void> =>
  Effect.validate(attempts, (attempt) => attempt, { concurrency: "unbounded", discard: true }).pipe(
    Effect.mapError((errors) => errors.find(isPermanent) ?? errors[0])
  )

const plain = ({ topic, partition }: TopicPartition): TopicPartition => ({ topic, partition })

const asText = (offsets: ReadonlyArray<PartitionOffset>): string =>
  offsets
    .map((at) => `${Partition.label(at)}@${at.offset}`)
    .toSorted()
    .join()
