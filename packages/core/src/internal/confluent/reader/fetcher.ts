/** One native client of a Reader: a consumer that never subscribes, and is assigned each read that is fetching. */
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type { KafkaError } from "../../../KafkaError.ts"
import { label, type PartitionOffset, type TopicPartition } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import { type Failure, type LogLine, type RawMessage, toTopicId } from "../native/binding.ts"
import type { Driver } from "../native/client.ts"
import * as Consumer from "../native/consumer.ts"
import { Code, fromFailure } from "../native/errors.ts"
import { learnLeaders } from "../native/leaders.ts"
import { statisticsIntervalMs } from "../native/properties.ts"
import { pause } from "../native/time.ts"
import { Assignment, type Source } from "./assignment.ts"
import type { FetchSize } from "./fetchSize.ts"
import { readerDriver, readerProperties } from "./properties.ts"
import type { Read } from "./read.ts"
import * as Statistics from "./statistics.ts"

/** What a client needs of its Reader. */
export interface Owner {
  readonly size: FetchSize
  readonly batchBytes: () => number
  /** Asks the cluster what is wrong with a read. */
  readonly check: (read: Read) => void
  /** Asks for another client in place of this one. */
  readonly replace: () => void
  readonly failAll: (error: KafkaError) => void
}

/** A connected client. */
export interface Fetcher extends Pick<Source, "topicId" | "outdated"> {
  /** Starts, restarts or stops the partition of a read whose state has changed. */
  readonly update: (read: Read) => void
  /** From the last statistics, if those are not older than the read's assignment. */
  readonly partitionOf: (read: Read) => (Statistics.Partition & { readonly hasFetched: boolean }) | undefined
  readonly isConnected: (broker: number) => boolean
}

/** A partition that has been read at some time. */
interface Slot {
  readonly of: TopicPartition
  read: Read | undefined
  assignment: Assignment | undefined
  isAssigned: boolean
}

// With the second between two statistics at each end, an outage is reported within `maxWaitMs` and 10 seconds.
const overdueMs = 5000

// librdkafka goes on at the same offset when a topic's id changes, and tells only its log.
const topicIdLine = /Topic (\S+) changed id from \S+ to (\S+)/

