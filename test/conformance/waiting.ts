import { describe, expect } from "@effect/vitest"
import { Effect, Fiber, Latch } from "effect"
import { callingKinds } from "../support/handlerKinds.ts"
import { range, Seen, type Target, testsOn, until } from "../support/harness.ts"

export const waiting = (target: Target) => {
  const { test } = testsOn(target)

  describe("before", () => {
    for (const kind of callingKinds) {
      test(`holds ${kind.name} past stallTimeout, and a stop interrupts it with no repeat`, 1, function* (world) {
        const seen = new Seen()
        const isUp = yield* Latch.make(false)
        const join = yield* kind.on(world)
        const before = (offset: number) => (offset < 2 ? Effect.void : isUp.await)
        yield* world.produce(5)
        const first = yield* join(seen.record, { before, maxSize: 1, stallTimeout: 1500, drainTimeout: "1 hour" })
        const [claim] = yield* until(
          "a long wait",
          Effect.map(first.claims, (claims) => (claims[0]?.held?.forMillis ?? 0) > 1700 && claims)
        ).pipe(Effect.raceFirst(Fiber.join(first.fiber))) as Effect.Effect<Effect.Success<typeof first.claims>>
        expect(claim).toMatchObject({ state: "waiting", mark: 2, held: { offset: 2 } })
        yield* first.stop
        expect(yield* until("its end", () => first.events("SessionEnded")[0])).toMatchObject({ clean: true })
        expect(seen.offsets()).toEqual([0, 1])

        yield* Effect.all([join(seen.record, { before, maxSize: 1, autoCommit: 50 }), isUp.open])
        yield* world.committedReaches({ 0: 5 })
        expect(seen.offsets().toSorted((a, b) => a - b)).toEqual(range(5))
      })
    }
  })
}
