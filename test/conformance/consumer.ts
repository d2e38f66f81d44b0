import { describe } from "@effect/vitest"
import { assignment } from "./assignment.ts"
import { batches } from "./batches.ts"
import { byTopic } from "./byTopic.ts"
import { callScopes } from "./callScopes.ts"
import { concurrency } from "./concurrency.ts"
import { commits } from "./commits.ts"
import { deadLetters } from "./deadLetters.ts"
import { flow } from "./flow.ts"
import { groupless } from "./groupless.ts"
import type { Target } from "../support/harness.ts"
import { lifecycle } from "./lifecycle.ts"
import { visibility } from "./visibility.ts"
import { overruns } from "./overruns.ts"
import { positions } from "./positions.ts"
import { rebalancing } from "./rebalancing.ts"
import { retries } from "./retries.ts"
import { typed } from "./typed.ts"
import { waiting } from "./waiting.ts"

/** Everything that a consumer promises, on one cluster. */
export const consumerConformance = (name: string, target: Target) =>
  describe.concurrent(name, () => {
    for (const part of [
      assignment,
      rebalancing,
      lifecycle,
      commits,
      positions,
      flow,
      concurrency,
      batches,
      callScopes,
      typed,
      deadLetters,
      overruns,
      visibility,
      waiting,
      byTopic,
      retries,
      groupless
    ])
      part(target)
  })
