/** Reads a member's statistics, the only place where librdkafka shows its coordinator and its heartbeats. */
import type * as Port from "../../../Port.ts"

/** The part of librdkafka's statistics that is used. */
interface Statistics {
  readonly cgrp?: { readonly state: string; readonly join_state: string }
  readonly brokers: Readonly<Record<string, { readonly tx: number; readonly req: Readonly<Record<string, number>> }>>
}

/** One reading. */
export interface Sample {
  readonly up: boolean
  /** Whether a classic member has nothing to join for, since none of its topics exists. */
  readonly idle: boolean
  /** KIP-848 heartbeats sent so far. */
  readonly heartbeats: number
}

/** Parses a statistics event. */
export const sample = (json: string): Sample => {
  const { cgrp, brokers } = JSON.parse(json) as Statistics
  const { tx = 0, req = {} } = brokers["GroupCoordinator"] ?? {}
  // Requests are counted by type, except for this one.
  const heartbeats = Object.values(req).reduce((rest, count) => rest - count, tx)
  return {
    up: cgrp?.state === "up",
    idle: cgrp?.join_state === "init" || cgrp?.join_state === "wait-metadata",
    heartbeats
  }
}

// Partitions reach a new KIP-848 member by its third heartbeat: their owner needs one to hear that it must let go.
const heartbeatsToStandby = 4
const samplesToStandby = 3

/** Makes a function that tells, from each sample, whether a member has waited long enough to be a standby. */
export const standby = (protocol: Port.Protocol["name"]): ((sample: Sample, waiting: boolean) => boolean) => {
  let samples = 0
  let heartbeatsBefore = 0
  return ({ up, idle, heartbeats }, waiting) => {
    if (waiting && up && (idle || protocol === "consumer")) samples++
    else [samples, heartbeatsBefore] = [0, heartbeats]
    return (
      samples >= samplesToStandby && (protocol === "classic" || heartbeats - heartbeatsBefore >= heartbeatsToStandby)
    )
  }
}
