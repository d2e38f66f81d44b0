/** Whether the place that a read has reached is still in the broker's log. */
import { Code } from "@effect-sarama/core/internal/shared/brokerErrors"
import type { Batch, Place } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import type { PartitionAnswer } from "./response.ts"

/**
 * What the next Fetch checks. From Fetch 12 on, the broker compares the previous record's `epoch` with its log, at no
 * cost. But it also objects to an epoch that compaction has removed, so then, as on older brokers, that `record` is
 * fetched and compared here. After that only the `offset` is left to check.
 */
export type Check = "epoch" | "record" | "offset"

/** The check to go on with, or why the place is out of range. */
export type Finding = { readonly next: Check } | { readonly why: string }

/** What follows if the broker objects to a Fetch. */
export const objection = (check: Check, { previous }: Place, answer: PartitionAnswer): Finding | undefined => {
  const { epochEnd, errorCode } = answer
  if (epochEnd === undefined && errorCode !== Code.offsetOutOfRange) return undefined
  if (previous === undefined || check === "offset") return { why: "it is not in the log" }
  if (epochEnd !== undefined && epochEnd <= previous.offset) {
    return { why: `the log was cut back to offset ${epochEnd} or before, under a new leader` }
  }
  return { next: check === "epoch" ? "record" : "offset" }
}

/** What follows from the first batch fetched from the previous record on. One that is gone or hidden proves nothing. */
export const comparison = ({ previous }: Place, batch: Batch | undefined): Finding => {
  if (batch === undefined || batch.leaderEpoch === previous!.leaderEpoch) return { next: "offset" }
  const [first] = Effect.runSync(Effect.orElseSucceed(batch.messages, () => []))
  if (batch.leaderEpoch === undefined || first?.offset !== previous!.offset) return { next: "offset" }
  return { why: `the log was cut back to offset ${first.offset} or before, and has grown again` }
}
