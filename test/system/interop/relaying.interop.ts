import { Kafka } from "@effect-sarama/core"
import { runCommand } from "@effect-sarama/tools/processes"
import { brokers } from "@effect-sarama/tools/testBroker"
import { it } from "@effect/vitest"
import { Effect } from "effect"
import { join } from "node:path"
import { assertRelayed, type Writer } from "./relaying.ts"

const args = ["run", "-C", join(import.meta.dirname, "sarama"), "./write", brokers.join()]
const write: Writer = (stdin) => runCommand({ name: "Sarama's producer", program: "go", args }, stdin)

// Sarama counts time in 64-bit nanoseconds.
it.live("records from Sarama's producer are dead-lettered and sent on unchanged, or meet a stated limit", () =>
  assertRelayed(brokers, write, 2 ** 42).pipe(Effect.scoped, Effect.provide(Kafka.layer({ brokers })))
)
