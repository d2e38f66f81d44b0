/** Asks the cluster why reads get nothing, and then fails them, starts them again, or has their client replaced. */
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"
import { isKafkaError, type KafkaError } from "../../../KafkaError.ts"
import { label } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import { type Found, isUnknownTopic, type LookUps, moving, spreadMs, type Topic } from "../admin/lookUps.ts"
import { Code, fromFailure } from "../native/errors.ts"
import { pause } from "../native/time.ts"
import type { Fetcher } from "./fetcher.ts"
import { madeAgain, type Read } from "./read.ts"

/** A read as it was when the cluster was asked; the answer does not count if it has moved since. */
interface Question {
  readonly read: Read
  readonly place: Port.Place
  readonly version: number
}

const intervalMs = 200

// Each round asks several brokers picked at random, so one whose metadata is old does not have the word for this long.
const agreementMs = 2000

// Without a topic id, lower leader epochs are all that a new topic shows, and a deposed leader has those too.
const lowerEpochMs = 10_000

// How long a client may get nothing from a leader that answers others, before it is replaced.
const stuckMs = 5000

const isCurrent = ({ read, place, version }: Question): boolean => read.version === version && read.place === place

/** Gives the function that has a read checked soon. It asks the cluster nothing while no read needs it. */
export const make = (
  admin: LookUps,
  options: Port.ReaderOptions,
  client: { readonly current: () => Fetcher; readonly replace: () => void }
): Effect.Effect<(read: Read) => void, never, Scope.Scope> =>
  Effect.gen(function* () {
    const wanted = new Set<Read>()
    const hasWanted = Latch.makeUnsafe(false)
    // What the last round found for a read, and since when each round has.
    let findings = new Map<Read, { readonly finding: string; readonly since: number }>()
    let earlier = findings

    const check = (read: Read): void => {
      wanted.add(read)
      hasWanted.openUnsafe()
    }

    /** Whether every round has found the same for so long. Until then, the read is checked again. */
    const persists = (read: Read, finding: string, ms: number): boolean => {
      const last = earlier.get(read)
      const since = last?.finding === finding ? last.since : performance.now()
      findings.set(read, { finding, since })
      check(read)
      return performance.now() - since >= ms
    }

    /** Delivers nothing meanwhile. */
    const confirms = (read: Read, finding: string, ms: number): boolean => {
      if (read.state === "fetching") read.enter("checking")
      return persists(read, finding, ms)
    }

    const refuse = (read: Read, error: KafkaError): void => {
      const isFinal = isUnknownTopic(error)
        ? persists(read, "missing", spreadMs)
        : error.reason._tag === "NotAuthorized"
      if (isFinal) read.end(Effect.fail(error))
    }

    /** Gives the broker to ask for the read's log, unless the metadata says enough. */
    const leaderOf = (read: Read, topic: Topic | KafkaError): number | void => {
      const failure = (code: number, message: string) =>
        fromFailure({ code, message }, { action: `read ${label(read)}`, topic: read.topic })
      if (isKafkaError(topic)) return refuse(read, topic)
      if (!topic.isReadable) return refuse(read, failure(Code.topicAuthorizationFailed, "it is not allowed"))
      const fetcher = client.current()
      const differs = (id: string | undefined) => id !== undefined && topic.id !== undefined && id !== topic.id
      if (differs(fetcher.topicId(read.topic))) fetcher.outdated(read.topic)
      if (differs(read.place.topicId)) {
        if (confirms(read, `id ${topic.id}`, agreementMs)) read.outOfRange(madeAgain)
        return undefined
      }
      const { length } = topic.partitions
      if (read.partition >= length)
        return refuse(read, failure(Code.unknownPartition, `the topic has ${length} partitions`))
      const { leader } = topic.partitions[read.partition]!
      if (leader === undefined) return read.reportOutage(() => moving(`${label(read)} has no leader.`))
      // librdkafka asks who leads a partition when a broker refuses it, but not when none can be reached.
      const believed = fetcher.partitionOf(read)?.leader ?? leader
      if (believed === leader) return fetcher.isConnected(leader) || read.state === "checking" ? leader : undefined
      if (persists(read, `leader ${leader}`, agreementMs)) client.replace()
      return undefined
    }

    const compare = (
      read: Read,
      { isReplicated, id }: Topic,
      start: number,
      { offset: end, leaderEpoch }: Found
    ): void => {
      const { offset, previous, topicId } = read.place
      const range = `whose log runs from ${start} to ${end}`
      // A deposed leader's log starts no later than the true one.
      if (offset < start) return read.outOfRange(range)
      if (previous !== undefined && leaderEpoch !== undefined && leaderEpoch < previous.leaderEpoch) {
        const isSameTopic = id !== undefined && id === topicId
        if (confirms(read, "lower epoch", isSameTopic ? Infinity : isReplicated ? lowerEpochMs : 0))
          read.outOfRange(madeAgain)
        return
      }
      // A log that was too short, and has grown under the same leader, holds other records.
      const short = `short in epoch ${leaderEpoch}`
      if (offset <= end && leaderEpoch !== undefined && earlier.get(read)?.finding === short) {
        return read.outOfRange("whose log ended below that offset and has grown since")
      }
      if (offset > end)
        return confirms(read, short, isReplicated ? agreementMs : 0) ? read.outOfRange(range) : undefined

      const seen = client.current().partitionOf(read)
      const isStopped = seen?.fetch_state === "none"
      const hasExpired = previous !== undefined && previous.offset < start && read.previousRecord !== "expired"
      if (hasExpired) read.previousRecord = "expired"
      // Once it has fetched, librdkafka gives up an offset that is within the log only if the log was truncated.
      else if (isStopped && seen.hasFetched && read.previousRecord === "likely") read.previousRecord = "required"
      const troubledMs = performance.now() - (read.troubledSince ?? Infinity)
      if (troubledMs > 2 * options.maxWaitMs + stuckMs) client.replace()
      if (read.state === "checking" || (read.state === "fetching" && (isStopped || hasExpired))) read.enter("fetching")
    }

    const askLeader = Effect.fnUntraced(function* (questions: ReadonlyArray<Question & { readonly topic: Topic }>) {
      const reads = questions.map(({ read }) => read)
      const starts = yield* admin.askLeaders(reads, "earliest", "read_uncommitted")
      const ends = yield* admin.askLeaders(reads, "latest", "read_uncommitted")
      for (const [index, question] of questions.entries()) {
        if (isCurrent(question)) compare(question.read, question.topic, starts[index]!.offset, ends[index]!)
      }
    })

    const round = Effect.gen(function* () {
      const reads = [...wanted].filter(({ state }) => state !== "ended")
      const questions = reads.map((read): Question => ({ read, place: read.place, version: read.version }))
      wanted.clear()
      hasWanted.closeUnsafe()
      earlier = findings
      findings = new Map()
      const topics = yield* admin.findLeaders(reads.map(({ topic }) => topic))
      const byLeader = Map.groupBy(questions, (question) =>
        isCurrent(question) ? leaderOf(question.read, topics.get(question.read.topic)!) : undefined
      )
      byLeader.delete(undefined)
      // Each leader is asked on its own, so that one that does not answer keeps no other's reads waiting for good.
      for (const ofLeader of byLeader.values()) {
        yield* Effect.ignore(askLeader(ofLeader.map((one) => ({ ...one, topic: topics.get(one.read.topic) as Topic }))))
      }
    })

    // A read whose check fails is still in trouble at the next statistics, which ask again.
    yield* hasWanted.await.pipe(
      Effect.andThen(pause(0)),
      Effect.andThen(Effect.ignore(round)),
      Effect.andThen(pause(intervalMs)),
      Effect.forever,
      Effect.forkScoped
    )
    return check
  })
