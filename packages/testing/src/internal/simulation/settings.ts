import type * as ConsumerGroup from "@effect-sarama/consumer/ConsumerGroup"
import type { Handler } from "@effect-sarama/consumer/Handler"
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { ProducerRecord } from "@effect-sarama/core/Producer"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import type { History } from "../history/entries.ts"
import { defaultSessionTimeoutMs } from "../cluster/rebalancer.ts"
import { topicsOf } from "../cluster/topics.ts"
import { defaultFaults, type FaultKind, faultKinds, type Member, type Options, type Outcome } from "./options.ts"

type AnyLayer = Layer.Layer<never, unknown>

/** The options of a simulation, validated, and with the types of the user's services forgotten. */
export interface Settings {
  readonly topics: ReadonlyMap<string, number>
  readonly records: ReadonlyArray<ProducerRecord>
  /** The topics that the records name, and those of `subscribe`. */
  readonly subscribed: ReadonlyArray<string>
  readonly state: () => unknown
  readonly services: AnyLayer
  readonly memberLayer: AnyLayer
  readonly handler: (state: unknown, member: Member) => Handler<unknown>
  readonly check: (state: unknown, outcome: Outcome) => unknown
  readonly group: ConsumerGroup.Options
  readonly staticMembers: boolean
  readonly members: number
  readonly faults: ReadonlyArray<FaultKind>
  readonly ordering: History["ordering"]
  readonly restarts: boolean
  readonly runs: number
  readonly seed: number
  readonly logs: boolean
  readonly patienceMs: number
  /** How long a pause must be to see an automatic commit, as far as it can be without exhausting a timeout. */
  readonly autoCommitMs: number
  readonly sessionTimeoutMs: number
  /** How long a group may go without progress before that is a violation. */
  readonly quietMs: number
}

export type AnyOptions = Options<unknown, never, unknown, never, unknown>

const names: ReadonlyArray<keyof AnyOptions> = [
  "topics",
  "subscribe",
  "records",
  "handler",
  "check",
  "state",
  "services",
  "memberLayer",
  "group",
  "staticMembers",
  "members",
  "faults",
  "ordering",
  "onFailure",
  "runs",
  "seed",
  "logs",
  "patience"
]

const layerOf = (field: string, value: unknown = Layer.empty): AnyLayer => {
  if (!Layer.isLayer(value)) throw Check.expected(field, "a Layer", value)
  return value as unknown as AnyLayer
}

const functionOf = <Field extends "state" | "handler" | "check">(
  field: Field,
  what: string,
  value: unknown
): Settings[Field] => {
  if (typeof value !== "function") throw Check.expected(field, what, value)
  return value as Settings[Field]
}

const recordsOf = (value: AnyOptions["records"], topics: ReadonlyMap<string, number>): Array<ProducerRecord> => {
  const known = [...topics.keys()]
  const records = Check.list("records", value).map((record, index) => {
    const field = `records[${index}]`
    if (!Predicate.isObject(record)) throw Check.expected(field, "an object such as { key, value }", record)
    const topic = record.topic === undefined && known.length === 1 ? known[0] : String(record.topic).trim()
    if (topic !== undefined && topics.has(topic)) return { ...record, topic }
    throw Check.expected(`${field}.topic`, `one of the topics (${known.join(", ")})`, record.topic)
  })
  if (records.length === 0) throw Check.invalid("records", "must hold at least one record")
  return records
}

const groupOf = (value: AnyOptions["group"] = {}): ConsumerGroup.Options => {
  if (!Predicate.isObject(value)) throw Check.expected("group", "an object of group options", value)
  if ("instanceId" in value && value["instanceId"] !== undefined) {
    throw Check.invalid("group.instanceId", "would be the same for all members. Set staticMembers to true instead")
  }
  const { groupId = "simulation" } = value
  return { ...value, groupId }
}

const quietMsOf = (group: ConsumerGroup.Options): number => {
  const fields = ["stallTimeout", "sessionTimeout", "drainTimeout", "cleanupTimeout", "commitTimeout"] as const
  const raised = fields.map((field) => Check.millis(field, group[field] ?? 0, 0, Infinity)).filter(Number.isFinite)
  // Past the default stallTimeout, so that a stuck handler gets the SDK's own error.
  return raised.reduce((sum, ms) => sum + ms, 6 * 60_000)
}

export const settingsOf = (options: AnyOptions): Settings => {
  Check.options("Simulation options", options, names)
  const { check = () => {}, faults = defaultFaults, handler, logs = false, members = 3, onFailure = "fail" } = options
  const { ordering = "none", patience = "3 seconds", runs = 100, seed = 1, state = () => undefined } = options
  const { staticMembers = false } = options
  const topics = topicsOf(options.topics)
  const records = recordsOf(options.records, topics)
  const group = groupOf(options.group)
  const further = Check.list("subscribe", options.subscribe ?? []).map((topic) => Check.topic("subscribe", topic))
  const unknown = further.find((topic) => !topics.has(topic))
  if (unknown !== undefined) throw Check.invalid("subscribe", `names ${unknown}, which is not among the topics`)
  return {
    topics,
    records,
    subscribed: [...new Set([...records.map(({ topic }) => topic), ...further])],
    state: functionOf("state", "a function that makes the state of one run", state),
    services: layerOf("services", options.services),
    memberLayer: layerOf("memberLayer", options.memberLayer),
    handler: functionOf(
      "handler",
      "a Handler, or a function that makes one",
      Predicate.isObject(handler) ? () => handler : handler
    ),
    check: functionOf("check", "an Effect or a function", Effect.isEffect(check) ? () => check : check),
    group,
    staticMembers: Check.flag("staticMembers", staticMembers),
    members: Check.integer("members", members, 1, 100),
    faults: Check.list("faults", faults).map((kind) => Check.oneOf("faults", kind, faultKinds)),
    ordering: Check.oneOf("ordering", ordering, ["partition", "key", "none"]),
    restarts: Check.oneOf("onFailure", onFailure, ["fail", "restart"]) === "restart",
    runs: Check.integer("runs", runs, 1),
    seed: Check.integer("seed", seed, 0, 2 ** 32 - 1),
    logs: Check.flag("logs", logs),
    patienceMs: Check.millis("patience", patience, 1),
    autoCommitMs: Math.min(Check.millis("autoCommit", group.autoCommit || 1000, 1), 5000),
    sessionTimeoutMs: Check.millis("sessionTimeout", group.sessionTimeout ?? defaultSessionTimeoutMs, 1),
    quietMs: quietMsOf(group)
  }
}
