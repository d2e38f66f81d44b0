import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { readdirSync } from "node:fs"
import { join } from "node:path"
import { root, startProgram } from "./program.ts"

// These need a broker or a signal, and have tests of their own.
const testedElsewhere = ["lab.ts", "lag.ts", "service.ts"]
const examples = readdirSync(join(root, "examples")).filter(
  (file) => /^[\w-]+\.ts$/.test(file) && !testedElsewhere.includes(file)
)

describe("the example", () => {
  it.live.each(examples)(
    "%s runs to a clean exit",
    (file) =>
      Effect.gen(function* () {
        const example = yield* startProgram(`examples/${file}`)
        expect(yield* example.exited, example.output()).toBe(0)
        expect(example.lines).not.toEqual([])
      }),
    90_000
  )

  it.live("app bills orders until it is interrupted", () =>
    Effect.gen(function* () {
      const app = yield* startProgram("examples/app/main.ts")
      yield* app.prints("Receipt for")
      expect(yield* app.end("SIGINT"), app.output()).toBe(0)
    })
  )
})
