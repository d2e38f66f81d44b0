import { describe, expect, it } from "@effect/vitest"
import { Handler } from "@effect-sarama/consumer"
import { Simulation } from "@effect-sarama/testing"
import { Effect, Stream } from "effect"
import { handlers, protocols, simulate, simulateCuts, variants } from "./scenarios.ts"

// SIMULATION_RUNS=100 makes a long search of it.
const runs = Number(process.env["SIMULATION_RUNS"] ?? 2)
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

// A handler that keeps bare offsets of its own cannot tell one log from the next.
const followsTheLog = Object.keys(handlers).filter((name) => name !== "seeks in setup to offsets of its own")

describe.each(followsTheLog)("when logs are cut, %s keeps the rules", (handler) => {
  it.effect.each(["earliest", "latest"] as const)(
    "going on from the %s offset",
    (policy) => Effect.map(simulateCuts(handler, policy, 1, 3 * runs), (report) => expect(report.runs).toBe(3 * runs)),
    30_000 + 3000 * runs
  )
})

it.effect("a pool that is draining does not swallow the failure of its last call", () =>
  Simulation.run({
    topics: { orders: 1 },
    records: [{ value: "declined" }],
    members: 1,
    faults: ["rebalance"],
    onFailure: "restart",
    runs: 40,
    state: () => ({ failures: 0 }),
    handler: (state) =>
      Handler.eachMessage(
        () =>
          Effect.delay(
            Effect.suspend(() => (state.failures < 5 ? Effect.fail(++state.failures) : Effect.void)),
            3000
          ),
        { ordering: "none" }
      ),
    check: (_, { entries }) =>
      expect(entries.filter((entry) => entry._tag === "Note" && entry.text.includes("fails with"))).toHaveLength(5)
  })
)

it.effect("a session that ends while its claims start interrupts every one of them", () =>
  Simulation.run({
    topics: { orders: 12 },
    records: [{ value: "any" }],
    group: { drainTimeout: 0 },
    faults: ["rebalance"],
    runs: 15,
    handler: Handler.make({
      consumeClaim: (session, claim) =>
        Stream.runForEach(claim.messages, (message) => session.markMessage(message)).pipe(Effect.andThen(Effect.never))
    })
  })
)
