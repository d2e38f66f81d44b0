/** What the benchmark and its members' processes agree on. */

export const members = 10
export const partitions = 30

export type Contender = "default wait" | "10 s wait" | "wake-up"

export interface Setup {
  readonly brokers: ReadonlyArray<string>
  readonly topic: string
  readonly contender: Contender
  readonly direct: boolean
}

/** Each is answered with a `Report`. */
export type Command = "report" | "stop one"

export interface Report {
  /** The partitions of each member. */
  readonly claims: ReadonlyArray<ReadonlyArray<number>>
  /** Undefined without the layer. */
  readonly asleep: number | undefined
  readonly cpuMs: number
  readonly at: number
  readonly handled: number
  readonly handledAt: number
  readonly delaysMs: ReadonlyArray<number>
  readonly inheritedMs: ReadonlyArray<number>
}

/** Milliseconds on a clock that all processes share. */
export const now = (): number => Number(process.hrtime.bigint()) / 1e6
