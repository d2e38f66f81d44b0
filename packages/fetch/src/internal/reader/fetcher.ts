/** The fetch loop for one broker: one Fetch at a time counts, and it is for all the partitions read from there. */
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { ReaderOptions } from "@effect-sarama/core/Port"
import { type Chunks, undecodable } from "../bytes.ts"
import { type Address, type Client, Connection } from "../cluster/connection.ts"
import { apply, type Routing } from "./answers.ts"
import { Pool } from "./pool.ts"
import type { Read } from "./read.ts"
import { type Asked, compose, type Limits, topicsOf } from "./request.ts"
import { codecs, type FetchArgs, type FetchResponse, parse, Since } from "./response.ts"

/** What a Fetcher needs from its Reader. */
export interface Owner extends Routing {
  readonly options: ReaderOptions
  readonly client: Client
  /** Empty to read from leaders. */
  readonly rack: string
  readonly limits: () => Limits
}

/** A Fetch that has been sent. */
interface Pending {
  readonly connection: Connection
  readonly asked: ReadonlyArray<Asked>
  readonly sentAt: number
  /** How long the broker may park it. */
  readonly waitMs: number
  /** How long to give it before taking it for parked. */
  readonly patienceMs: number
  version: number
  seenBytes: number
}

/** When reads start faster than connections come free, Fetches wait only briefly, until none has started for `calmMs`. */
const shortWaitMs = 5
const calmMs = 100
/** Kafka 3.6 and 3.7 give tiered storage only the Fetch's wait, so one that must not park asks for no bytes instead. */
const remoteWaitMs = 4000
/** Nothing of a response is delivered until all of it is here, so on a slow link it is kept to what comes in this time. */
const transferMs = 2000
const responseBytes = { first: 256 * 1024, least: 32 * 1024 }
const maxSilenceMs = 64_000

const codecsByName = codecs.filter(({ version }) => version < Since.topicIds)

export class Fetcher {
  /** Those served longest ago come first, since the broker fills a response in the order asked. */
  readonly reads: Set<Read> = new Set()
  private readonly owner: Owner
  private readonly pool: Pool
  private pending: Pending | undefined
  /** Whether a read has been added since the last Fetch was sent. */
  private joined = false
  private hasAnswered = false
  private throttledUntil = -Infinity
  private hurriedUntil = -Infinity
  private immediate: NodeJS.Immediate | undefined
  private timer: NodeJS.Timeout | undefined
  /** A partition with this many bytes buffered is left out of the next Fetch. More would outlive V8's young generation. */
  private enoughBytes = Infinity
  /** The reads that were not due when the last Fetch was sent. */
  private readonly leftOut = new Set<Read>()
  private resumedAt = -Infinity
  private linkBytes = responseBytes.first
  /** Doubles each time that it runs out, in case the broker is only slow. */
  private silenceMs: number

  constructor(owner: Owner, address: Address) {
    this.owner = owner
    this.pool = new Pool(() => new Connection(owner.client, address))
    this.silenceMs = owner.client.tuning.silenceMs
  }

  /** Whether the broker has been heard from since the last call, and if not, whether it should have been. */
  progress(): "answering" | "slow" | "late" | "waiting" {
    const { hasAnswered, pending } = this
    this.hasAnswered = false
    if (pending === undefined) return hasAnswered ? "answering" : "waiting"
    const { seenBytes } = pending
    const { answerStartedAt = 0, receivedBytes = 0 } = pending.connection.channel ?? {}
    pending.seenBytes = receivedBytes
    if (hasAnswered) return "answering"
    if (receivedBytes > seenBytes) return performance.now() - answerStartedAt > 2 * transferMs ? "slow" : "answering"
    return performance.now() > pending.sentAt + pending.waitMs ? "late" : "waiting"
  }

  add(read: Read): void {
    this.reads.add(read)
    this.joined = true
    const now = performance.now()
    if (now < Math.max(this.hurriedUntil, this.pool.nextReconnectAt)) this.hurriedUntil = now + calmMs
    this.soon()
  }

  /** Hears that a read's demand has changed. */
  wake(read: Read): void {
    if (this.pending !== undefined && !this.leftOut.has(read)) return
    const dueAt = read.dueAt(this.enoughBytes)
    if (dueAt === -Infinity || (this.timer === undefined && dueAt < Infinity)) this.soon()
  }

  /** Closes the connections; a later `add` opens them again. */
  close(): void {
    clearImmediate(this.immediate)
    clearTimeout(this.timer)
    this.immediate = this.timer = this.pending = undefined
    this.pool.close()
  }

  // Reads tend to start together, and one Fetch should name them all.
  private soon(): void {
    this.immediate ??= setImmediate(() => {
      this.immediate = undefined
      this.advance()
    })
  }

  private advance(): void {
    clearTimeout(this.timer)
    this.timer = undefined
    const delay = this.sendAt() - performance.now()
    if (delay <= 0) this.send()
    else if (delay < Infinity) this.timer = setTimeout(() => this.soon(), delay)
  }

