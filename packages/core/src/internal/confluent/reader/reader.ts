/** Reads partitions with a consumer that never subscribes. What runs per message or per poll is plain loops. */
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type { KafkaError } from "../../../KafkaError.ts"
import type { Header, Message } from "../../../Message.ts"
import type { PartitionOffset, TopicPartition } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import type { Admin } from "../admin/admin.ts"
import * as Audit from "./audit.ts"
import type { RawHeader, RawMessage } from "../native/binding.ts"
import { allOrNothing, closed, type Driver } from "../native/client.ts"
import * as Consumer from "../native/consumer.ts"
import { fromFailure } from "../native/errors.ts"
import * as FetchSize from "./fetchSize.ts"
import { learnLeaders } from "../native/leaders.ts"
import * as Properties from "../native/properties.ts"
import { pause } from "../native/time.ts"

/** One call of `read`. */
interface Read extends Audit.Read {
  readonly deliver: (batch: Port.Batch) => void
  readonly demand: Port.Receiver["demand"]
  readonly resume: (end: Port.Io<never>) => void
  /** The first poll whose messages are for this read; earlier ones may be from before a stop. */
  firstPoll: number
  next: number
  caughtUp: boolean
  batches: number
  /** What the poll being handled has brought. */
  messages: Array<Message> | undefined
  bytes: number
  end: number
}

/** A partition that has been read at some time. */
interface Slot {
  readonly of: TopicPartition
  read: Read | undefined
  assigned: boolean
}

// The heap and native memory that a message, a Buffer and a header take beyond their bytes.
const messageOverhead = 100
const bufferOverhead = 200
const headerOverhead = 100

// A claim may hold one batch beyond its share of the memory. Smaller ones would have it fetch the same bytes too often.
const minBatchBytes = 128 * 1024

const noHeaders: ReadonlyArray<Header> = Object.freeze([])

const toHeader = (raw: RawHeader): Header => {
  const name = Object.keys(raw)[0]
  // The binding assigns the value to the name, which for this one sets the prototype.
  return name === undefined ? ["__proto__", Object.getPrototypeOf(raw) as Buffer] : [name, raw[name]!]
}

const append = (read: Read, messages: Array<Message>, raw: RawMessage): void => {
  const { key, value } = raw
  const headers = raw.headers === undefined ? noHeaders : raw.headers.map(toHeader)
  let bytes = messageOverhead
  if (key !== null) bytes += key.length + bufferOverhead
  if (value !== null) bytes += value.length + bufferOverhead
  for (let i = 0; i < headers.length; i++) {
    bytes += headers[i]![0].length + headers[i]![1].length + bufferOverhead + headerOverhead
  }
  read.bytes += bytes
  messages.push({
    topic: read.topic,
    partition: read.partition,
    offset: raw.offset,
    timestamp: raw.timestamp,
    key,
    value,
    headers
  })
}

