/**
 * Runs the fault matrix, or a part of it. Each group stands for a process of its own, so `npm run faults` gives libuv
 * enough threads that no group waits for another's native calls.
 */
import { Kafka } from "@effect-sarama/core"
import { DirectFetch } from "@effect-sarama/fetch"
import { NodeRuntime } from "@effect/platform-node"
import { Effect, Random } from "effect"
import { randomInt } from "node:crypto"
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { readFlags, wholeNumber } from "../flags.ts"
import { faults } from "./faults.ts"
import { cellsOf, type Result, runMatrix } from "./matrix.ts"

const drivers = { Kafka: Kafka.layer, DirectFetch: DirectFetch.layer }

const { parallel, runs, seed } = readFlags(
  "npm run faults -- [--fault <pattern>] [--cell <pattern>] [--sample <count>] [--seed <text>] [--parallel <count>]",
  { fault: "", cell: "", sample: `${faults.length}`, seed: `${randomInt(1_000_000)}`, parallel: "2" },
  (flags) => {
    const matching = faults
      .filter(({ name }) => new RegExp(flags.fault, "i").test(name))
      .map((fault) => ({
        fault,
        cells: cellsOf(drivers, fault).filter(({ name }) => new RegExp(flags.cell, "i").test(name))
      }))
      .filter(({ cells }) => cells.length > 0)
    if (matching.length === 0) {
      const names = faults.map(({ name }) => `\n  ${name}`).join("")
      throw new Error(`Nothing matches. A cell is named like "sql/DirectFetch+WakeUp", and the faults are:${names}`)
    }
    const sample = Effect.runSync(Random.withSeed(Random.shuffle(matching), flags.seed)).slice(
      0,
      wholeNumber("sample", flags.sample)
    )
    return {
      seed: flags.seed,
      parallel: wholeNumber("parallel", flags.parallel),
      runs: matching.filter((run) => sample.includes(run))
    }
  }
)

// Kept after a failure, as the evidence.
const folder = mkdtempSync(join(tmpdir(), "effect-sarama-faults-"))
const failed: Array<Result> = []

const report = (result: Result) => {
  const { blockedSeconds, cells, fault, logFile, problems, resumedSeconds, seconds } = result
  const figures = `${cells.length} groups, ${seconds.toFixed(0)} s, resumed in ${resumedSeconds.toFixed(1)} s`
  console.log(`${problems.length === 0 ? "ok    " : "FAILED"} ${fault.name} (${figures})`)
  if (problems.length === 0) return
  failed.push(result)
  for (const { cell, check, text } of problems) console.log(`         ${check}: ${cell}: ${text}`)
  console.log(`         See ${logFile}. The event loop stood still for at most ${blockedSeconds.toFixed(1)} s.`)
}

console.log(`${runs.length} faults, seed ${seed}, logs in ${folder}`)
runMatrix({ runs, parallel, folder, report }).pipe(
  Effect.andThen(
    Effect.suspend(() => {
      if (failed.length > 0) return Effect.fail(`${failed.length} of ${runs.length} faults broke a promise.`)
      rmSync(folder, { recursive: true })
      return Effect.sync(() => console.log(`No promise was broken, in ${process.uptime().toFixed(0)} s.`))
    })
  ),
  NodeRuntime.runMain
)