  private sendAt(): number {
    const { pending } = this
    if (this.reads.size === 0) return Infinity
    const earliest = Math.max(this.throttledUntil, this.pool.availableAt)
    if (pending === undefined) return Math.max(earliest, this.firstDueAt(this.reads))
    const mayBeParked = pending.waitMs > shortWaitMs && !pending.connection.channel?.receivedBytes
    const wantedAt = this.joined ? -Infinity : this.firstDueAt(this.leftOut)
    return mayBeParked ? Math.max(earliest, wantedAt, pending.sentAt + pending.patienceMs) : Infinity
  }

  private firstDueAt(reads: ReadonlySet<Read>): number {
    let first = Infinity
    for (const read of reads) if (this.reads.has(read)) first = Math.min(first, read.dueAt(this.enoughBytes))
    return first
  }

  /** The reads that are due. The others are noted as left out. */
  private takeDue(now: number): Array<Read> {
    const isDue = (read: Read): boolean => read.dueAt(this.enoughBytes) <= now
    if (this.leftOut.values().some(isDue)) this.resumedAt = now
    this.leftOut.clear()
    this.joined = false
    const due: Array<Read> = []
    for (const read of this.reads) {
      if (!isDue(read)) this.leftOut.add(read)
      else if (read.needsLookUp(now)) this.owner.relocate(read)
      else due.push(read)
    }
    return due
  }

  private send(): void {
    const { options, rack } = this.owner
    const limits = this.owner.limits()
    const maxBytes = Math.min(limits.response, this.linkBytes)
    const now = performance.now()
    this.enoughBytes = Math.min(limits.partition / 2, limits.share)
    const { asked, hasBacklog, mayPark } = compose(this.takeDue(now), { ...limits, response: maxBytes })
    if (asked.length === 0) return this.soon()
    // A read that is left out tends to be back as soon as the last one was, and then needs a free connection.
    const backInMs = this.leftOut.size > 0 ? Math.ceil(Math.max(shortWaitMs, now - this.resumedAt)) : Infinity
    const parkMs = Math.min(options.maxWaitMs, now < this.hurriedUntil ? shortWaitMs : backInMs)
    const waitMs = mayPark && !(hasBacklog && (parkMs < options.maxWaitMs || options.minBytes <= 1)) ? parkMs : 0
    const connection = this.pool.take(now)
    const patienceMs = hasBacklog ? 250 : 2
    const pending: Pending = { connection, asked, sentAt: now, waitMs, patienceMs, version: 0, seenBytes: 0 }
    this.pending = pending
    const minBytes = waitMs === 0 ? 0 : Math.min(options.minBytes, maxBytes)
    const isolation = options.isolation === "read_committed" ? 1 : 0
    connection
      .request(
        asked.every(({ topic }) => topic.id !== undefined) ? codecs : codecsByName,
        (version): FetchArgs => {
          pending.version = version
          return [waitMs || remoteWaitMs, minBytes, maxBytes, isolation, 0, -1, topicsOf(asked, version), [], rack]
        },
        waitMs + this.silenceMs
      )
      .then(
        (body) => this.settle(pending, () => this.onAnswer(pending, body)),
        (error: KafkaError) => this.settle(pending, () => this.onFailure(pending, error))
      )
    if (this.leftOut.size > 0) this.advance()
  }

  private settle(pending: Pending, handle: () => void): void {
    try {
      if (pending !== this.pending) return
      this.pending = undefined
      handle()
    } catch (defect) {
      for (const read of Array.from(this.reads)) read.delivery.die(defect)
    } finally {
      if (this.reads.size > 0 && (this.pending === undefined || this.joined || this.leftOut.size > 0)) this.soon()
    }
  }

  private onFailure({ sentAt, waitMs }: Pending, error: KafkaError): void {
    if (performance.now() - sentAt >= waitMs + this.silenceMs && this.silenceMs < maxSilenceMs) this.silenceMs *= 2
    this.linkBytes = Math.min(this.linkBytes, responseBytes.first)
    // What broke this connection has probably broken the others, and each would take as long to notice.
    this.pool.close()
    for (const read of Array.from(this.reads)) {
      if (error.isRetryable) this.owner.relocate(read, error)
      else read.delivery.fail(error)
    }
    this.owner.options.onDisconnect?.()
  }

  private onAnswer(pending: Pending, body: Chunks): void {
    const { client, options } = this.owner
    let response: FetchResponse
    try {
      response = parse(body, pending.version)
    } catch (error) {
      return this.onFailure(pending, undecodable("the broker's answer to a Fetch", error))
    }
    const now = performance.now()
    this.hasAnswered = true
    this.silenceMs = client.tuning.silenceMs
    if (response.throttleMs > 0) this.throttledUntil = now + response.throttleMs
    if (body.length >= responseBytes.least / 2) {
      const bytesPerMs = body.length / (now - pending.connection.channel!.answerStartedAt)
      this.linkBytes = Math.max(responseBytes.least, Math.floor(bytesPerMs * transferMs))
    }
    const outcomes = apply(response, pending, this.reads, this.owner, options.isolation, this.owner.limits().share)
    // With more to come, the broker prepares it while these are handled; otherwise they should not wait for a request.
    if (outcomes.some(([read]) => read.behind)) this.advance()
    for (const [read, outcome] of outcomes) read.deliver(outcome)
    body.release()
  }
}
