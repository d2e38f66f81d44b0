/** Runs consumer processes on three brokers under seeded faults, and checks what they did. */
import { Kafka } from "@effect-sarama/core"
import type { History } from "@effect-sarama/testing"
import { NodeRuntime } from "@effect/platform-node"
import { Cause, Deferred, Effect, Fiber, Layer, Random } from "effect"
import { randomInt } from "node:crypto"
import { appendFileSync, mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { readFlags, wholeNumber } from "../flags.ts"
import { logTo } from "../logFile.ts"
import { startBrokers } from "./brokers.ts"
import { groups } from "./groups.ts"
import { startPod } from "./pods.ts"
import { makeRewrites } from "./rewrites.ts"
import { type Fault, plan, type World } from "./schedule.ts"
import { type Timings, timings } from "./timings.ts"
import { makeTraffic } from "./traffic.ts"
import { judge } from "./verdict.ts"
import { ChaosFailure } from "./waiting.ts"

const { faults, mode, seed } = readFlags(
  "npm run chaos -- [--seed <text>] [--faults <count>] [--timings quick|default]",
  { seed: `${randomInt(1_000_000)}`, faults: "20", timings: "quick" },
  (flags) => {
    if (!Object.hasOwn(timings, flags.timings)) throw new Error("--timings must be quick or default.")
    return { seed: flags.seed, faults: wholeNumber("faults", flags.faults), mode: flags.timings as Timings }
  }
)
// Kept after a failure, as the evidence.
const folder = mkdtempSync(join(tmpdir(), "effect-sarama-chaos-"))
// Pods start again and again, and most of a start is compiling.
process.env["NODE_COMPILE_CACHE"] = join(folder, "compiled")

const now = () => Number(process.hrtime.bigint()) / 1e6

// With both clocks: logs go by the first, and histories by the second.
const say = (text: string) => {
  console.log(`${(performance.now() / 1000).toFixed(1).padStart(7)} s  ${text}`)
  appendFileSync(join(folder, "run.log"), `${new Date().toISOString()} ${now().toFixed(0)} ${text}\n`)
}

const note = (fact: History.DriverFact) => {
  const entry: History.Entry = { at: now(), ...fact }
  appendFileSync(join(folder, "faults.jsonl"), `${JSON.stringify(entry)}\n`)
}

const inflict = Effect.fnUntraced(function* (world: World) {
  const { brokers, pods, rewrites, traffic } = world
  const counts: Record<string, number> = {}
  let done = 0
  const strike = Effect.fnUntraced(function* ({ delayMs, name, run, target }: Fault) {
    yield* Effect.sleep(delayMs)
    counts[name] = (counts[name] ?? 0) + 1
    say(`${++done}/${faults} ${name} [${target}]`)
    note({ _tag: "Note", text: name })
    yield* run(world)
  })
  const recovery = Effect.gen(function* () {
    yield* Effect.forEach(pods, (pod) => pod.running, { concurrency: "unbounded" })
    const describe = () => pods.map((pod) => pod.describe()).join("\n")
    yield* Effect.all([traffic.caughtUp(describe), rewrites.caughtUp(describe)], { concurrency: "unbounded" })
    say("every group has caught up")
  })

  const rounds = yield* Random.withSeed(plan(faults), seed)
  const producing = yield* Effect.forkChild(Random.withSeed(traffic.run, seed))
  const striking = Effect.forEach([[], ...rounds], (lanes) =>
    Effect.forEach(lanes, (lane) => Effect.forEach(lane, strike), { concurrency: "unbounded" }).pipe(
      Effect.andThen(recovery),
      Effect.scoped,
      Effect.andThen(brokers.healthy)
    )
  )
  yield* Effect.raceFirst(striking, Fiber.join(producing))
  yield* Fiber.interrupt(producing)
  yield* recovery
  yield* Effect.forEach(pods, (pod) => pod.stop, { concurrency: "unbounded" })
  return counts
})

const program = Effect.gen(function* () {
  say(`seed ${seed}, ${faults} faults, ${mode} timings, histories and logs in ${folder}`)
  const brokers = yield* startBrokers(folder, mode)
  const { cluster } = brokers
  const rewrites = yield* makeRewrites(cluster, folder)
  const traffic = yield* Effect.provide(makeTraffic, yield* Layer.build(Kafka.layer({ brokers: cluster.direct })))
  const failed = yield* Deferred.make<never, ChaosFailure>()
  const setting = {
    brokers: cluster.brokers,
    folder,
    mode,
    note,
    fail: (why: ChaosFailure) => Deferred.fail(failed, why)
  }
  const run = Effect.gen(function* () {
    const pods = yield* Effect.forEach(["a", "b", "c"], (id) => startPod(setting, id), { concurrency: "unbounded" })
    const counts = yield* inflict({ brokers, pods, rewrites, traffic })
    return { counts, pulses: pods.flatMap((pod) => pod.pulses()) }
  })
  const { counts, pulses } = yield* Effect.raceFirst(run, Deferred.await(failed))
  if (yield* Deferred.isDone(failed)) yield* Deferred.await(failed)

  const { produced } = traffic
  const verdicts = yield* Effect.forEach(groups, (group) =>
    Effect.map(traffic.committed(group.options.groupId), (committed) =>
      judge(group, { folder, produced, pulses, committed })
    )
  )
  console.table(counts)
  console.table(Object.fromEntries(verdicts.map(({ figures, groupId }) => [groupId, figures])))
  const problems = verdicts.flatMap((verdict) => verdict.problems)
  if (problems.length > 0) yield* new ChaosFailure({ message: problems.join("\n\n") })
  say(`${faults} faults, ${produced.length} messages for each of ${groups.length} groups, and no rule broken`)
})

program.pipe(
  Effect.scoped,
  Effect.provide(logTo(join(folder, "producer.log"))),
  Effect.map(() => rmSync(folder, { recursive: true })),
  Effect.tapCause((cause) =>
    Effect.sync(() => {
      say(Cause.pretty(cause))
      say(`Failed; see ${folder}. The same faults again: --seed ${seed} --faults ${faults} --timings ${mode}`)
    })
  ),
  NodeRuntime.runMain({ disableErrorReporting: true })
)
