/**
 * Sizes fetches by the memory that they take. librdkafka expands a whole response at once, and limits only its size on
 * the wire. Its queue counts values, but no keys or headers. Both limits are fixed when a client is made, so a Reader
 * starts with small fetches, and moves to another client once the traffic has shown what fits.
 */
import type { RawMessage } from "../native/binding.ts"
import type { Statistics } from "./statistics.ts"

/** The limits of one client. */
export interface Limits {
  readonly fetchBytes: number
  readonly queuedMessages: number
}

// What librdkafka allocates for each queued message, and what the binding makes of each header.
const messageOverhead = 400
const headerOverhead = 300

// About what a run of one byte compresses by.
const assumedExpansion = 1024

const mostQueued = 20_000
const mostPolled = 1000
const slowLinkMs = 300_000

/** What one Reader has learned of its traffic. */
export class FetchSize {
  /** The limits for the next client. */
  wanted: Limits
  /** How many messages to take in a poll. */
  pollSize = 16
  private readonly maxBufferBytes: number
  private keyAndHeaderBytes = 0
  private slowUntil = 0

  constructor(maxBufferBytes: number) {
    this.maxBufferBytes = maxBufferBytes
    this.wanted = this.limits(assumedExpansion)
  }

  private limits(expansion: number): Limits {
    const quarter = this.maxBufferBytes / 4
    return {
      fetchBytes: Math.min(this.maxBufferBytes / expansion, quarter),
      queuedMessages: Math.min(Math.ceil(quarter / (messageOverhead + this.keyAndHeaderBytes)), mostQueued)
    }
  }

  /** Learns from one message of a poll, and gives true if a client with these limits may queue too much. */
  polled(raws: ReadonlyArray<RawMessage>, { fetchBytes, queuedMessages }: Limits): boolean {
    const { key, value, headers = [] } = raws[raws.length >> 1]!
    let bytes = key?.length ?? 0
    for (const header of headers)
      for (const [name, { length }] of Object.entries(header)) bytes += name.length + length + 2
    const memory = messageOverhead + bytes + (value?.length ?? 0) + headers.length * headerOverhead
    this.pollSize = Math.min(Math.ceil(this.maxBufferBytes / 8 / memory), mostPolled)
    this.keyAndHeaderBytes += ((bytes - this.keyAndHeaderBytes) * raws.length) / (raws.length + this.pollSize)
    const fits = this.limits(this.maxBufferBytes / fetchBytes)
    if (fits.queuedMessages >= queuedMessages / 3) return false
    this.wanted = fits
    return true
  }

  /** Learns from a second's traffic, and gives true if a client with other limits would serve it much better. */
  reported(before: Statistics, now: Statistics, { fetchBytes, queuedMessages }: Limits): boolean {
    const count = now.rxmsgs - before.rxmsgs
    const memory = now.rxmsg_bytes - before.rxmsg_bytes + count * (messageOverhead + this.keyAndHeaderBytes)
    const fits = this.limits(memory / (now.rx_bytes - before.rx_bytes))
    // A trickle says little, and is served as well by any size.
    const isTooSmall =
      (fits.fetchBytes > 3 * fetchBytes && memory > 2 * fetchBytes) ||
      (fits.queuedMessages > 3 * queuedMessages && count > 2 * queuedMessages)
    const isTooLarge = fits.fetchBytes < fetchBytes / 2 && memory > this.maxBufferBytes
    if (!isTooLarge && !(isTooSmall && performance.now() > this.slowUntil)) return false
    this.wanted = fits
    return true
  }

  /** Keeps fetches small for a while, since librdkafka gives a whole response one time-out. True if they were large. */
  slowLink({ fetchBytes }: Limits): boolean {
    this.slowUntil = performance.now() + slowLinkMs
    this.wanted = this.limits(assumedExpansion)
    return fetchBytes > 2 * this.wanted.fetchBytes
  }
}
