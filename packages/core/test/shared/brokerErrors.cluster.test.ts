import { runTool } from "@effect-sarama/tools/broker"
import { expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { join } from "node:path"
import { Code, fromCode, nameOf } from "../../src/internal/shared/brokerErrors.ts"

const isRetryable = (code: number) => fromCode(code, { action: "ask" }).isRetryable

it.live("names codes as Kafka does, and retries what Kafka counts as retriable", () =>
  Effect.gen(function* () {
    const printed = yield* runTool(join(import.meta.dirname, "Errors.java"), [])
    const kafka = [...printed.matchAll(/^(-?\d+) (\w+) (true|false)$/gm)].map(([, code, name, retriable]) => ({
      code: Number(code),
      name,
      retriable: retriable === "true"
    }))
    const names = new Map(kafka.map(({ code, name }) => [code, name]))
    expect(Object.values(Code).map(nameOf)).toEqual(Object.values(Code).map((code) => names.get(code)))

    const differing = (retriable: boolean) =>
      kafka.filter((row) => row.retriable === retriable && isRetryable(row.code) !== retriable).map(({ name }) => name)
    // These have reasons of their own, and each caller decides how long to wait for a topic.
    expect(differing(true)).toEqual(["CORRUPT_MESSAGE", "UNKNOWN_TOPIC_OR_PARTITION", "UNKNOWN_TOPIC_ID"])
    // Java's clients recover from these too, by other means than sending the same request again.
    expect(differing(false)).toEqual([
      "BROKER_NOT_AVAILABLE",
      "ILLEGAL_GENERATION",
      "REBALANCE_IN_PROGRESS",
      "STALE_MEMBER_EPOCH",
      "TRANSACTION_ABORTABLE",
      "REBOOTSTRAP_REQUIRED"
    ])
  })
)
