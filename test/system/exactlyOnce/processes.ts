import { assert } from "@effect/vitest"
import { Effect } from "effect"
import { spawn } from "node:child_process"
import { join } from "node:path"
import { createInterface } from "node:readline"
import type { Readable } from "node:stream"
import { until } from "../../support/harness.ts"
import type { Fault, Job } from "./worker.ts"

/** Starts worker.ts, which is killed with the Scope. Its waits fail if it ends without being told to. */
export const startWorker = Effect.fnUntraced(function* (job: Job, compileCache: string, log: (line: string) => void) {
  const child = yield* Effect.acquireRelease(
    Effect.sync(() =>
      spawn(process.execPath, [join(import.meta.dirname, "worker.ts"), JSON.stringify(job)], {
        stdio: ["pipe", "pipe", "pipe", "pipe"],
        env: { ...process.env, NODE_COMPILE_CACHE: compileCache }
      })
    ),
    (child) => Effect.sync(() => child.kill("SIGKILL"))
  )
  const counts = new Map<string, number>()
  const count = (word: string) => counts.get(word) ?? 0
  createInterface({ input: child.stdio[3] as Readable }).on("line", (word) => counts.set(word, count(word) + 1))
  for (const input of [child.stdout, child.stderr]) createInterface({ input }).on("line", log)

  const assertAlive = () => assert.isNull(child.exitCode ?? child.signalCode, "a member ended by itself")
  const next = (word: string) =>
    Effect.suspend(() => {
      const before = count(word)
      return until(`a member that says ${word}`, () => count(word) > before || (word !== "SIGKILL" && assertAlive()))
    })

  return {
    assertAlive,
    /** Waits until it commits a batch. */
    works: next("committed"),
    /** Waits until it has signalled itself. */
    suffer: (fault: Fault) =>
      Effect.suspend(() => {
        child.stdin.write(`${JSON.stringify(fault)}\n`)
        return next(fault.signal)
      }),
    signal: (signal: NodeJS.Signals) => Effect.sync(() => (assertAlive(), child.kill(signal)))
  }
})
