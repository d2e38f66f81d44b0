import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Protocol } from "@effect-sarama/core/Port"
import { type FetchSettings, fetchSettingsOf, type OffsetPolicy, policyOf } from "../partition/fetchSettings.ts"
import type { Options, Topics } from "./options.ts"

/** A group's options after validation, with the defaults filled in. */
export interface Settings extends FetchSettings {
  readonly groupId: string
  readonly instanceId: string | undefined
  readonly protocol: Protocol
  readonly initialOffset: OffsetPolicy
  readonly autoCommitMs: number | undefined
  readonly drainTimeoutMs: number
  readonly cleanupTimeoutMs: number
  readonly commitTimeoutMs: number
  readonly stallTimeoutMs: number
  readonly rebalanceTimeoutMs: number
  readonly maxBatchSize: number
}

const second = 1000
const minute = 60 * second
const hour = 60 * minute

const optionNames: ReadonlyArray<keyof Options> = [
  "groupId",
  "instanceId",
  "protocol",
  "assignor",
  "sessionTimeout",
  "heartbeatInterval",
  "initialOffset",
  "outOfRange",
  "autoCommit",
  "drainTimeout",
  "cleanupTimeout",
  "commitTimeout",
  "stallTimeout",
  "maxBufferBytes",
  "maxBatchSize",
  "maxWait",
  "minBytes",
  "partitionFetchBytes",
  "isolation"
]

const protocolOf = (options: Options): Protocol => {
  if (Check.oneOf("protocol", options.protocol ?? "classic", ["classic", "consumer"]) === "consumer") {
    for (const field of ["sessionTimeout", "heartbeatInterval"] as const) {
      if (options[field] !== undefined) {
        throw Check.invalid(field, `is set by the broker under protocol "consumer". Leave it out`)
      }
    }
    return { name: "consumer", assignor: Check.oneOf("assignor", options.assignor ?? "uniform", ["uniform", "range"]) }
  }
  const sessionTimeoutMs = Check.millis("sessionTimeout", options.sessionTimeout ?? 45 * second, 3, hour)
  const heartbeat = options.heartbeatInterval ?? Math.min(3 * second, Math.floor(sessionTimeoutMs / 3))
  const heartbeatIntervalMs = Check.millis("heartbeatInterval", heartbeat, 1, hour)
  if (heartbeatIntervalMs >= sessionTimeoutMs) {
    throw Check.invalid(
      "heartbeatInterval",
      `must be shorter than sessionTimeout (${sessionTimeoutMs} ms), but is ${heartbeatIntervalMs} ms. Use a third of it`
    )
  }
  const assignor = Check.oneOf("assignor", options.assignor ?? "cooperative-sticky", [
    "cooperative-sticky",
    "range",
    "roundrobin"
  ])
  return { name: "classic", assignor, sessionTimeoutMs, heartbeatIntervalMs }
}

export const settingsOf = (options: Options): Settings => {
  Check.options("group options", options, optionNames)
  const groupId = Check.id("groupId", options.groupId)
  const protocol = protocolOf(options)
  const drainTimeoutMs = Check.millis("drainTimeout", options.drainTimeout ?? 10 * second, 0, hour)
  const cleanupTimeoutMs = Check.millis("cleanupTimeout", options.cleanupTimeout ?? 10 * second, 1, hour)
  const commitTimeoutMs = Check.millis("commitTimeout", options.commitTimeout ?? 20 * second, 1, hour)
  const stallTimeoutMs = Check.millis("stallTimeout", options.stallTimeout ?? 5 * minute, 1, Infinity)
  const longestEndMs = drainTimeoutMs + 2 * cleanupTimeoutMs + commitTimeoutMs
  return {
    groupId,
    instanceId: options.instanceId === undefined ? undefined : instanceIdOf(options.instanceId),
    protocol,
    initialOffset: policyOf("initialOffset", options.initialOffset ?? "earliest"),
    autoCommitMs:
      options.autoCommit === false ? undefined : Check.millis("autoCommit", options.autoCommit ?? second, 1),
    drainTimeoutMs,
    cleanupTimeoutMs,
    commitTimeoutMs,
    stallTimeoutMs,
    // This is also how long the event loop may be blocked before the driver leaves the group.
    rebalanceTimeoutMs: Math.max(
      longestEndMs + 10 * second,
      Math.min(stallTimeoutMs, 5 * minute),
      protocol.name === "classic" ? protocol.sessionTimeoutMs : 0
    ),
    maxBatchSize: Check.integer("maxBatchSize", options.maxBatchSize ?? 500, 1),
    ...fetchSettingsOf(options)
  }
}

// The broker holds an instance id to the rules of a topic name.
const instanceIdOf = (value: string): string => {
  if (/^[\w.-]{1,249}$/.test(Check.id("instanceId", value))) return value
  throw Check.expected("instanceId", `1 to 249 letters, digits, ".", "_" or "-"`, value)
}

export const topicsOf = (topics: Topics): ReadonlyArray<string> | RegExp => {
  if (!(topics instanceof RegExp)) return Check.topics("topics", topics, "a list of topic names, or a RegExp")
  if (/[vy]/.test(topics.flags)) throw Check.expected("topics", "a pattern without the flags v and y", topics)
  // The other flags change nothing for a topic name, but `g` would make `test` depend on its last call.
  return new RegExp(topics.source, topics.ignoreCase ? "i" : "")
}
