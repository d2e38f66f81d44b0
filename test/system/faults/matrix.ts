/** Runs faults on one cluster, each against all cells at once. */
import { Admin, Kafka, Producer } from "@effect-sarama/core"
import { type Cluster, startCluster } from "@effect-sarama/tools/broker"
import { Effect, Scope } from "effect"
import { join } from "node:path"
import { monitorEventLoopDelay } from "node:perf_hooks"
import { logTo } from "../logFile.ts"
import { check, type Problem } from "./checks.ts"
import { type Fault, restore, type World } from "./faults.ts"
import { type Cell, type Driver, makeGroup } from "./group.ts"
import { handlers } from "./handlers.ts"
import { makeTopic } from "./topic.ts"

/** Every kind of handler on every driver, with and without the wake-up layer. */
export const cellsOf = (drivers: Readonly<Record<string, Driver>>, fault: Fault): ReadonlyArray<Cell> =>
  Object.entries(handlers)
    .filter(([, handler]) => handler.exactlyOnce === "transaction" || !fault.onlyTransactional)
    .flatMap(([kind, handler]) =>
      Object.entries(drivers).flatMap(([layer, driver]) =>
        [undefined, { window: 1000, maxWait: fault.wakeUpMaxWait ?? 2000 }].flatMap((wakeUp) =>
          (fault.replacesLog ? (["fail", "earliest"] as const) : (["fail"] as const)).map((outOfRange) => ({
            name: `${kind}/${layer}${wakeUp ? "+WakeUp" : ""}${fault.replacesLog ? `/${outOfRange}` : ""}`,
            handler,
            driver,
            wakeUp,
            outOfRange
          }))
        )
      )
    )

export interface Run {
  readonly fault: Fault
  readonly cells: ReadonlyArray<Cell>
}

export interface Result extends Run {
  readonly problems: ReadonlyArray<Problem & { readonly cell: string }>
  readonly seconds: number
  /** From the end of the fault until the slowest group had caught up. */
  readonly resumedSeconds: number
  /** The longest that the event loop stood still: seconds of that mean an overloaded machine, or a blocking call. */
  readonly blockedSeconds: number
  readonly logFile: string
}

const runOne = Effect.fnUntraced(
  function* (cluster: Cluster, { cells, fault }: Run, name: string, logFile: string) {
    const began = performance.now()
    const delays = monitorEventLoopDelay({ resolution: 100 })
    delays.enable()
    const topic = yield* makeTopic(cluster, name, cells.length)
    const admin = yield* Effect.provide(Admin.make, topic.direct)
    const members = yield* Scope.fork(yield* Effect.scope, "parallel")
    const groups = yield* Scope.provide(
      Effect.forEach(cells, (cell, index) => makeGroup({ admin, cluster, topic }, cell, index)),
      members
    )
    const each: World["each"] = (action) => Effect.forEach(groups, action, { concurrency: "unbounded", discard: true })
    yield* fault.run({ cluster, topic, each, network: cluster.proxy.only({ clientId: `${name}-` }) })
    yield* Effect.log("The cluster is well.")
    const healed = performance.now()
    yield* topic.write(3)
    yield* each((group) => group.caughtUp(fault.resumeSeconds))
    const resumedSeconds = (performance.now() - healed) / 1000
    yield* each((group) => group.stop)
    const problems = yield* Effect.forEach(groups, ({ cell, observation }) =>
      Effect.map(observation, (seen) => check(seen).map((problem) => ({ ...problem, cell: cell.name })))
    )
    const seconds = (performance.now() - began) / 1000
    delays.disable()
    const blockedSeconds = delays.max / 1e9
    return {
      fault,
      cells,
      problems: problems.flat(),
      seconds,
      resumedSeconds,
      blockedSeconds,
      logFile
    } satisfies Result
  },
  Effect.scoped,
  (run, _cluster, _run, _name, logFile) => Effect.provide(run, logTo(logFile))
)

export interface Options {
  readonly runs: ReadonlyArray<Run>
  /** How many faults that leave the brokers alone run at once. */
  readonly parallel: number
  readonly folder: string
  readonly report: (result: Result) => void
}

export const runMatrix = Effect.fnUntraced(function* ({ folder, parallel, report, runs }: Options) {
  const cluster = yield* startCluster({
    brokers: 3,
    controller: "first",
    proxy: true,
    logFolder: folder,
    properties: {
      "auto.leader.rebalance.enable": "false",
      // A log can be cut only if a leader may go on alone.
      "min.insync.replicas": "1",
      "transaction.state.log.min.isr": "1"
    }
  })
  // The coordinators' topics are made on first use.
  yield* cluster.coordinator("first")
  yield* Producer.make({ transactionalId: "first" }).pipe(
    Effect.scoped,
    Effect.provide(Kafka.layer({ brokers: cluster.direct }))
  )
  const perform = (run: Run) => {
    const name = `fault${runs.indexOf(run) + 1}`
    return Effect.map(runOne(cluster, run, name, join(folder, `${name}.log`)), report)
  }
  const { exclusive = [], shared = [] } = Object.groupBy(runs, ({ fault }) =>
    fault.isExclusive ? "exclusive" : "shared"
  )
  yield* restore(cluster)
  yield* Effect.forEach(shared, perform, { concurrency: parallel })
  yield* Effect.forEach(exclusive, (run) => Effect.andThen(restore(cluster), perform(run)))
}, Effect.scoped)
