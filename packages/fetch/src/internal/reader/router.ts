/** Keeps each read with the Fetcher of the broker that serves its partition. */
import { backoffMs } from "@effect-sarama/core/internal/shared/backoff"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import { label, type TopicPartition } from "@effect-sarama/core/Partition"
import type { Io, Place, ReaderOptions, Receiver } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import type { Cluster } from "../cluster/cluster.ts"
import { type Address, addressLabel, type Client } from "../cluster/connection.ts"
import type { Leader } from "../cluster/metadata.ts"
import { Delivery } from "./delivery.ts"
import { Fetcher, type Owner } from "./fetcher.ts"
import { Read } from "./read.ts"
import type { Limits } from "./request.ts"

/** How long a partition may be unknown before that is believed; a broker can be late to hear of a new one. */
const missingGraceMs = 5000
/** A response is handled in one turn of the event loop, and a larger one falls out of the processor's cache. */
const maxResponseBytes = 4 * 1024 * 1024
const tickMs = 1000
/** How late an answer is when other brokers are asked for a new leader, and when that counts as an outage. */
const lateMs = { lookUp: 2000, outage: 5000 }
/** With their pauses these take most of a second, which is more than an ordinary change of leader does. */
const failuresBeforeOutage = 5
/** How often a follower is checked for being in sync, and how long all are avoided after one has failed. */
const followerMs = { check: 10_000, avoid: 60_000 }

const closedError = (): KafkaError.KafkaError =>
  KafkaError.make({ _tag: "InvalidState", message: "The reader is closed." })

const topicsOf = (reads: ReadonlyArray<Read>): Array<string> => [...new Set(reads.map(({ of }) => of.topic))]

export class Router implements Owner {
  readonly options: ReaderOptions
  readonly client: Client
  private readonly metadata: Cluster["metadata"]
  private readonly fork: (effect: Effect.Effect<unknown>) => void
  private readonly reads = new Map<string, Read>()
  private readonly fetchers = new Map<string, Fetcher>()
  /** Reads that are out of range by one broker's word, until the others have been asked. */
  private readonly unconfirmed = new Map<Read, { readonly leader: Leader; readonly why: string }>()
  private readonly memory: { spareBytes: number }
  private readonly ticker = setInterval(() => this.tick(), tickMs)
  /** The memory is shared out by this, so that a share does not grow while some reads are between two starts. */
  private mostReads = 0
  private lookUp: { readonly at: number; readonly timer: NodeJS.Timeout } | "running" | undefined
  private lookedUpAt = performance.now()
  private isConfirming = false
  private avoidFollowersUntil = -Infinity
  private quietUntil = -Infinity
  private closed = false

  constructor(options: ReaderOptions, { client, metadata }: Cluster, fork: Router["fork"]) {
    this.options = options
    this.client = client
    this.metadata = metadata
    this.fork = fork
    this.memory = { spareBytes: options.maxBufferBytes }
  }

  get rack(): string {
    return performance.now() < this.avoidFollowersUntil ? "" : (this.client.settings.rack ?? "")
  }

  read({ partition, topic }: TopicPartition, from: Place, receiver: Receiver): Io<never> {
    return Effect.callback<never, KafkaError.KafkaError>((resume) => {
      if (this.closed) return resume(Effect.fail(closedError()))
      const of = { topic, partition }
      const replaced = this.reads.get(label(of))
      if (replaced !== undefined) this.stop(replaced)
      const delivery = new Delivery(from, receiver, this.memory, {
        onDemand: () => this.fetcherOf(read)?.wake(read),
        onEnd: (cause) => {
          this.stop(read)
          resume(Effect.failCause(cause))
        }
      })
      const read: Read = new Read(of, delivery)
      this.reads.set(label(of), read)
      this.mostReads = Math.max(this.mostReads, this.reads.size)
      const leader = this.metadata.leader(of)
      if (leader === undefined) this.scheduleLookUp(0)
      else this.assign(read, leader)
      return Effect.sync(() => this.stop(read))
    })
  }

  limits(): Limits {
    let busy = 0
    for (const fetcher of this.fetchers.values()) if (fetcher.reads.size > 0) busy++
    const { maxBufferBytes, partitionFetchBytes } = this.options
    return {
      // One response is being delivered while the next arrives.
      response: Math.max(1, Math.min(maxResponseBytes, Math.floor(maxBufferBytes / (busy + 1)))),
      share: Math.floor(maxBufferBytes / this.mostReads),
      partition: partitionFetchBytes
    }
  }

  relocate(read: Read, error?: KafkaError.KafkaError): void {
    if (!read.delivery.active) return
    const now = performance.now()
    if (read.follower !== undefined && read.failures > 0) this.avoidFollowersUntil = now + followerMs.avoid
    if (read.broker !== undefined) read.leader!.isStale = true
    this.move(read, undefined)
    if (error !== undefined && ++read.failures >= failuresBeforeOutage) this.reportOutage(read, error)
    this.scheduleLookUp(backoffMs(read.failures))
  }

  redirect(read: Read, follower: number): void {
    const address = this.metadata.brokers.get(follower)
    if (address === undefined) return this.relocate(read, read.error("its replica in this rack is not known"))
    this.move(read, address)
    read.follower = follower
  }

  outOfRange(read: Read, why: string, leader: Leader = read.leader!): void {
    if (read.follower !== undefined) return this.relocate(read, read.error(`a follower says that ${why}`))
    this.move(read, undefined)
    this.unconfirmed.set(read, { leader, why })
    this.confirm()
  }

  close(): void {
    this.closed = true
    clearInterval(this.ticker)
    if (typeof this.lookUp === "object") clearTimeout(this.lookUp.timer)
    for (const fetcher of this.fetchers.values()) fetcher.close()
    for (const read of Array.from(this.reads.values())) read.delivery.fail(closedError())
  }

