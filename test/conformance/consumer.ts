import { describe } from "@effect/vitest"
import { assignment } from "./assignment.ts"
import { batches } from "./batches.ts"
import { concurrency } from "./concurrency.ts"
import { commits } from "./commits.ts"
import { flow } from "./flow.ts"
import type { Target } from "./harness.ts"
import { lifecycle } from "./lifecycle.ts"
import { positions } from "./positions.ts"
import { rebalancing } from "./rebalancing.ts"

/** Everything that a consumer promises, on one cluster. */
export const consumerConformance = (name: string, target: Target) =>
  describe.concurrent(name, () => {
    for (const part of [assignment, rebalancing, lifecycle, commits, positions, flow, concurrency, batches])
      part(target)
  })
