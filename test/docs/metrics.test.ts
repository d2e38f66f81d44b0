import { expect } from "@effect/vitest"
import { Effect } from "effect"
import { PrometheusMetrics } from "effect/observability"
import { testsOn } from "../support/harness.ts"
import { virtual } from "../support/memoryTarget.ts"
import { retrying } from "../support/retries.ts"
import { pages } from "./pages.ts"

testsOn(virtual).test(
  "Prometheus gets every metric that the manual and its alerts name, and no other",
  1,
  function* (world) {
    const { join, write } = yield* retrying(world)
    yield* Effect.all([write(9), join(), Effect.sleep("6 seconds")])
    const names = (text: string, pattern: RegExp) => [...new Set(text.match(pattern))].toSorted()
    expect(names(yield* PrometheusMetrics.format(), /(?<=# TYPE )kafka_consumer_\w+/g)).toEqual(
      names(pages.get("docs/operating.md")!, /kafka_consumer_\w+/g)
    )
  }
)
