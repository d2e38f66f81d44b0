/** Keeps each read with the Fetcher of its partition's leader. */
import * as KafkaError from "@effect-sarama/core/KafkaError"
import { label, type TopicPartition } from "@effect-sarama/core/Partition"
import type { Io, ReaderOptions, Receiver } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import { codeName, type Failure, outOfRange, refusal, unknownTopic } from "./failures.ts"
import { Fetcher, type Owner } from "./fetcher.ts"
import { type Address, addressLabel, type Link } from "./link.ts"
import { type Leader, type Metadata, unknownPartitionCode, type Verdict } from "./metadata.ts"
import { type Host, Read, type Stop } from "./read.ts"
import type { Limits } from "./request.ts"
import type { Cancel, Runtime } from "./runtime.ts"
import type { Tuning } from "./tuning.ts"

/** How long a partition may be unknown before that is believed; a broker can be late to hear of a new one. */
const missingGraceMs = 5000
/** A response is handled in one turn of the event loop, and a larger one falls out of the processor's cache. */
const maxResponseBytes = 4 * 1024 * 1024
const patrolMs = 2000
const failuresBeforeWarning = 4

/** The pause before another attempt. */
export const backoffMs = (failures: number): number => Math.min(1000, 10 * 2 ** failures)

const isOutOfRange = (cause: Cause.Cause<KafkaError.KafkaError>): boolean =>
  cause.reasons.some((each) => Cause.isFailReason(each) && each.error.reason._tag === "OutOfRange")

const closedError = (): KafkaError.KafkaError =>
  KafkaError.make({ _tag: "InvalidState", message: "The reader is closed." })

export class Router implements Owner {
  readonly options: ReaderOptions
  readonly runtime: Runtime
  private readonly tuning: Tuning
  private readonly metadata: Metadata
  private readonly open: (address: Address) => Link
  private readonly reads = new Map<string, Read>()
  /** A partition that is held back is not being read, yet it still has its part of the memory. */
  private mostReads = 0
  /** Where each partition's last read stopped, so that a truncation between two reads is noticed too. */
  private readonly stops = new Map<string, Stop>()
  private readonly fetchers = new Map<string, Fetcher>()
  private lookUp: { readonly at: number; readonly cancel: Cancel } | "running" | undefined
  private lookedUpAt: number
  private closed = false
  private readonly host: Host

  constructor(
    options: ReaderOptions,
    tuning: Tuning,
    runtime: Runtime,
    metadata: Metadata,
    open: (address: Address) => Link
  ) {
    this.options = options
    this.tuning = tuning
    this.runtime = runtime
    this.metadata = metadata
    this.open = open
    this.lookedUpAt = runtime.now()
    this.host = {
      now: runtime.now,
      spareBytes: options.maxBufferBytes,
      onDemand: (read) => read.leader && this.fetchers.get(addressLabel(read.leader.address))?.wake(read)
    }
    this.patrol()
  }

