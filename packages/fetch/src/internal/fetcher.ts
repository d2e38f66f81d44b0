/** The fetch loop for one broker: one Fetch at a time counts, and it is for all the partitions read from there. */
import type { ReaderOptions } from "@effect-sarama/core/Port"
import { fetchV13 } from "@platformatic/kafka"
import { undecodable } from "./batches.ts"
import { Chunks } from "./bytes.ts"
import { codeName, type Failure, refusal } from "./failures.ts"
import { apis, type Link } from "./link.ts"
import { Links } from "./links.ts"
import type { Outcome, Read } from "./read.ts"
import { type Asked, compose, type Limits } from "./request.ts"
import { type FetchResponse, parse } from "./response.ts"
import type { Cancel, Runtime } from "./runtime.ts"

/** What a Fetcher needs from its Reader. */
export interface Owner {
  readonly options: ReaderOptions
  readonly runtime: Runtime
  readonly limits: () => Limits
  /** Takes a read away, to look its leader up again. */
  readonly relocate: (read: Read, why: string) => void
}

interface Flight {
  readonly link: Link
  readonly asked: Asked
  readonly sentAt: number
  readonly waitMs: number
  /** How long to give it before taking it for parked. */
  readonly patienceMs: number
  readonly bytesRead: number
}

/** When reads start faster than connections come free, Fetches wait only briefly, until none has started for `calmMs`. */
const shortWaitMs = 5
const calmMs = 100
/** More than a handshake: an answer is arriving. */
const answeringBytes = 32 * 1024

export class Fetcher {
  /** Those served longest ago come first, since the broker fills a response in the order asked. */
  readonly reads: Set<Read> = new Set()
  private readonly owner: Owner
  private readonly links: Links
  private flight: Flight | undefined
  /** Whether a read has been added since the last Fetch was sent. */
  private joined = false
  private throttledUntil = -Infinity
  private hurriedUntil = -Infinity
  private immediate: NodeJS.Immediate | undefined
  private cancelTimer: Cancel | undefined
  /** A partition with this many bytes buffered is left out of the next Fetch. More would outlive V8's young generation. */
  private enoughBytes = Infinity
  /** The reads that were not due when the last Fetch was sent. */
  private readonly leftOut = new Set<Read>()
  private resumedAt = -Infinity

  constructor(owner: Owner, open: () => Link) {
    this.owner = owner
    this.links = new Links(open)
  }

  /** How long ago the answer to the current Fetch was due. */
  get overdueMs(): number {
    return this.flight === undefined ? 0 : this.owner.runtime.now() - this.flight.sentAt - this.flight.waitMs
  }

  add(read: Read): void {
    this.reads.add(read)
    this.joined = true
    const now = this.owner.runtime.now()
    if (now < Math.max(this.hurriedUntil, this.links.nextReconnectAt)) this.hurriedUntil = now + calmMs
    this.soon()
  }

  /** Hears that a read's demand has changed. */
  wake(read: Read): void {
    if (this.flight !== undefined && !this.leftOut.has(read)) return
    if (
      read.dueAt(this.enoughBytes) === -Infinity ||
      (this.cancelTimer === undefined && read.dueAt(this.enoughBytes) < Infinity)
    )
      this.soon()
  }

  /** Closes the connections; a later `add` opens them again. */
  close(): void {
    clearImmediate(this.immediate)
    this.cancelTimer?.()
    this.links.close()
    this.immediate = this.cancelTimer = this.flight = undefined
  }

  // Reads tend to start together, and one Fetch should name them all.
  private soon(): void {
    this.immediate ??= setImmediate(() => {
      this.immediate = undefined
      this.advance()
    })
  }

  private advance(): void {
    this.cancelTimer?.()
    this.cancelTimer = undefined
    const delay = this.sendAt() - this.owner.runtime.now()
    if (delay <= 0) this.send()
    else if (delay < Infinity) {
      this.cancelTimer = this.owner.runtime.after(delay, () => {
        this.cancelTimer = undefined
        this.soon()
      })
    }
  }

  private sendAt(): number {
    const { flight } = this
    if (this.reads.size === 0) return Infinity
    const earliest = Math.max(this.throttledUntil, this.links.availableAt)
    if (flight === undefined) return Math.max(earliest, this.firstDueAt(this.reads))
    const mayBeParked = flight.waitMs > shortWaitMs && flight.link.bytesRead - flight.bytesRead < answeringBytes
    const wantedAt = this.joined ? -Infinity : this.firstDueAt(this.leftOut)
    return mayBeParked ? Math.max(earliest, wantedAt, flight.sentAt + flight.patienceMs) : Infinity
  }

  private firstDueAt(reads: ReadonlySet<Read>): number {
    let first = Infinity
    for (const read of reads) if (this.reads.has(read)) first = Math.min(first, read.dueAt(this.enoughBytes))
    return first
  }

