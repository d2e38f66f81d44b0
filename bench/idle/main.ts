// What the wake-up layer saves and costs, beside plain members with the default wait and with a 10 s wait.
import { Kafka } from "@effect-sarama/core"
import * as Check from "@effect-sarama/core/internal/shared/check"
import { startCluster } from "@effect-sarama/tools/broker"
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import { Console, Effect } from "effect"
import { loadavg } from "node:os"
import { parseArgs } from "node:util"
import { table } from "../compare/figures.ts"
import { type Figures, type Load, measure } from "./measure.ts"
import { type Contender, members, partitions } from "./protocol.ts"

const { values: flags } = parseArgs({
  options: {
    seconds: { type: "string", default: "20" },
    bursts: { type: "string", default: "3" },
    "direct-fetch": { type: "boolean", default: false },
    "skip-long-wait": { type: "boolean", default: false }
  }
})

type Target = readonly [text: string, isMet: (wakeUp: number, plain: number) => boolean]
type Row = readonly [name: string, of: (figures: Figures) => number, target?: Target]

const fewer = (times: number): Target => [`${times} times fewer`, (wakeUp, plain) => wakeUp * times <= plain]
const noMore: Target = ["no more", (wakeUp, plain) => wakeUp <= plain]
const fetches = ({ requests }: Load): number => requests["FetchConsumer"] ?? 0
const total = ({ requests }: Load): number => Object.values(requests).reduce((sum, count) => sum + count, 0)

const rows: ReadonlyArray<Row> = [
  ["no traffic: fetches a minute", ({ idle }) => fetches(idle), fewer(100)],
  ["no traffic: all requests a minute", ({ idle }) => total(idle)],
  ["no traffic: CPU, % of a core", ({ idle }) => 100 * idle.cpu, noMore],
  ["a message every 2 s: fetches a minute", ({ trickle }) => fetches(trickle), fewer(20)],
  ["a message every 2 s: all requests a minute", ({ trickle }) => total(trickle)],
  ["a message every 2 s: CPU, % of a core", ({ trickle }) => 100 * trickle.cpu],
  ["delay of a message: median, ms", ({ p50Ms }) => p50Ms],
  ["delay of a message: p99, ms", ({ p99Ms }) => p99Ms, ["within 5 ms", (wakeUp, plain) => wakeUp <= plain + 5]],
  ["a burst of 100,000: messages/s", (of) => of.burstRate, ["at least 90%", (wakeUp, plain) => wakeUp >= 0.9 * plain]],
  ["first message on an inherited partition, ms", ({ inheritedMs }) => inheritedMs, noMore]
]

const print = (results: ReadonlyMap<Contender, Figures>): Effect.Effect<void> => {
  const cells = (of: Row[1]): Record<string, string> =>
    Object.fromEntries([...results].map(([name, figures]) => [name, String(Number(of(figures).toPrecision(3)))]))
  const summary = rows.map(([name, of, target]) => {
    const isMet = target?.[1](of(results.get("wake-up")!), of(results.get("default wait")!))
    return { case: name, ...cells(of), target: target?.[0] ?? "", met: target ? (isMet ? "yes" : "NO") : "" }
  })
  const byType = (["idle", "trickle"] as const).flatMap((load) => {
    const seen = [...results.values()].flatMap((figures) => Object.entries(figures[load].requests))
    return [...new Set(seen.filter(([, count]) => count > 0).map(([type]) => type))].toSorted().map((type) => ({
      "requests a minute": `${load}: ${type}`,
      ...cells((figures) => figures[load].requests[type] ?? 0)
    }))
  })
  const heading = `${members} members on ${partitions} partitions. Load average: ${loadavg()[0]!.toFixed(1)}`
  return Console.log(["", heading, table(summary), table(byType)].join("\n\n"))
}

Effect.gen(function* () {
  const lengths = yield* Check.run(() => ({
    seconds: Check.integer("--seconds", Number(flags.seconds), 1),
    bursts: Check.integer("--bursts", Number(flags.bursts), 1)
  }))
  const { brokers, requestCounts } = yield* startCluster({ jmx: true, jvmArgs: ["-XX:TieredStopAtLevel=4"] })
  const results = new Map<Contender, Figures>()
  // The first meets a cold broker, so that is the one against which no target is set.
  for (const contender of ["10 s wait", "default wait", "wake-up"] as const) {
    if (contender === "10 s wait" && flags["skip-long-wait"]) continue
    yield* Console.error(`Measuring: ${contender}`)
    const setup = { brokers, contender, direct: flags["direct-fetch"], topic: `idle-${results.size}` }
    const figures = yield* Effect.provide(measure(setup, { ...lengths, requestCounts }), Kafka.layer({ brokers }))
    results.set(contender, figures)
  }
  yield* print(results)
}).pipe(Effect.scoped, NodeRuntime.runMain)
