import { describe } from "@effect/vitest"
import { levelsOff, staysFlat } from "./suite.ts"

describe("memory", () => {
  levelsOff({ partitions: 10, bytes: 100, messages: 1000, batches: 250 })
  levelsOff({ partitions: 1000, bytes: 100, messages: 50, batches: 60 })
  levelsOff({ partitions: 10, bytes: 1_000_000, messages: 1, batches: 60 })
  levelsOff({ partitions: 1000, bytes: 1_000_000, messages: 1, batches: 3 })
  levelsOff({ partitions: 10, bytes: 10_000, messages: 50, batches: 300, compression: "zstd" })
  levelsOff({ partitions: 1000, bytes: 10_000, messages: 10, batches: 12, compression: "zstd" })
  levelsOff({ partitions: 10, bytes: 10, headers: 1000, messages: 5, batches: 300 })
})

describe.concurrent("resources", () => {
  staysFlat(500, "Kafka", { assignor: "range", heartbeatInterval: 20 })
  staysFlat(500, "DirectFetch", { assignor: "cooperative-sticky", heartbeatInterval: 20 })
  staysFlat(500, "Kafka", { protocol: "consumer" })
})
