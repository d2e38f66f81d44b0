import { describe, expect } from "@effect/vitest"
import { Effect, Fiber } from "effect"
import { callingKinds } from "../support/handlerKinds.ts"
import { range, type Target, testsOn } from "../support/harness.ts"

export const callScopes = (target: Target) => {
  const { test } = testsOn(target)

  describe("the Scope of a call", () => {
    for (const kind of callingKinds) {
      test(`of ${kind.name} closes with the call's exit, before the next call and the mark`, 1, function* (world) {
        const steps: Array<string> = []
        const join = yield* kind.on(world)
        yield* world.producer.sendAll(range(4).map(() => ({ topic: world.topic, key: "a", value: "x" })))
        const member = yield* join(
          ({ offset }) =>
            offset === 1
              ? Effect.sync(() => steps.push("no resource"))
              : Effect.acquireRelease(
                  Effect.sync(() => steps.push(`open ${offset}`)),
                  (_, exit) =>
                    Effect.sync(() => steps.push(`close ${offset} ${exit._tag}`)).pipe(
                      Effect.delay(5),
                      Effect.andThen(offset === 2 ? Effect.die("not flushed") : Effect.void)
                    )
                ),
          { maxSize: 1, autoCommit: 50 }
        )
        const exit = yield* Effect.raceFirst(Fiber.await(member.fiber), world.committedReaches({ 0: 4 }))
        expect(steps).toEqual(["open 0", "close 0 Success", "no resource", "open 2", "close 2 Success"])
        expect(String(exit)).toContain("not flushed")
        expect(yield* world.committed).toEqual({ 0: 2 })
      })
    }
  })
}
