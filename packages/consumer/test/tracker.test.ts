import { expect, it } from "@effect/vitest"
import { Effect, Random } from "effect"
import { type Ticket, Tracker } from "../src/internal/handlers/tracker.ts"

it.effect.each([1, 2, 3, 4, 5])(
  "the mark is the lowest unfinished offset, whatever the order and gaps (seed %i)",
  (seed) =>
    Effect.gen(function* () {
      const tracker = new Tracker()
      const unfinished: Array<Ticket> = []
      let next = 0
      let mark = -1
      for (let step = 0; step < 2000; step++) {
        if (unfinished.length === 0 || (yield* Random.nextBoolean)) {
          const offset = next + (yield* Random.nextIntBetween(0, 3))
          unfinished.push(tracker.add(offset))
          next = offset + 1
          continue
        }
        const index = Math.floor((yield* Random.next) * unfinished.length)
        const moved = tracker.finish(unfinished.splice(index, 1)[0]!)
        expect(moved).toBe(index === 0 ? (unfinished[0]?.offset ?? next) : undefined)
        expect(moved ?? Infinity).toBeGreaterThan(mark)
        mark = moved ?? mark
      }
    }).pipe(Random.withSeed(seed))
)