  private stop(read: Read): void {
    if (!read.delivery.active) return
    read.delivery.close()
    this.move(read, undefined)
    this.reads.delete(label(read.of))
    this.unconfirmed.delete(read)
  }

  private fetcherOf({ broker }: Read): Fetcher | undefined {
    return broker === undefined ? undefined : this.fetchers.get(broker)
  }

  private move(read: Read, to: Address | undefined): void {
    this.fetcherOf(read)?.reads.delete(read)
    read.follower = undefined
    read.broker = to && addressLabel(to)
    if (to !== undefined) this.fetchers.getOrInsertComputed(read.broker!, () => new Fetcher(this, to)).add(read)
  }

  private assign(read: Read, leader: Leader): void {
    const { id } = leader.topic
    if (id !== undefined && id !== (read.place.topicId ?? id)) {
      read.delivery.rewind()
      this.move(read, undefined)
      return this.outOfRange(read, "the topic was deleted and created again", leader)
    }
    const { broker, follower } = read
    const isServed = follower === undefined ? broker === addressLabel(leader.address) : leader.isr.includes(follower)
    const stays = isServed && read.leader?.topic === leader.topic
    read.follow(leader, this.client.maxVersions)
    if (!stays) this.move(read, leader.address)
  }

  /** Lateness is counted in ticks, so that a blocked event loop is not taken for a silent broker. */
  private tick(): void {
    const states = new Map(this.fetchers.entries().map(([broker, fetcher]) => [broker, fetcher.progress()]))
    let refreshMs = this.client.tuning.refreshIntervalMs
    for (const read of Array.from(this.reads.values())) {
      const state = read.broker === undefined ? "late" : states.get(read.broker)
      if (state === "slow") read.delivery.reportSlow()
      if (state === "answering" || state === "slow") read.lateMs = 0
      else if (state === "late") read.lateMs += tickMs
      if (read.follower !== undefined) refreshMs = Math.min(refreshMs, followerMs.check)
      // A leader that is frozen or cut off reports nothing, so only another broker can say that it was replaced.
      if (state === "late" && read.lateMs >= lateMs.lookUp && read.broker !== undefined) refreshMs = 0
      if (read.lateMs > lateMs.outage) this.reportOutage(read, read.silence(this.client.settings))
    }
    if (performance.now() - this.lookedUpAt >= refreshMs) this.scheduleLookUp(0, true)
  }

  private reportOutage(read: Read, error: KafkaError.KafkaError): void {
    if (performance.now() >= this.quietUntil) {
      this.quietUntil = performance.now() + 10_000
      this.fork(Effect.logWarning(`${error.message} DirectFetch keeps trying.`))
    }
    read.delivery.setOutage(error)
  }

  private confirm(): void {
    if (this.isConfirming || this.unconfirmed.size === 0) return
    this.isConfirming = true
    const asked = [...this.unconfirmed]
    this.fork(
      Effect.map(this.metadata.confirm(topicsOf(asked.map(([read]) => read))), (isCurrent) => {
        for (const [read, { leader, why }] of asked) {
          if (!this.unconfirmed.delete(read)) continue
          if (isCurrent(read.of, leader)) read.delivery.fail(read.outOfRange(why))
          else this.relocate(read, read.error("the brokers do not agree on its leader"))
        }
        this.isConfirming = false
        this.confirm()
      })
    )
  }

  private scheduleLookUp(delayMs: number, elsewhere: boolean = false): void {
    const at = performance.now() + delayMs
    if (this.closed || this.lookUp === "running" || (this.lookUp !== undefined && this.lookUp.at <= at)) return
    clearTimeout(this.lookUp?.timer)
    this.lookUp = { at, timer: setTimeout(() => this.runLookUp(elsewhere), delayMs) }
  }

  private runLookUp(elsewhere: boolean): void {
    const reads = [...this.reads.values()]
    this.lookUp = reads.length === 0 ? undefined : "running"
    if (reads.length === 0) return
    const isOpen = (read: Read): boolean => read.delivery.active && !this.unconfirmed.has(read)
    const finish = (errorOf: (read: Read) => KafkaError.KafkaError | undefined): void => {
      this.lookUp = undefined
      this.lookedUpAt = performance.now()
      for (const read of reads) {
        const error = isOpen(read) ? errorOf(read) : undefined
        // A read that is being served goes on until its own broker objects.
        if (error !== undefined && read.broker === undefined) this.retryOrFail(read, error)
      }
      // Reads that started meanwhile.
      for (const read of this.reads.values()) {
        if (read.broker === undefined && isOpen(read)) this.scheduleLookUp(backoffMs(read.failures))
      }
    }
    this.fork(
      Effect.match(this.metadata.refresh(topicsOf(reads), elsewhere || reads.some(({ failures }) => failures > 1)), {
        onFailure: (error) => finish(() => error),
        onSuccess: (codeOf) =>
          finish((read) => {
            const leader = this.metadata.leader(read.of)
            if (leader === undefined) return read.refusal(codeOf(read.of))
            read.missingSince = undefined
            if (read.broker === undefined) read.topicSeenAt = Infinity
            this.assign(read, leader)
            return undefined
          })
      })
    )
  }

  private retryOrFail(read: Read, error: KafkaError.KafkaError): void {
    const now = performance.now()
    read.missingSince = error.reason._tag === "UnknownTopic" ? (read.missingSince ?? now) : undefined
    if (error.isRetryable || now - (read.missingSince ?? -Infinity) < missingGraceMs) this.relocate(read, error)
    else read.delivery.fail(error)
  }
}
