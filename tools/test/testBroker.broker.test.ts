import { runTool } from "@effect-sarama/tools/broker"
import { brokers } from "@effect-sarama/tools/testBroker"
import { expect, it } from "@effect/vitest"
import * as Effect from "effect/Effect"

it.effect("the shared broker answers Kafka's own tools", () =>
  Effect.gen(function* () {
    const output = yield* runTool("org.apache.kafka.tools.ClusterTool", ["cluster-id", "-b", brokers.join(",")])
    expect(output).toMatch(/^Cluster ID: \S+/)
  })
)