  private send(): void {
    const { options, runtime } = this.owner
    const limits = this.owner.limits()
    const now = runtime.now()
    this.enoughBytes = Math.min(limits.partition / 2, limits.share)
    const isDue = (read: Read): boolean => read.dueAt(this.enoughBytes) <= now
    if ([...this.leftOut].some(isDue)) this.resumedAt = now
    this.leftOut.clear()
    for (const read of this.reads) if (!isDue(read)) this.leftOut.add(read)
    this.joined = false
    const { asked, hasBacklog, mayPark, topics } = compose(this.reads, limits, isDue)
    if (asked.size === 0) return this.soon()
    // A read that is left out tends to be back as soon as the last one was, and then needs a free connection.
    const backInMs = this.leftOut.size > 0 ? Math.ceil(Math.max(shortWaitMs, now - this.resumedAt)) : Infinity
    const waitMs = mayPark ? Math.min(options.maxWaitMs, now < this.hurriedUntil ? shortWaitMs : backInMs) : 0
    const link = this.links.take(now)
    const { bytesRead } = link
    const flight: Flight = { link, asked, sentAt: runtime.now(), waitMs, patienceMs: hasBacklog ? 250 : 2, bytesRead }
    this.flight = flight
    const minBytes = Math.min(options.minBytes, limits.response)
    const isolation = options.isolation === "read_committed" ? 1 : 0
    const request = () => fetchV13.createRequest(waitMs, minBytes, limits.response, isolation, 0, -1, topics, [], "")
    link.request<Chunks>(
      (connection, done) =>
        connection.send(
          apis.fetch.key,
          apis.fetch.version,
          request,
          (_id, _key, _version, reader) => new Chunks(reader.buffer.buffers),
          true,
          true,
          done
        ),
      (body) => this.landed(flight, () => this.onAnswer(flight, body)),
      (failure) => this.landed(flight, () => this.onFailure(failure))
    )
    if (this.leftOut.size > 0) this.advance()
  }

  private landed(flight: Flight, handle: () => void): void {
    try {
      if (flight !== this.flight) return
      this.flight = undefined
      handle()
    } catch (defect) {
      for (const read of Array.from(this.reads)) read.die(defect)
    } finally {
      if (this.flight === undefined || this.joined || this.leftOut.size > 0) this.soon()
    }
  }

  private onFailure({ error, lasting }: Failure): void {
    for (const read of Array.from(this.reads)) {
      if (lasting) read.fail(error)
      else this.owner.relocate(read, error.message)
    }
    this.owner.options.onDisconnect?.()
  }

  private onAnswer(flight: Flight, body: Chunks): void {
    let response: FetchResponse
    try {
      response = parse(body)
    } catch (error) {
      return this.onFailure({ error: undecodable("the broker's answer to a Fetch", error), lasting: true })
    }
    if (response.throttleMs > 0) this.throttledUntil = this.owner.runtime.now() + response.throttleMs
    const outcomes = this.apply(flight, response)
    // With more to come, the broker prepares it while these are handled; otherwise they should not wait for a request.
    if (outcomes.some(([read]) => read.behind)) this.advance()
    for (const [read, outcome] of outcomes) read.deliver(outcome)
    body.release()
  }

  private apply({ asked }: Flight, response: FetchResponse): Array<readonly [Read, Outcome]> {
    const outcomes: Array<readonly [Read, Outcome]> = []
    const refuse = (read: Read, code: number): void => {
      const error = refusal(read.of, read.place.offset, code)
      if (error === undefined) this.owner.relocate(read, `The broker answers ${codeName(code)}.`)
      else outcomes.push([read, [error]])
    }
    const { share } = this.owner.limits()
    let isEmptySoFar = true
    for (const answer of response.partitions) {
      const hadRoom = isEmptySoFar
      isEmptySoFar &&= answer.size === 0
      const partitions = asked.get(answer.topicId)
      const entry = partitions?.get(answer.partition)
      partitions?.delete(answer.partition)
      if (entry === undefined) continue
      const { offset, read } = entry
      // Meanwhile it may have stopped, or have been to another broker and back.
      if (!this.reads.has(read) || read.place.offset !== offset || read.leader?.topic.id !== answer.topicId) continue
      if (answer.errorCode !== 0) {
        refuse(read, answer.errorCode)
        continue
      }
      const outcome = read.accept(response.body, answer, this.owner.options.isolation, share, hadRoom)
      if (outcome !== undefined) outcomes.push([read, outcome])
      // One that gets nothing though there is room has had its turn too, or it could keep the others out for ever.
      else if (!hadRoom) continue
      this.reads.delete(read)
      this.reads.add(read)
    }
    // A throttled response names no partition.
    if (response.errorCode === 0 && response.throttleMs > 0) return outcomes
    for (const partitions of asked.values()) {
      for (const { read } of partitions.values()) if (this.reads.has(read)) refuse(read, response.errorCode || -1)
    }
    return outcomes
  }
}
