/**
 * Finds out why a read has gone quiet. The binding reports a fetch error without its partition, and drops one that
 * follows a message in the same poll, while librdkafka stops fetching that partition for good.
 */
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"
import * as KafkaError from "../../../KafkaError.ts"
import { label, type TopicPartition } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import type { Admin } from "../admin/admin.ts"
import { Code, fromFailure } from "../native/errors.ts"
import { pause, within } from "../native/time.ts"

/** What the audit sees of a read. */
export interface Read extends TopicPartition {
  readonly next: number
  readonly caughtUp: boolean
  /** How many it has been given. */
  readonly batches: number
}

/** The ways to ask for an audit. */
export interface Audit {
  /** Says that there is a read; with none, the audit sets no timer. */
  readonly started: () => void
  /** Checks every read at once. */
  readonly now: () => void
  /** Checks the quiet reads within a few rounds, even those that are caught up. */
  readonly mayHaveMissedAnError: () => void
}

/** A read since its last batch. */
interface Silence {
  readonly batches: number
  /** It began in the last round. */
  fresh: boolean
  /** Since when it is known to have had something to get. */
  behindSince: number | undefined
  /** Doubles with each restart, so that a fetch that is merely slow still gets to finish. */
  patienceMs: number
  /** A broker may not have heard of a new topic yet, so it takes two rounds to believe that one is missing. */
  missing: boolean
}

const intervalMs = 1000
// Most rounds look only at reads that have just gone quiet with more to get.
const roundsPerFull = 3
const minIntervalMs = 200

const outOfRange = ({ topic, partition, next }: Read, start: number, end: number): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "OutOfRange",
    topic,
    partition,
    offset: next,
    unconfirmed: true,
    message: `Offset ${next} is not in ${label({ topic, partition })}, whose log runs from ${start} to ${end}.`
  })

/** Watches a Reader's reads until the Scope closes; it asks the broker nothing while all is idle and caught up. */
export const make = <R extends Read>(
  admin: Admin,
  options: Port.ReaderOptions,
  reader: {
    readonly reads: ReadonlySet<R>
    readonly fail: (read: R, error: KafkaError.KafkaError) => void
    readonly restart: (read: R) => void
  }
): Effect.Effect<Audit, never, Scope.Scope> =>
  Effect.gen(function* () {
    const silences = new WeakMap<R, Silence>()
    const alarm = Latch.makeUnsafe(false)
    const hasReads = Latch.makeUnsafe(false)
    let rounds = 0
    // The full rounds still to run for caught-up reads: one that has just had a batch is quiet only in the second.
    let doubt = 0

    const silenceOf = (read: R): Silence | undefined => {
      const silence = silences.get(read)
      return silence?.batches === read.batches && reader.reads.has(read) ? silence : undefined
    }

    const missing = (read: R, error: KafkaError.KafkaError): void => {
      const silence = silenceOf(read)
      if (silence === undefined) return
      if (silence.missing) return reader.fail(read, error)
      silence.missing = true
    }

    const judge = (read: R, start: number, stable: number, end: number): void => {
      const silence = silenceOf(read)
      if (silence === undefined) return
      silence.missing = false
      if (read.next < start || read.next > end) return reader.fail(read, outOfRange(read, start, end))
      const now = performance.now()
      silence.behindSince = read.caughtUp && read.next >= stable ? undefined : (silence.behindSince ?? now)
      if (now - (silence.behindSince ?? now) < silence.patienceMs) return
      silence.behindSince = now
      silence.patienceMs *= 2
      reader.restart(read)
    }

    const check = Effect.fnUntraced(
      function* (topic: string, reads: ReadonlyArray<R>) {
        const count = yield* admin.partitionCount(topic)
        for (const read of reads.filter(({ partition }) => partition >= count)) {
          const failure = { code: Code.unknownPartition, message: `the topic has ${count} partitions` }
          missing(read, fromFailure(failure, { action: `read ${label(read)}`, topic }))
        }
        const known = reads.filter(({ partition }) => partition < count)
        const starts = yield* admin.listOffsets(known, "earliest", "read_uncommitted")
        const stables = yield* admin.listOffsets(known, "latest", options.isolation)
        const ends = known.some((read, i) => read.next > stables[i]!.offset)
          ? yield* admin.listOffsets(known, "latest", "read_uncommitted")
          : stables
        known.forEach((read, i) => judge(read, starts[i]!.offset, stables[i]!.offset, ends[i]!.offset))
      },
      (checked, _, reads) =>
        Effect.catch(checked, (error) =>
          Effect.sync(() => {
            const { _tag } = error.reason
            if (_tag === "UnknownTopic") for (const read of reads) missing(read, error)
            else if (_tag === "NotAuthorized") for (const read of reads) reader.fail(read, error)
            else doubt = Math.max(doubt, 1)
          })
        )
    )

    const isSuspect = (read: R, silence: Silence, full: boolean): boolean =>
      silence.missing ||
      (silence.fresh && !read.caughtUp) ||
      (full && (doubt > 0 || !read.caughtUp || silence.behindSince !== undefined))

    const round = Effect.suspend(() => {
      if (reader.reads.size === 0) hasReads.closeUnsafe()
      const alarmed = alarm.closeUnsafe()
      const full = ++rounds % roundsPerFull === 0
      const suspects: Array<R> = []
      for (const read of reader.reads) {
        const silence = silenceOf(read)
        if (alarmed || (silence !== undefined && isSuspect(read, silence, full))) suspects.push(read)
        if (silence !== undefined) {
          silence.fresh = false
        } else {
          const patienceMs = 2 * options.maxWaitMs + intervalMs
          silences.set(read, { batches: read.batches, fresh: true, behindSince: undefined, patienceMs, missing: false })
        }
      }
      if (full) doubt = Math.max(doubt - 1, 0)
      return Effect.forEach(
        Map.groupBy(suspects, (read) => read.topic),
        ([topic, reads]) => check(topic, reads),
        { discard: true }
      )
    })

    yield* hasReads.await.pipe(
      Effect.andThen(within(alarm.await, intervalMs, () => Effect.void)),
      Effect.andThen(round),
      Effect.andThen(pause(minIntervalMs)),
      Effect.forever,
      Effect.forkScoped
    )

    return {
      started: () => void hasReads.openUnsafe(),
      now: () => {
        doubt = 2
        alarm.openUnsafe()
      },
      mayHaveMissedAnError: () => {
        doubt = 2
      }
    }
  })
