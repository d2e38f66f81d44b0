/** Turns librdkafka's rebalance callbacks into the events of the port. */
import * as Effect from "effect/Effect"
import { label, type TopicPartition } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"

/** What a member holds. */
export interface Assignment {
  readonly assigned: (partitions: ReadonlyArray<TopicPartition>) => void
  readonly revoked: (partitions: ReadonlyArray<TopicPartition>, lost: boolean) => void
  /** The group has dropped the member, which librdkafka does not always follow with a callback. */
  readonly evicted: () => void
  readonly commitSent: () => void
  /** If so, the commit's result is about a place in the group that the member no longer has. */
  readonly hasRejoinedSinceCommit: () => boolean
  /** Stands in for the callback that librdkafka omits when there is nothing to assign. */
  readonly assignedNothing: () => void
  /** Whether an `Assigned` is due. */
  readonly isWaiting: () => boolean
  readonly isEmpty: () => boolean
  /** From now on, every revoke is answered at once. */
  readonly close: () => void
}

/** `answer` replies to a revoke, and `emit` publishes an event. */
export const make = (options: {
  readonly eager: boolean
  readonly answer: () => void
  readonly emit: (event: Port.MemberEvent) => void
}): Assignment => {
  const { eager, answer, emit } = options
  // What librdkafka takes the member to hold, which after an eviction may be more than it has been told.
  const held = new Map<string, TopicPartition>()
  let release: (() => void) | undefined
  let waiting = true
  let lost = false
  let rejoinedSinceCommit = false
  let closed = false
  // An incremental revoke is followed by an assign from the same generation, which is no proof of having rejoined.
  let assignFollows = false

  const evicted = (): void => {
    if (lost) return
    lost = true
    waiting = true
    release?.()
    emit({ _tag: "Lost" })
  }

  const announce = (partitions: ReadonlyArray<TopicPartition>): void => {
    const added = lost ? [...held.values()] : partitions
    rejoinedSinceCommit ||= lost
    lost = false
    waiting = false
    emit({ _tag: "Assigned", partitions: added })
  }

  return {
    evicted,
    commitSent: () => {
      rejoinedSinceCommit = false
    },
    hasRejoinedSinceCommit: () => rejoinedSinceCommit,
    assignedNothing: () => announce([]),
    isWaiting: () => waiting,
    isEmpty: () => held.size === 0,
    assigned: (partitions) => {
      for (const of of partitions) held.set(label(of), of)
      const stale = lost && assignFollows
      assignFollows = false
      if (!stale) announce(partitions)
    },
    revoked: (given, wasLost) => {
      const partitions = given.filter((of) => held.delete(label(of)))
      assignFollows = !eager && !wasLost
      if (wasLost) evicted()
      if (lost || closed) return answer()
      const once = (): void => {
        if (release !== once) return
        release = undefined
        waiting = true
        answer()
      }
      release = once
      waiting = false
      emit({ _tag: "Revoked", partitions, release: Effect.sync(once) })
    },
    close: () => {
      closed = true
      release?.()
    }
  }
}