/** Connects a client. */
export const open = (driver: Driver, options: Port.ReaderOptions, owner: Owner): Port.Client<Fetcher> =>
  Effect.gen(function* () {
    const limits = owner.size.wanted
    const slots = new Map<string, Map<number, Slot>>()
    const changed = new Set<Slot>()
    const topicIds = new Map<string, string | undefined>()
    const outdatedTopics = new Set<string>()
    const connectionsOf = Statistics.connections(options.maxWaitMs + overdueMs)
    // A partition's fetch may wait behind a parked one, and then be parked itself.
    const answerMs = 2 * options.maxWaitMs + overdueMs
    const firstRead = Latch.makeUnsafe(false)
    let connections: ReadonlyMap<number, Statistics.Connection> = new Map()
    let statistics = Statistics.none
    let hasLeaders = false

    const allSlots = () => slots.values().flatMap((ofTopic) => ofTopic.values())
    const assignmentOf = (of: TopicPartition) => slots.get(of.topic)?.get(of.partition)?.assignment

    const source: Source = {
      isolation: options.isolation,
      batchBytes: owner.batchBytes,
      highWaterMark: ({ topic, partition }) => {
        const marks = consumer.handle.getWatermarkOffsets(topic, partition)
        return typeof marks === "number" ? -1 : marks.highOffset
      },
      leaderEpoch: (read) => Statistics.partitionOf(statistics, read)?.leader_epoch ?? -1,
      topicId: (topic) => topicIds.get(topic),
      // librdkafka keeps the old topic's leader epochs, which the new one's leaders refuse.
      outdated: (topic) => {
        outdatedTopics.add(topic)
        owner.replace()
      }
    }

    const reassign = (poll: number): void => {
      const stops: Array<TopicPartition> = []
      const starts: Array<PartitionOffset> = []
      for (const slot of changed) {
        const { of, assignment } = slot
        if (slot.isAssigned) stops.push(of)
        slot.isAssigned = assignment !== undefined
        if (assignment === undefined) continue
        assignment.firstPoll = poll
        starts.push({ ...of, offset: assignment.startOffset })
      }
      changed.clear()
      try {
        if (stops.length > 0) consumer.handle.incrementalUnassign(stops)
        if (starts.length > 0) consumer.handle.incrementalAssign(starts)
      } catch (error) {
        owner.failAll(consumer.explain(error as Error, { action: "start reading" }))
      }
    }

    const update = (read: Read): void => {
      const { topic, partition, state } = read
      const slot = slots
        .getOrInsertComputed(topic, () => new Map())
        .getOrInsertComputed(partition, () => ({ of: { topic, partition }, isAssigned: false }) as Slot)
      slot.read = state === "ended" ? undefined : read
      slot.assignment = state === "fetching" ? new Assignment(read, source) : undefined
      if (changed.size === 0 && hasLeaders) consumer.betweenPolls(reassign)
      changed.add(slot)
      firstRead.openUnsafe()
    }

    const onMessages = (raws: ReadonlyArray<RawMessage>, ends: ReadonlyArray<PartitionOffset>, poll: number): void => {
      const begun = new Set<Assignment>()
      const begin = (of: TopicPartition): Assignment | undefined => {
        const assignment = assignmentOf(of)
        if (assignment === undefined || assignment.firstPoll > poll || outdatedTopics.has(of.topic)) return undefined
        begun.add(assignment)
        assignment.begin()
        return assignment
      }
      let first: RawMessage | undefined
      let assignment: Assignment | undefined
      for (const raw of raws) {
        if (first === undefined || raw.partition !== first.partition || raw.topic !== first.topic) {
          assignment = begin((first = raw))
        }
        assignment?.add(raw)
      }
      for (const end of ends) begin(end)?.reachEnd(end.offset)
      for (const each of begun) each.flush()
    }

    const onError = (failure: Failure): void => {
      const error = fromFailure(failure, { action: "decode what the broker sent" })
      if (error.reason._tag === "Corrupt" || error.reason._tag === "Unsupported") return owner.failAll(error)
      // The statistics will tell whose error it was, but most are about an offset to start at.
      const isOfStart = failure.code === Code.autoOffsetReset || error.reason._tag === "NotAuthorized"
      for (const { assignment } of allSlots()) {
        if (!assignment?.isCurrent) continue
        assignment.mayHaveMissedEnd = true
        if (isOfStart && !assignment.hasFetched) owner.check(assignment.read)
      }
    }

    const onLine = ({ fac, severity, message }: LogLine): void => {
      // Below the level of debugging, at which the closing of an idle connection is told.
      if (fac === "FAIL" && severity < 7) options.onDisconnect?.()
      const [, topic, id] = (fac === "METADATA" && topicIdLine.exec(message)) || []
      if (topic === undefined) return
      if (topicIds.get(topic) === undefined) topicIds.set(topic, toTopicId(id!))
      else source.outdated(topic)
    }

    const examine = (read: Read, assignment: Assignment | undefined): void => {
      if (assignment !== undefined && ++assignment.reports < 2) return
      if (assignment !== undefined && read.receiver.demand?.room === 0) return read.enter("full")
      const seen = Statistics.partitionOf(statistics, read)
      const connection = connections.get(seen?.broker ?? -1) ?? "down"
      const isAnswering = connection === "up" || connection === "slow"
      const { offset } = read.place
      if (connection === "slow") read.reportSlow()
      if (assignment !== undefined && isAnswering && seen?.fetch_state === "active") {
        const isPastKnownEnd = seen.eof_offset > offset || (seen.eof_offset === offset && !read.caughtUp)
        if (assignment.mayHaveMissedEnd && isPastKnownEnd) return read.enter("fetching")
        if (seen.hi_offset >= offset || connection === "slow") return read.recover()
        // A refused fetch leaves a high-water mark of -1. Any lower one means that the first is still under way.
        if (seen.hi_offset < -1 && assignment.reports * statisticsIntervalMs < answerMs) return
      }
      const now = performance.now()
      const troubledMs = now - (read.troubledSince ??= now)
      const patienceMs = isAnswering ? answerMs : connection === "down" ? 1500 : 0
      owner.check(read)
      if (troubledMs < patienceMs) return
      const code = connection === "down" ? Code.transport : Code.timedOut
      read.reportOutage(() => consumer.explain(code, { action: `read ${label(read)}` }))
    }

    const onStatistics = (json: string): void => {
      const before = statistics
      statistics = Statistics.parse(json)
      connections = connectionsOf(statistics)
      const states = new Set(connections.values())
      // The binding has no other way to close a connection.
      if (states.has("silent") || outdatedTopics.size > 0) owner.replace()
      else if (states.has("slow") && owner.size.slowLink(limits)) owner.replace()
      else if (owner.size.reported(before, statistics, limits)) owner.replace()
      for (const { read, assignment } of allSlots()) {
        if (read?.state === "checking" || assignment?.isCurrent) examine(read!, assignment)
      }
    }

    const consumer: Consumer.Consumer = yield* Consumer.open(readerDriver(driver), readerProperties(options, limits), {
      pollSize: () => owner.size.pollSize,
      messages: (raws, ends, poll) => {
        if (raws.length > 0 && owner.size.polled(raws, limits)) owner.replace()
        // The log's lines come later in a turn of the event loop than a poll's result, even those written before it.
        setImmediate(onMessages, raws, ends, poll)
      },
      statistics: onStatistics,
      line: onLine,
      error: onError,
      refused: owner.failAll,
      fatal: (failure) => owner.failAll(fromFailure(failure, { action: "read" }))
    })

    yield* Effect.addFinalizer(() => Effect.sync(() => slots.clear()))
    yield* Effect.gen(function* () {
      yield* firstRead.await
      // Reads tend to start together.
      yield* pause(0)
      yield* learnLeaders(consumer, [...slots.keys()])
      hasLeaders = true
      consumer.betweenPolls(reassign)
    }).pipe(Effect.forkScoped)

    return {
      update,
      topicId: source.topicId,
      outdated: source.outdated,
      isConnected: (broker) => connections.get(broker) !== "down" && connections.get(broker) !== "silent",
      partitionOf: (read) => {
        const { reports = Infinity, hasFetched = false } = assignmentOf(read) ?? {}
        const seen = Statistics.partitionOf(statistics, read)
        return reports < 2 ? undefined : seen && { ...seen, hasFetched }
      }
    } satisfies Fetcher
  })
