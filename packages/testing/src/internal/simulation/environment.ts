import { Kafka } from "@effect-sarama/core/Kafka"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Metric from "effect/Metric"
import * as Random from "effect/Random"
import * as References from "effect/References"
import { TestKafka } from "../../TestKafka.ts"
import { portForTestData } from "../clients/port.ts"
import { Cluster, defaults } from "../cluster/cluster.ts"
import type { Log } from "../cluster/log.ts"
import * as Controls from "../controls/controls.ts"
import type { Runtime } from "../runtime.ts"
import { SeededRandom } from "./random.ts"
import { Journal } from "./journal.ts"
import { Loop } from "./loop.ts"
import { type Pace, Process, steady } from "./process.ts"
import type { Settings } from "./settings.ts"

/** All that one run takes place in. */
export interface Environment {
  readonly settings: Settings
  readonly random: SeededRandom
  readonly loop: Loop
  readonly journal: Journal
  readonly cluster: Cluster
  /** The partitions that the group reads. */
  readonly logs: ReadonlyArray<Log>
  /** How the members run. */
  readonly pace: Pace
  /** For fibers outside the members, whose `Kafka` meets no faults when it produces. */
  readonly context: Context.Context<Kafka | TestKafka>
}

/** The process that is never killed: that of the driver and of the user's services. */
export const Host = Context.Reference<Process | undefined>("@effect-sarama/testing/Simulation/Host", {
  defaultValue: () => undefined
})

/** The cluster's steps take up to `latencyMs` each, and keep their order. */
const runtimeOf = (loop: Loop, random: SeededRandom, latencyMs: number): Runtime => {
  let lastDue = 0
  return {
    isVirtual: true,
    now: loop.now,
    elapsed: () => loop.elapsed,
    defer: (task) => {
      if (latencyMs === 0) return loop.soon(task)
      lastDue = Math.max(lastDue, loop.elapsed + random.below(latencyMs + 1))
      loop.after(lastDue - loop.elapsed, task)
    },
    after: (ms, task) => loop.after(ms, task)
  }
}

/** Every record is to be handled, so a group that would skip or refuse a new topic is given offsets in it. */
export const startAtZero = ({ cluster, settings }: Environment, logs: ReadonlyArray<Log>): void => {
  const { groupId, initialOffset = "earliest" } = settings.group
  if (initialOffset === "earliest") return
  cluster.group(groupId).commit(logs.map(({ partition, topic }) => ({ topic, partition, offset: 0, metadata: "" })))
}

export const makeEnvironment = (settings: Settings, seed: number, outer: Context.Context<never>): Environment => {
  const random = new SeededRandom(seed)
  const loop = new Loop()
  const journal = new Journal(loop)
  const host = new Process(loop, random.fork(), steady)
  const runtime = runtimeOf(loop, random.fork(), random.pick([0, 2, 20]))
  const cluster = new Cluster(runtime, { ...defaults, minSessionTimeoutMs: 0 })
  for (const [name, partitions] of settings.topics) cluster.topics.create({ name, partitions })
  const context = outer.pipe(
    Context.add(Clock.Clock, loop.clock),
    Context.add(Random.Random, random.fork()),
    Context.add(Metric.MetricRegistry, new Map()),
    Context.add(Host, host),
    Context.add(Kafka, portForTestData(cluster)),
    Context.add(TestKafka, Controls.make(cluster))
  )
  return {
    settings,
    random,
    loop,
    journal,
    cluster,
    logs: settings.subscribed.flatMap((topic) => cluster.topics.get(topic).logs),
    pace: {
      pauseMs: random.pick([3, 40, 300, 300]),
      pauseEvery: random.pick([2, 5, 12]),
      yieldEvery: random.pick([10, 100, 1000, 1000, 1000])
    },
    context: host.enter(settings.logs ? context : Context.add(context, References.MinimumLogLevel, "None"))
  }
}
