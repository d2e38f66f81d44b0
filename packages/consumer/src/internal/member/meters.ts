import type { Message } from "@effect-sarama/core/Message"
import type * as Context from "effect/Context"
import * as Metric from "effect/Metric"
import type { GroupEvent } from "../../GroupEvent.ts"
import type { MemberState } from "../../Status.ts"
import type { LiveClaim } from "../partition/claim.ts"
import type { Offsets } from "../partition/offsets.ts"

const boundaries = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300]
const states = ["joining", "running", "rebalancing", "disconnected", "stopping", "stopped", "failed"] as const

/** A member's metrics. Only lag and waits are by partition, and their series go when the partition does. */
export interface Meters {
  /** Counts the first `count` of the messages, and updates the claim. */
  readonly handled: (claim: LiveClaim, messages: ReadonlyArray<Message>, count: number) => void
  /** Updates a claim's lag, wait and handling time. */
  readonly update: (claim: LiveClaim) => void
  readonly event: (event: GroupEvent) => void
  /** A member that is `"idle"` counts in no state. */
  readonly state: (state: MemberState) => void
  readonly forget: (offsets: Offsets) => void
}

export const makeMeters = (group: string, context: Context.Context<never>): Meters => {
  const counter = (name: string, description: string, attributes: Record<string, string>): Metric.Counter<number> =>
    Metric.counter(`kafka_consumer_${name}_total`, {
      description,
      incremental: true,
      attributes: { group, ...attributes }
    })
  const gauge = (name: string, description: string, attributes: Record<string, string>): Metric.Gauge<number> =>
    Metric.gauge(`kafka_consumer_${name}`, { description, attributes: { group, ...attributes } })
  const commits = (outcome: string): Metric.Counter<number> => counter("commits", "Commit attempts", { outcome })
  const eventCounters: Partial<Record<GroupEvent["_tag"], Metric.Counter<number>>> = {
    Committed: commits("acknowledged"),
    CommitFailed: commits("failed"),
    Assigned: counter("rebalances", "Assignments received", {})
  }
  const handling = Metric.histogram("kafka_consumer_handling_seconds", {
    description: "Time that the handler took for one message or batch, averaged over each fetched batch",
    attributes: { group },
    boundaries
  })
  const members = states.map((state) => [state, gauge("state", "Members in this state", { state })] as const)
  const byTopic = new Map<string, Record<"messages" | "bytes", Metric.Counter<number>>>()
  const lags = new Map<Offsets, Metric.Gauge<number>>()
  const waits = new Map<Offsets, Metric.Gauge<number>>()
  // An outage that gets the member evicted must not hide its lag, so those series stay until it is back or has left.
  const lost: Array<Metric.Gauge<number>> = []
  let current: MemberState = "idle"

  const update: Meters["update"] = (claim) => {
    const { activity, isClosed, lag, offsets, partition, topic } = claim
    const mean = activity.takeMeanMillis()
    if (mean !== undefined) handling.updateUnsafe(mean / 1000, context)
    if (isClosed) return
    const set = (series: typeof lags, name: string, description: string, value: number): void =>
      series
        .getOrInsertComputed(offsets, () => gauge(name, description, { topic, partition: String(partition) }))
        .updateUnsafe(value, context)
    set(lags, "lag", "Offsets from the mark to the end of the log", lag ?? NaN)
    if (!activity.hasWaited && !waits.has(offsets)) return
    const waitedMs = activity.waiting === undefined ? 0 : claim.status.held!.forMillis
    set(waits, "waiting_seconds", "How long the next message has waited in before", waitedMs / 1000)
  }

  return {
    update,
    handled: (claim, messages, count) => {
      const counters = byTopic.getOrInsertComputed(claim.topic, (topic) => ({
        messages: counter("messages", "Messages handed to the handler", { topic }),
        bytes: counter("bytes", "Bytes of the keys and values handed to the handler", { topic })
      }))
      let bytes = 0
      for (let index = 0; index < count; index++) {
        const { key, value } = messages[index]!
        bytes += (key === null ? 0 : key.length) + (value === null ? 0 : value.length)
      }
      counters.messages.updateUnsafe(count, context)
      counters.bytes.updateUnsafe(bytes, context)
      update(claim)
    },
    event: (event) => {
      if (event._tag === "Lost") {
        for (const gauge of lags.values()) gauge.updateUnsafe(NaN, context)
        lost.push(...lags.values())
        lags.clear()
      } else if (event._tag === "Assigned" || event._tag === "Left") {
        for (const gauge of lost.splice(0)) Metric.removeUnsafe(gauge, context)
      }
      if (event._tag !== "Committed" || event.offsets.length > 0) eventCounters[event._tag]?.updateUnsafe(1, context)
    },
    state: (next) => {
      if (next === current) return
      for (const [state, count] of members) count.modifyUnsafe(+(state === next) - +(state === current), context)
      current = next
    },
    forget: (offsets) => {
      for (const series of [lags, waits]) {
        const gauge = series.get(offsets)
        if (gauge !== undefined) Metric.removeUnsafe(gauge, context)
        series.delete(offsets)
      }
    }
  }
}
