import { describe } from "@effect/vitest"
import { levelsOff, MiB, readers, staysFlat } from "./suite.ts"

// A sample of what `npm run bounded` covers, with a small buffer so that small backlogs overflow it.
describe.concurrent("bounded", () => {
  levelsOff({ partitions: 10, bytes: 100, messages: 500, batches: 40 }, 8 * MiB)
  levelsOff({ partitions: 40, bytes: 10_000, messages: 10, batches: 100, compression: "zstd" }, 8 * MiB)
  levelsOff({ partitions: 2, bytes: 10, headers: 1000, messages: 5, batches: 150 }, 8 * MiB)
  for (const reader of readers) staysFlat(20, reader, { assignor: "range", heartbeatInterval: 20 })
})
