import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { handlers, protocols, simulate, variants } from "./sdkScenarios.ts"

// SIMULATION_RUNS=300 makes a long search of it.
const runs = Number(process.env["SIMULATION_RUNS"] ?? 3)
let scenarios = 0

describe.each(Object.keys(handlers))("under faults, %s keeps the rules", (handler) => {
  for (const protocol of Object.keys(protocols)) {
    for (const variant of Object.keys(variants)) {
      const simulation = simulate(handler, protocol, variant, 1 + runs * scenarios++, runs)
      it.effect(
        `${protocol}, ${variant}`,
        () => Effect.map(simulation, (report) => expect(report.runs).toBe(runs)),
        30_000 + 1000 * runs
      )
    }
  }
})