  read({ partition, topic }: TopicPartition, from: number, receiver: Receiver): Io<never> {
    return Effect.callback<never, KafkaError.KafkaError>((resume) => {
      if (this.closed) return resume(Effect.fail(closedError()))
      const of = { topic, partition }
      const key = label(of)
      const replaced = this.reads.get(key)
      if (replaced !== undefined) this.stop(replaced)
      const read: Read = new Read(of, from, this.stops.get(key), receiver, this.host, (cause) => {
        this.stop(read)
        // Whoever reads next has been told, and has chosen an offset in the new log.
        if (isOutOfRange(cause)) this.stops.delete(key)
        resume(Effect.failCause(cause))
      })
      this.reads.set(key, read)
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

  relocate(read: Read, why: string): void {
    if (!read.active) return
    if (read.leader !== undefined) read.leader.doubted = true
    this.detach(read)
    if (++read.failures > failuresBeforeWarning) this.runtime.warn(`Cannot read ${label(read.of)}. ${why}`)
    this.scheduleLookUp(backoffMs(read.failures))
  }

  close(): void {
    this.closed = true
    this.metadata.close()
    for (const fetcher of this.fetchers.values()) fetcher.close()
    for (const read of Array.from(this.reads.values())) read.fail(closedError())
  }

  private stop(read: Read): void {
    if (!read.active) return
    read.close()
    this.detach(read)
    this.reads.delete(label(read.of))
    this.stops.set(label(read.of), read.stop)
  }

  private detach(read: Read): void {
    if (read.leader !== undefined) this.fetchers.get(addressLabel(read.leader.address))?.reads.delete(read)
    read.leader = undefined
  }

  private assign(read: Read, leader: Leader): void {
    const { offset, topicId } = read.place
    if (topicId !== undefined && topicId !== leader.topic.id) {
      if (offset > 0) return read.fail(outOfRange(read.of, offset, "the topic was deleted and created again"))
      read.place = { offset, epoch: -1, topicId: undefined }
    }
    read.missingSince = undefined
    const key = addressLabel(leader.address)
    const stays = read.leader?.topic === leader.topic && addressLabel(read.leader.address) === key
    if (!stays) this.detach(read)
    read.leader = leader
    if (stays) return
    const fetcher = this.fetchers.getOrInsertComputed(key, () => new Fetcher(this, () => this.open(leader.address)))
    fetcher.add(read)
  }

  /** A leader that is frozen or cut off reports nothing, so only another broker can say that it was replaced. */
  private patrol(): void {
    let late = false
    for (const fetcher of this.fetchers.values()) {
      if (fetcher.overdueMs < patrolMs) continue
      if (fetcher.reads.size === 0) fetcher.close()
      else late = true
    }
    if (late || this.runtime.now() - this.lookedUpAt >= this.tuning.refreshIntervalMs) this.scheduleLookUp(0, true)
    this.runtime.after(Math.min(patrolMs, this.tuning.refreshIntervalMs), () => this.patrol())
  }

  private scheduleLookUp(delayMs: number, elsewhere: boolean = false): void {
    const at = this.runtime.now() + delayMs
    if (this.lookUp === "running" || (this.lookUp !== undefined && this.lookUp.at <= at)) return
    this.lookUp?.cancel()
    this.lookUp = { at, cancel: this.runtime.after(delayMs, () => this.runLookUp(elsewhere)) }
  }

  private runLookUp(elsewhere: boolean): void {
    const reads = [...this.reads.values()]
    this.lookUp = undefined
    if (reads.length === 0 || this.closed) return
    this.lookUp = "running"
    const finish = (settle: (read: Read) => void): void => {
      this.lookUp = undefined
      this.lookedUpAt = this.runtime.now()
      for (const read of reads) if (read.active) settle(read)
      // Reads that started or lost their leader meanwhile.
      for (const read of this.reads.values()) {
        if (read.leader === undefined) this.scheduleLookUp(read.failures === 0 ? 0 : backoffMs(read.failures))
      }
    }
    this.metadata.refresh(
      [...new Set(reads.map((read) => read.of.topic))],
      elsewhere || reads.some((read) => read.failures > 1),
      (verdict) => finish((read) => this.settle(read, verdict)),
      (failure) => finish((read) => this.unsettled(read, failure))
    )
  }

  private settle(read: Read, verdict: Verdict): void {
    const leader = this.metadata.leader(read.of)
    if (leader !== undefined) return this.assign(read, leader)
    // A read that is being served goes on until its own broker objects.
    if (read.leader !== undefined) return
    const code = verdict(read.of)
    const now = this.runtime.now()
    read.missingSince = code === unknownPartitionCode ? (read.missingSince ?? now) : undefined
    const gone = now - (read.missingSince ?? now) >= missingGraceMs
    const error = gone ? unknownTopic(read.of) : refusal(read.of, read.place.offset, code)
    if (error === undefined) this.relocate(read, `The cluster answers ${codeName(code)}.`)
    else read.fail(error)
  }

  private unsettled(read: Read, { error, lasting }: Failure): void {
    if (read.leader !== undefined) return
    if (lasting) read.fail(error)
    else this.relocate(read, error.message)
  }
}
