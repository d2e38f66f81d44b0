import type { Message } from "@effect-sarama/core/Message"
import type * as Context from "effect/Context"
import * as Metric from "effect/Metric"
import type { GroupEvent } from "../GroupEvent.ts"
import type { Holding } from "./holding.ts"

const boundaries = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300]

/** A member's metrics. Only lag is by partition, and its series goes when the partition does. */
export interface Meters {
  /** Counts the first `count` of the messages. */
  readonly handedOver: (holding: Holding, messages: ReadonlyArray<Message>, count: number) => void
  readonly handlingTime: (millisPerCall: number) => void
  readonly lag: (holding: Holding, messages: number) => void
  readonly event: (event: GroupEvent) => void
  readonly forget: (holding: Holding) => void
}

export const makeMeters = (group: string, context: Context.Context<never>): Meters => {
  const counter = (name: string, description: string, attributes: Record<string, string>): Metric.Counter<number> =>
    Metric.counter(`kafka_consumer_${name}_total`, {
      description,
      incremental: true,
      attributes: { group, ...attributes }
    })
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
  const byTopic = new Map<string, Record<"messages" | "bytes", Metric.Counter<number>>>()
  const lags = new Map<Holding, Metric.Gauge<number>>()

  return {
    handedOver: ({ topic }, messages, count) => {
      const counters = byTopic.getOrInsertComputed(topic, () => ({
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
    },
    handlingTime: (millis) => handling.updateUnsafe(millis / 1000, context),
    lag: (holding, messages) => {
      if (!holding.isHeld) return
      const gauge = lags.getOrInsertComputed(holding, () =>
        Metric.gauge("kafka_consumer_lag", {
          description: "Offsets from the mark to the end of the log",
          attributes: { group, topic: holding.topic, partition: String(holding.partition) }
        })
      )
      gauge.updateUnsafe(messages, context)
    },
    event: (event) => {
      if (event._tag !== "Committed" || event.offsets.length > 0) eventCounters[event._tag]?.updateUnsafe(1, context)
    },
    forget: (holding) => {
      const gauge = lags.get(holding)
      if (gauge !== undefined) Metric.removeUnsafe(gauge, context)
      lags.delete(holding)
    }
  }
}
