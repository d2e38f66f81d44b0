import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { startProgram } from "./program.ts"

describe.concurrent("with Consumers.teardown, a service exits", () => {
  for (const [name, mode, code, line] of [
    ["with 0 after SIGTERM and a clean stop", "work", 0, "cleaned up"],
    ["with 1 after SIGTERM and a failure while stopping", "failInCleanup", 1, "declined"],
    ["with 1 after a failure", "fail", 1, "declined"]
  ] as const) {
    it.live(name, () =>
      Effect.gen(function* () {
        const service = yield* startProgram("test/system/programs/teardown.ts", [mode])
        if (mode !== "fail") yield* Effect.andThen(service.prints("running"), service.end("SIGTERM"))
        expect(yield* service.exited, service.output()).toBe(code)
        expect(service.output()).toContain(line)
      })
    )
  }
})
