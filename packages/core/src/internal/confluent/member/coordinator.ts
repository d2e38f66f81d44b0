/** Reads a member's statistics, the only place where librdkafka shows its coordinator and its heartbeats. */
import type * as Port from "../../../Port.ts"

/** The part of the coordinator's statistics that is used. */
interface Traffic {
  readonly tx: number
  readonly rxbytes: number
  readonly waitresp_cnt: number
  readonly req: Readonly<Record<string, number>>
}

/** What the statistics so far show. */
export interface Sample {
  readonly up: boolean
  /** True once for each request that has gone unanswered for a few seconds. */
  readonly fellSilent: boolean
  /** Whether the member has waited for partitions long enough to be a standby. */
  readonly standby: boolean
}

// The whole is not valid JSON: librdkafka does not escape the client id, or the text of errors.
const parse = (json: string): Traffic & { readonly state: string; readonly joinState: string } => {
  const start = json.lastIndexOf('{ "name":"GroupCoordinator"')
  const [, state, joinState] = /"cgrp": { "state": "(.*?)".*?"join_state": "(.*?)"/.exec(json.slice(start))!
  const traffic = JSON.parse(`${json.slice(start, json.indexOf('"toppars"', start))}"toppars":{}}`) as Traffic
  return { ...traffic, state: state!, joinState: joinState! }
}

// Partitions reach a new KIP-848 member by its third heartbeat: their owner needs one to hear that it must let go.
const heartbeatsToStandby = 4
const samplesToStandby = 3
const samplesToSilent = 3
const samplesToDown = 7

/** Makes a function that takes each second's statistics, and whether the member is waiting for an assignment. */
export const watch = (protocol: Port.Protocol["name"]): ((json: string, waiting: boolean) => Sample) => {
  let waited = 0
  let heartbeatsBefore = 0
  let silent = 0
  let received = 0
  return (json, waiting) => {
    const { joinState, req, rxbytes, state, tx, waitresp_cnt } = parse(json)
    // The coordinator holds JoinGroup and SyncGroup until the slowest member is ready.
    const isHeld = silent === 0 && (joinState === "wait-join" || joinState === "wait-sync")
    silent = waitresp_cnt > 0 && rxbytes === received && !isHeld ? silent + 1 : 0
    received = rxbytes
    const up = state === "up" && silent < samplesToDown

    // Requests are counted by type, except for KIP-848's heartbeat.
    const heartbeats = Object.values(req).reduce((rest, count) => rest - count, tx)
    // A classic member does not join while none of its topics exists.
    const mayGetNoEvent = protocol === "consumer" || joinState === "init" || joinState === "wait-metadata"
    if (waiting && up && mayGetNoEvent) waited++
    else [waited, heartbeatsBefore] = [0, heartbeats]
    const standby =
      waited >= samplesToStandby && (protocol === "classic" || heartbeats - heartbeatsBefore >= heartbeatsToStandby)
    return { up, standby, fellSilent: silent === samplesToSilent }
  }
}
