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
  readonly limitMs: number
  readonly client: string
  readonly mode: string
  readonly config: Readonly<Record<string, unknown>>
}

/** What a run prints. The span is from the first message to the last, or to `limitMs` later. */
export interface Result {
  /** By partition. */
  readonly counts: ReadonlyArray<number>
  readonly checksum: number
  readonly elapsedMs: number
  readonly cpuMs: number
  readonly peakBytes: number
  readonly delaysMs?: ReadonlyArray<number>
}

/** A client's ways to run a job, by mode. Each goes on until the process ends. */
export type Modes = Readonly<Record<string, (job: Job, tally: Tally) => unknown>>

/** The most records that a producer may have unacknowledged. */
export const producerWindow = 10_000

const warmUpMs = 1000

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
  private startedAt = 0
  private cpu: NodeJS.CpuUsage | undefined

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
    if (this.total === 0) this.start()
    this.counts[partition]!++
    this.checksum[0]! += weight
    if (++this.total === this.job.log.messages) this.finish()
  }

  private noteDelay(sentAt: number): number {
    if (this.total > 0 && sentAt > this.startedAt + warmUpMs) this.delaysMs.push(nowMs() - sentAt)
    return 0
  }

  private start(): void {
    this.startedAt = nowMs()
    this.cpu = process.cpuUsage()
    setTimeout(() => this.finish(), this.job.limitMs + (this.job.work === "delay" ? warmUpMs : 0))
  }

  private finish(): void {
    const { system, user } = process.cpuUsage(this.cpu)
    const result: Result = {
      elapsedMs: nowMs() - this.startedAt,
      cpuMs: (system + user) / 1000,
      counts: Array.from(this.counts),
      checksum: this.checksum[0]!,
      peakBytes: peakBytes(),
      delaysMs: this.delaysMs.map((delay) => Number(delay.toFixed(3)))
    }
    console.log(JSON.stringify(result))
    process.exit()
  }
}
