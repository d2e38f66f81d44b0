// Finds a double charge that only a crash or a lost commit brings out, and shows that the corrected handler has none.
import { Handler } from "@effect-sarama/consumer"
import { Simulation } from "@effect-sarama/testing"
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import * as Console from "effect/Console"
import * as Effect from "effect/Effect"
import { equal } from "node:assert/strict"

const records = Array.from({ length: 40 }, (_, id) => ({ key: `account-${id % 5}`, value: `order-${id}` }))

/** Stands for a database: it outlives a member's crash, and each run gets a new one. */
class Ledger {
  readonly charged = new Set<string>()
  cents = 0
}

const simulate = (charge: (ledger: Ledger, order: string) => void) =>
  Simulation.run({
    topics: { orders: 6 },
    records,
    state: () => new Ledger(),
    handler: (ledger) => Handler.eachMessage(({ value }) => Effect.sync(() => charge(ledger, String(value)))),
    check: ({ cents }) => equal(cents, 100 * records.length, `40 orders of 100 cents were charged as ${cents}`)
  })

const naive = simulate((ledger) => {
  ledger.cents += 100
})

const idempotent = simulate((ledger, order) => {
  if (!ledger.charged.has(order)) ledger.cents += 100
  ledger.charged.add(order)
})

const program = Effect.gen(function* () {
  const error = yield* Effect.flip(naive)
  yield* Console.log(`A handler that charges whatever it gets:\n\n${error.message}\n`)
  const { deliveries, faults, runs } = yield* idempotent
  const repeats = deliveries - runs * records.length
  yield* Console.log(
    `One that remembers its orders passes ${runs} runs, with ${repeats} repeats and these faults:`,
    faults
  )
})

NodeRuntime.runMain(program)