const connect = (
  driver: Driver,
  acquireAdmin: Port.Client<Admin>,
  options: Port.ReaderOptions,
  { fetchBytes, statistics }: FetchSize.Sizing
): Port.Client<Port.Reader> =>
  Effect.gen(function* () {
    const slots = new Map<string, Map<number, Slot>>()
    const changed = new Set<Slot>()
    const reads = new Set<Read>()
    const waiting = new Map<Slot, Read>()
    // A partition that is held back is not being read, yet it still has its part of the memory.
    let mostReads = 0
    const firstRead = Latch.makeUnsafe(false)
    let hasLeaders = false

    const slotOf = ({ topic, partition }: TopicPartition): Slot =>
      slots
        .getOrInsertComputed(topic, () => new Map())
        .getOrInsertComputed(partition, () => ({ of: { topic, partition }, read: undefined, assigned: false }))

    const readOf = (of: TopicPartition, poll: number): Read | undefined => {
      const read = slots.get(of.topic)?.get(of.partition)?.read
      return read !== undefined && read.firstPoll <= poll ? read : undefined
    }

    const reassign = (poll: number): void => {
      const stops: Array<TopicPartition> = []
      const starts: Array<PartitionOffset> = []
      for (const slot of changed) {
        const { of, read } = slot
        if (slot.assigned) stops.push(of)
        slot.assigned = read !== undefined
        if (read === undefined) continue
        read.firstPoll = poll
        starts.push({ topic: of.topic, partition: of.partition, offset: read.next })
      }
      changed.clear()
      try {
        if (stops.length > 0) consumer.handle.incrementalUnassign(stops)
        if (starts.length > 0) consumer.handle.incrementalAssign(starts)
      } catch (error) {
        failAll(consumer.explain(error as Error, { action: "start reading" }))
      }
    }

    const setRead = (slot: Slot, read: Read | undefined): void => {
      if (slot.read !== undefined) reads.delete(slot.read)
      slot.read = read
      if (read !== undefined) {
        waiting.delete(slot)
        read.firstPoll = Infinity
        mostReads = Math.max(mostReads, reads.add(read).size)
        audit.started()
      }
      if (changed.size === 0 && hasLeaders) consumer.betweenPolls(reassign)
      changed.add(slot)
      firstRead.openUnsafe()
    }

    const stop = (read: Read): void => {
      if (reads.has(read)) setRead(slotOf(read), undefined)
    }

    const finish = (read: Read, end: Port.Io<never>): void => {
      if (!reads.has(read)) return
      stop(read)
      read.resume(end)
    }

    const failAll = (error: KafkaError): void => {
      for (const [slot, read] of waiting) setRead(slot, read)
      for (const read of Array.from(reads)) finish(read, Effect.fail(error))
    }

    const flush = (read: Read, messages: ReadonlyArray<Message>): void => {
      const { bytes, end, next: from } = read
      read.messages = undefined
      read.bytes = 0
      read.end = -1
      // An earlier `deliver` of this poll may have stopped it.
      if (!reads.has(read) || read.firstPoll === Infinity) return
      if (messages.length > 0 && read.demand?.room === 0) {
        waiting.set(slotOf(read), read)
        return stop(read)
      }
      const afterLast = messages.length === 0 ? from : messages[messages.length - 1]!.offset + 1
      const next = Math.max(from, afterLast, end)
      if (messages.length === 0 && next === from && read.caughtUp) return
      const marks = consumer.handle.getWatermarkOffsets(read.topic, read.partition)
      const high = typeof marks === "number" ? -1 : marks.highOffset
      // The end event follows only after a fetch that finds nothing, so the high-water mark is asked too.
      const caughtUp = end === next || high === next
      read.next = next
      read.caughtUp = caughtUp
      read.batches++
      try {
        read.deliver({
          from,
          next,
          place: { offset: next },
          leaderEpoch: undefined,
          caughtUp,
          highWaterMark: Math.max(high, next),
          count: messages.length,
          bytes,
          messages: Effect.succeed(messages)
        })
      } catch (defect) {
        finish(read, Effect.die(defect))
      }
    }

    const onMessages = (raws: ReadonlyArray<RawMessage>, ends: ReadonlyArray<PartitionOffset>, poll: number): void => {
      const touched: Array<Read> = []
      const touch = (read: Read): Array<Message> => {
        if (read.messages === undefined) touched.push(read)
        return (read.messages ??= [])
      }
      const batchBytes = Math.max(minBatchBytes, options.maxBufferBytes / mostReads)
      let last: RawMessage | undefined
      let read: Read | undefined
      let messages: Array<Message> | undefined
      for (const raw of raws) {
        if (last === undefined || raw.partition !== last.partition || raw.topic !== last.topic) {
          last = raw
          read = readOf(raw, poll)
          messages = read && touch(read)
        }
        if (read === undefined) continue
        if (read.bytes >= batchBytes) {
          flush(read, messages!)
          messages = read.messages = []
        }
        append(read, messages!, raw)
      }
      for (const end of ends) {
        const ended = readOf(end, poll)
        if (ended === undefined) continue
        touch(ended)
        ended.end = end.offset
      }
      if (raws.length > 0) audit.mayHaveMissedAnError()
      for (const each of touched) flush(each, each.messages!)
    }

    const audit = yield* Audit.make<Read>(yield* acquireAdmin, options, {
      reads,
      fail: (read, error) => finish(read, Effect.fail(error)),
      restart: (read) => setRead(slotOf(read), read)
    })

    const consumer: Consumer.Consumer = yield* Consumer.open(driver, Properties.reader(options, fetchBytes), {
      statistics,
      messages: onMessages,
      // Below the level of debugging, at which the closing of an idle connection is told.
      line: ({ fac, severity }) => fac === "FAIL" && severity < 7 && options.onDisconnect?.(),
      refused: failAll,
      fatal: (failure) => failAll(fromFailure(failure, { action: "read" })),
      error: (failure) => {
        const error = fromFailure(failure, { action: "decode what the broker sent" })
        if (error.reason._tag === "Corrupt" || error.reason._tag === "Unsupported") failAll(error)
        else audit.now()
      }
    })

    yield* Effect.gen(function* () {
      yield* firstRead.await
      // Reads tend to start together.
      yield* pause(0)
      yield* learnLeaders(consumer, [...slots.keys()])
      hasLeaders = true
      consumer.betweenPolls(reassign)
    }).pipe(Effect.forkScoped)

    const whenClosed = (): KafkaError => fromFailure(closed, { action: "read" })
    yield* Effect.addFinalizer(() => Effect.sync(() => failAll(whenClosed())))

    return {
      read: ({ topic, partition }, { offset: from }, { deliver, demand }) =>
        Effect.callback<never, KafkaError>((resume) => {
          if (consumer.isClosed()) return resume(Effect.fail(whenClosed()))
          const read: Read = {
            topic,
            partition,
            deliver,
            demand,
            resume,
            firstPoll: Infinity,
            next: from,
            caughtUp: false,
            batches: 0,
            messages: undefined,
            bytes: 0,
            end: -1
          }
          const slot = slotOf(read)
          const unwatch = demand?.watch(() => {
            if (demand.room > 0 && waiting.get(slot) === read) setRead(slot, read)
          })
          setRead(slot, read)
          return Effect.sync(() => {
            unwatch?.()
            if (waiting.get(slot) === read) waiting.delete(slot)
            stop(read)
          })
        })
    } satisfies Port.Reader
  }).pipe(allOrNothing)

/** Connects a Reader. */
export const make = (
  driver: Driver,
  acquireAdmin: Port.Client<Admin>,
  options: Port.ReaderOptions
): Port.Client<Port.Reader> => FetchSize.adapt(options, (sizing) => connect(driver, acquireAdmin, options, sizing))
