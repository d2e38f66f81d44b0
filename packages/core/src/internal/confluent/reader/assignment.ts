/**
 * One assignment of a read's partition, which turns polled records into batches. librdkafka checks the leader epoch
 * only once it has fetched, and the binding takes none with an offset. So an assignment starts at the record before the
 * place, and compares. What runs for each message is plain loops.
 */
import * as Effect from "effect/Effect"
import type { Header, Message } from "../../../Message.ts"
import type * as Port from "../../../Port.ts"
import type { RawHeader, RawMessage } from "../native/binding.ts"
import { madeAgain, type Read } from "./read.ts"

/** What an assignment needs of its native client. */
export interface Source {
  readonly isolation: Port.ReaderOptions["isolation"]
  /** The size at which a batch ends. */
  readonly batchBytes: () => number
  readonly highWaterMark: (read: Read) => number
  /** The client's fetches carry this epoch or a later one, which a leader from before it refuses. */
  readonly leaderEpoch: (read: Read) => number
  readonly topicId: (topic: string) => string | undefined
  /** The client's metadata is for a topic that has since been made again. */
  readonly outdated: (topic: string) => void
}

// The heap and native memory that a message, a Buffer and a header take beyond their bytes.
const messageOverhead = 100
const bufferOverhead = 200
const headerOverhead = 100

const noHeaders: ReadonlyArray<Header> = Object.freeze([])
const truncated = "whose log was truncated below that offset and has grown again"

const toHeader = (raw: RawHeader): Header => {
  const name = Object.keys(raw)[0]
  // The binding assigns the value to the name, which for this one sets the prototype.
  return name === undefined ? ["__proto__", Object.getPrototypeOf(raw) as Buffer] : [name, raw[name]!]
}

const toMessage = ({ topic, partition }: Read, raw: RawMessage): Message => ({
  topic,
  partition,
  offset: raw.offset,
  timestamp: raw.timestamp,
  key: raw.key,
  value: raw.value,
  headers: raw.headers === undefined ? noHeaders : raw.headers.map(toHeader)
})

const memoryOf = ({ key, value, headers }: Message): number => {
  let bytes = messageOverhead
  if (key !== null) bytes += key.length + bufferOverhead
  if (value !== null) bytes += value.length + bufferOverhead
  for (let i = 0; i < headers.length; i++) {
    bytes += headers[i]![0].length + headers[i]![1].length + bufferOverhead + headerOverhead
  }
  return bytes
}

export class Assignment {
  readonly read: Read
  readonly startOffset: number
  /** The first poll whose messages are for it; earlier ones may be from before a stop. */
  firstPoll = Infinity
  /** Whether librdkafka has given it a record, and so checks each new leader's log itself. */
  hasFetched = false
  /** How many of librdkafka's statistics have come since it began; the first may be from before that. */
  reports = 0
  /** A poll has failed since it began, and the binding drops the ends of logs that such a poll brought. */
  mayHaveMissedEnd = false
  private readonly source: Source
  private readonly version: number
  private readonly knownEpoch: number
  private readonly previous: Port.Place["previous"]
  private isAtPlace = false
  private isPreviousMissing: boolean
  private messages: Array<Message> = []
  private leaderEpoch: number | undefined
  private bytes = 0
  private batchBytes = 0
  private end = -1

  constructor(read: Read, source: Source) {
    this.read = read
    this.source = source
    this.version = read.version
    this.knownEpoch = source.leaderEpoch(read)
    this.previous = read.previousRecord === "expired" ? undefined : read.place.previous
    this.isPreviousMissing = this.previous !== undefined
    this.startOffset = this.previous?.offset ?? read.place.offset
  }

  get isCurrent(): boolean {
    return this.version === this.read.version
  }

  /** Begins a poll's part for this partition, which `flush` ends. */
  begin(): void {
    const { place, topic } = this.read
    const topicId = this.source.topicId(topic) ?? place.topicId
    if (this.isCurrent && topicId !== (place.topicId ?? topicId)) this.read.enter("checking")
    this.isAtPlace &&= this.isCurrent
    this.batchBytes = this.source.batchBytes()
  }

  add(raw: RawMessage): void {
    if (raw.leaderEpoch !== this.leaderEpoch || this.bytes >= this.batchBytes) {
      if (this.messages.length > 0) this.flush()
      this.leaderEpoch = raw.leaderEpoch
    }
    if (!this.isAtPlace && !(this.isAtPlace = this.reachesPlace(raw))) return
    const message = toMessage(this.read, raw)
    this.bytes += memoryOf(message)
    this.messages.push(message)
  }

  /** librdkafka has fetched up to the last stable offset. */
  reachEnd(offset: number): void {
    if (this.isCurrent && this.lacksRequiredRecord) this.read.outOfRange(truncated)
    this.end = offset
  }

  private get lacksRequiredRecord(): boolean {
    return this.isPreviousMissing && this.read.previousRecord === "required"
  }

  /** Whether this record is the first to deliver. One that shows the log to be another ends the read. */
  private reachesPlace({ offset, leaderEpoch, timestamp }: RawMessage): boolean {
    const { previous, read } = this
    if (!this.isCurrent) return false
    this.hasFetched = true
    if (previous === undefined) return true
    const newer = (leaderEpoch ?? previous.leaderEpoch) - previous.leaderEpoch
    if (newer < 0) {
      // Epochs only grow along a log, but a deposed leader has the log as it was.
      if (this.knownEpoch < previous.leaderEpoch) read.enter("checking")
      else read.outOfRange(truncated)
    } else if (offset === previous.offset) {
      if (newer > 0) read.outOfRange(truncated)
      else if (timestamp === (read.previousTimestamp ?? timestamp)) {
        this.isPreviousMissing = false
        read.previousRecord = "likely"
      } else {
        // Before Kafka 3.1 a fetch names its topic, and so never hears of a new id.
        this.source.outdated(read.topic)
        read.outOfRange(madeAgain)
      }
    } else if (this.lacksRequiredRecord) read.outOfRange(truncated)
    else if (offset >= read.place.offset) return true
    // Only markers and aborted records lay between the previous record and the place.
    else if (offset >= read.firstOffset || (newer > 0 && this.source.isolation === "read_committed")) {
      read.outOfRange(truncated)
    }
    return false
  }

  flush(): void {
    const { bytes, end, leaderEpoch, messages, read } = this
    this.messages = []
    this.bytes = 0
    this.end = -1
    const last = messages.at(-1)
    if (this.isCurrent && last !== undefined && read.receiver.demand?.room === 0) read.enter("full")
    if (!this.isCurrent) return void (this.isAtPlace = false)

    const { offset: from, topicId } = read.place
    const next = Math.max(last === undefined ? from : last.offset + 1, end)
    const high = this.source.highWaterMark(read)
    // The end event follows only after a fetch that finds nothing, so the high-water mark is asked too.
    const caughtUp = end === next || high === next || (end >= 0 && high > next)
    if (next === from && (read.caughtUp || !caughtUp)) return
    let { previous } = read.place
    if (last !== undefined) {
      previous = leaderEpoch === undefined ? undefined : { offset: last.offset, leaderEpoch }
      read.previousTimestamp = last.timestamp
      read.previousRecord = "likely"
    }
    read.deliver({
      from,
      next,
      place: { offset: next, topicId: topicId ?? this.source.topicId(read.topic), previous },
      leaderEpoch: last && leaderEpoch,
      caughtUp,
      highWaterMark: Math.max(high, next),
      count: messages.length,
      bytes,
      messages: Effect.succeed(messages)
    })
  }
}
