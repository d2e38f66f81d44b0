/** Runs consumer processes on three brokers under seeded faults, and checks what they did. */
import { Kafka } from "@effect-sarama/core"
import type { History } from "@effect-sarama/testing"
import { NodeRuntime } from "@effect/platform-node"
import { Deferred, Effect, Fiber, Layer, Logger, Random } from "effect"
import { randomInt } from "node:crypto"
import { appendFileSync, mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { parseArgs } from "node:util"
import { startBrokers } from "./brokers.ts"
import { groups } from "./groups.ts"
import { startPod } from "./pods.ts"
import { type Fault, plan, type World } from "./schedule.ts"
import { makeTraffic } from "./traffic.ts"
import { judge } from "./verdict.ts"
import { ChaosFailure } from "./waiting.ts"

const readFlags = () => {
  try {
    const { values } = parseArgs({ options: { seed: { type: "string" }, faults: { type: "string", default: "20" } } })
    if (!/^\s*[1-9]\d{0,4}\s*$/.test(values.faults)) throw new Error("--faults must be a whole number from 1 to 99999.")
    return { seed: values.seed?.trim() ?? `${randomInt(1_000_000)}`, faults: Number(values.faults) }
  } catch (error) {
    console.error(`${(error as Error).message}\nUsage: npm run chaos -- [--seed <text>] [--faults <count>]`)
    return process.exit(2)
  }
}

const { faults, seed } = readFlags()
// Kept after a failure, as the evidence.
const folder = mkdtempSync(join(tmpdir(), "effect-sarama-chaos-"))
// Pods start again and again, and most of a start is compiling.
process.env["NODE_COMPILE_CACHE"] = join(folder, "compiled")
const say = (text: string) => console.log(`${(performance.now() / 1000).toFixed(1).padStart(7)} s  ${text}`)

const note = (fact: History.DriverFact) => {
  const entry: History.Entry = { at: Number(process.hrtime.bigint()) / 1e6, ...fact }
  appendFileSync(join(folder, "faults.jsonl"), `${JSON.stringify(entry)}\n`)
}

const inflict = Effect.fnUntraced(function* (world: World) {
  const { brokers, pods, traffic } = world
  const counts: Record<string, number> = {}
  let done = 0
  const strike = Effect.fnUntraced(function* ({ delayMs, name, run }: Fault) {
    yield* Effect.sleep(delayMs)
    counts[name] = (counts[name] ?? 0) + 1
    say(`${++done}/${faults} ${name}`)
    note({ _tag: "Note", text: name })
    yield* run(world)
  })
  const recovery = Effect.gen(function* () {
    yield* Effect.forEach(pods, (pod) => pod.running, { concurrency: "unbounded" })
    yield* brokers.healthy
    yield* traffic.caughtUp(() => pods.map((pod) => pod.describe()).join("\n"))
    say("every group has caught up")
  })

  const rounds = yield* Random.withSeed(plan(faults), seed)
  const producing = yield* Effect.forkChild(Random.withSeed(traffic.run, seed))
  const striking = Effect.forEach(rounds, (lanes) =>
    Effect.andThen(
      recovery,
      Effect.forEach(lanes, (lane) => Effect.forEach(lane, strike), { concurrency: "unbounded" })
    )
  )
  yield* Effect.raceFirst(striking, Fiber.join(producing))
  yield* Fiber.interrupt(producing)
  yield* recovery
  yield* Effect.forEach(pods, (pod) => pod.stop, { concurrency: "unbounded" })
  return counts
})

const program = Effect.gen(function* () {
  say(`seed ${seed}, ${faults} faults, histories and logs in ${folder}`)
  const brokers = yield* startBrokers(folder)
  const traffic = yield* Effect.provide(makeTraffic, yield* Layer.build(Kafka.layer({ brokers: brokers.addresses })))
  const failed = yield* Deferred.make<never, ChaosFailure>()
  const setting = { brokers: brokers.addresses, folder, note, fail: (why: ChaosFailure) => Deferred.fail(failed, why) }
  const run = Effect.gen(function* () {
    const pods = yield* Effect.forEach(["a", "b", "c"], (id) => startPod(setting, id), { concurrency: "unbounded" })
    const counts = yield* inflict({ brokers, pods, traffic })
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

const toFile = Logger.map(Logger.formatLogFmt, (line) => appendFileSync(join(folder, "producer.log"), `${line}\n`))

program.pipe(
  Effect.scoped,
  Effect.provide(Logger.layer([toFile])),
  Effect.map(() => rmSync(folder, { recursive: true })),
  Effect.tapError(() => Effect.sync(() => say(`Failed. The same faults again: --seed ${seed} --faults ${faults}`))),
  NodeRuntime.runMain
)
