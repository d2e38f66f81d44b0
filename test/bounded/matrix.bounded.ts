import { describe } from "@effect/vitest"
import { levelsOff, readers, staysFlat } from "./suite.ts"

describe("memory", () => {
  levelsOff({ partitions: 10, bytes: 100, messages: 1000, batches: 250 })
  levelsOff({ partitions: 1000, bytes: 100, messages: 50, batches: 60 })
  levelsOff({ partitions: 10, bytes: 1_000_000, messages: 1, batches: 60 })
  levelsOff({ partitions: 1000, bytes: 1_000_000, messages: 1, batches: 3 })
  levelsOff({ partitions: 10, bytes: 10_000, messages: 50, batches: 300, compression: "zstd" })
  levelsOff({ partitions: 1000, bytes: 10_000, messages: 10, batches: 20, compression: "zstd" })
})

describe.concurrent("resources", () => {
  for (const reader of readers) {
    staysFlat(500, reader, { assignor: "range", heartbeatInterval: 20 })
    staysFlat(500, reader, { assignor: "cooperative-sticky", heartbeatInterval: 20 })
    staysFlat(500, reader, { protocol: "consumer" })
  }
})
