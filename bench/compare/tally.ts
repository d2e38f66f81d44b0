/** The work and the stopwatch that every JavaScript contender shares; bench/sarama has the same in Go. */
import { existsSync, readFileSync } from "node:fs"
import type { Log, Work } from "./shapes.ts"

/** One run of one contender. */
export interface Job {
  readonly broker: string
  readonly topic: string
  readonly groupId: string
  readonly log: Log
  readonly work: Work
  /** The warm-up starts at the first message, and ends at whichever of these comes first. */
  readonly warmUp: { readonly ms: number; readonly messages: number }
  readonly limitMs: number
  readonly client: string
  readonly mode: string
  readonly config: Readonly<Record<string, unknown>>
}

/** What a run prints. The timed span is from the end of the warm-up to the last message, or to `limitMs` later. */
export interface Result {
  /** By partition, and like `checksum` with the warm-up. */
  readonly counts: ReadonlyArray<number>
  readonly checksum: number
  readonly timedMessages: number
  readonly elapsedMs: number
  readonly cpuMs: number
  readonly peakBytes: number
  /** From the start of the process to its first message. */
  readonly firstMs?: number
  readonly delaysMs?: ReadonlyArray<number>
}

/** A client's ways to run a job, by mode. Each goes on until the process ends. */
export type Modes = Readonly<Record<string, (job: Job, tally: Tally) => unknown>>

/** The most records that a producer may have unacknowledged. */
export const producerWindow = 10_000

/** A record's part of the checksum. */
export const weigh = (key: Buffer, value: Buffer): number =>
  key.length + key[key.length - 1]! + value.length + value[value.length - 3]!

/** A header's part of the checksum. */
export const weighHeader = (name: string | Buffer, value: Buffer): number => name.length + value[value.length - 1]!

/** A clock that all processes share. */
export const nowMs = (): number => Number(process.hrtime.bigint()) / 1e6

// On Linux, `maxRSS` starts at the size of the parent process.
const peakBytes = (): number =>
  1024 *
  (existsSync("/proc/self/status")
    ? Number(/VmHWM:\s*(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))![1])
    : process.resourceUsage().maxRSS)

/** Counts what a contender handles, and ends the process with the `Result`. */
export class Tally {
  private readonly job: Job
  private readonly counts: Int32Array
  private readonly checksum = new Float64Array(1)
  private readonly delaysMs: Array<number> = []
  private total = 0
  private firstMs = 0
  private start: { readonly at: number; readonly total: number; readonly cpu: NodeJS.CpuUsage } | undefined

  constructor(job: Job) {
    this.job = job
    this.counts = new Int32Array(job.log.partitions)
  }

  /** The handler for a client's messages, given how to add up `weighHeader` over the headers of one. */
  handler<M extends { readonly key?: unknown; readonly value: unknown }>(
    weighHeaders: (message: M) => number
  ): (partition: number, message: M) => void {
    const extras: Partial<Record<Work, (message: M) => number>> = {
      headers: weighHeaders,
      json: ({ value }) => JSON.parse((value as Buffer).toString()).id,
      delay: ({ value }) => this.noteDelay((value as Buffer).readDoubleBE())
    }
    const extra = extras[this.job.work]
    return (partition, message) =>
      this.add(partition, weigh(message.key as Buffer, message.value as Buffer) + (extra?.(message) ?? 0))
  }

  add(partition: number, weight: number): void {
    this.counts[partition]!++
    this.checksum[0]! += weight
    const { log, warmUp } = this.job
    if (++this.total === 1) this.startWarmUp()
    else if (this.total === warmUp.messages) this.startTiming()
    else if (this.total === log.messages) this.finish()
  }

  private noteDelay(sentAt: number): number {
    if (this.start !== undefined && sentAt > this.start.at) this.delaysMs.push(nowMs() - sentAt)
    return 0
  }

  private startWarmUp(): void {
    this.firstMs = performance.now()
    setTimeout(() => this.startTiming(), this.job.warmUp.ms)
  }

  private startTiming(): void {
    if (this.start !== undefined) return
    this.start = { at: nowMs(), total: this.total, cpu: process.cpuUsage() }
    setTimeout(() => this.finish(), this.job.limitMs)
  }

  private finish(): void {
    const { at, cpu, total } = this.start!
    const { system, user } = process.cpuUsage(cpu)
    const result: Result = {
      timedMessages: this.total - total,
      elapsedMs: nowMs() - at,
      cpuMs: (system + user) / 1000,
      counts: Array.from(this.counts),
      checksum: this.checksum[0]!,
      peakBytes: peakBytes(),
      firstMs: this.firstMs,
      delaysMs: this.delaysMs.map((delay) => Number(delay.toFixed(3)))
    }
    console.log(JSON.stringify(result))
    process.exit()
  }
}
