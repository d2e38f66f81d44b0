/** The process that is measured. It takes a `Job` as JSON, and prints its figures as JSON. */
import { ConsumerGroup, Handler } from "@effect-sarama/consumer"
import { Kafka } from "@effect-sarama/core"
import { DirectFetch } from "@effect-sarama/fetch"
import { Effect, Logger, Stream } from "effect"
import { execFileSync } from "node:child_process"
import { randomUUID } from "node:crypto"
import { readdirSync } from "node:fs"

const readers = { Kafka, DirectFetch }

export interface Job {
  readonly brokers: ReadonlyArray<string>
  readonly reader: keyof typeof readers
  readonly topic: string
  readonly partitions: number
  readonly options: Omit<ConsumerGroup.ClassicOptions, "groupId"> | { readonly protocol: "consumer" }
  /** Without this, the handlers block. */
  readonly rebalances?: number
}

export type Blocked = Effect.Success<typeof block>
export type Rebalanced = Effect.Success<ReturnType<typeof rebalance>>

const job = JSON.parse(process.argv[2]!) as Job
const makeGroup = ConsumerGroup.make({ ...job.options, groupId: randomUUID() })

const claimsReach = (group: ConsumerGroup.ConsumerGroup, count: number) =>
  Effect.repeat(Effect.delay(group.status, 5), {
    until: ({ claims, state }) => state === "running" && claims.length === count
  })

const threads = () =>
  process.platform === "linux"
    ? readdirSync("/proc/self/task").length
    : execFileSync("ps", ["-M", `${process.pid}`], { encoding: "utf8" }).split("\n").length - 2

// Native objects go a turn after the collection that finds them dead, and a look-up's client a second after its use.
const sample = Effect.replicateEffect(Effect.delay(Effect.sync(gc!), 600), 3).pipe(
  Effect.map(() => {
    const { external, heapUsed, rss } = process.memoryUsage()
    const handles = process.getActiveResourcesInfo().length
    return { rss, heap: heapUsed + external, threads: threads(), files: readdirSync("/dev/fd").length, handles }
  })
)

const peakBytes = () => process.resourceUsage().maxRSS * 1024

const block = Effect.gen(function* () {
  const before = yield* sample
  const group = yield* makeGroup
  let blocked = 0
  const handler = Handler.eachMessage(() => Effect.suspend(() => (blocked++, Effect.never)))
  const levelOff = Effect.gen(function* () {
    let last = { peak: 0, buffered: 0 }
    for (let level = 0; level < 8;) {
      const { claims } = yield* Effect.delay(group.status, 250)
      const now = { peak: peakBytes(), buffered: claims.reduce((sum, claim) => sum + claim.bufferedBytes, 0) }
      if (blocked === job.partitions && now.buffered === last.buffered && now.peak - last.peak < 2 ** 20) level++
      else [last, level] = [now, 0]
    }
    return { resident: peakBytes() - before.rss, live: (yield* sample).heap - before.heap }
  })
  return yield* Effect.raceFirst(group.consume([job.topic], handler), levelOff)
})

const rebalance = Effect.fnUntraced(function* (count: number) {
  // Nothing is marked, so that every session reads and buffers again.
  const handler = Handler.make({ consumeClaim: (_, claim) => Stream.runDrain(claim.messages) })
  const resident = yield* makeGroup
  const visit = Effect.gen(function* () {
    const visitor = yield* makeGroup
    const shared = Effect.forEach([visitor, resident], (group) => claimsReach(group, job.partitions / 2))
    yield* Effect.raceFirst(visitor.consume([job.topic], handler), shared)
  }).pipe(Effect.scoped, Effect.andThen(claimsReach(resident, job.partitions)))
  // A visit is two rebalances.
  const after = (rebalances: number) => Effect.andThen(Effect.replicateEffect(visit, rebalances / 2), sample)
  const measure = Effect.all({ warm: after(count / 5), end: after(count) })
  return yield* Effect.raceFirst(resident.consume([job.topic], handler), measure)
})

const figures = await Effect.gen(function* () {
  return job.rebalances === undefined ? yield* block : yield* rebalance(job.rebalances)
}).pipe(
  Effect.scoped,
  Effect.provide(readers[job.reader].layer({ brokers: job.brokers })),
  Effect.provide(Logger.layer([])),
  Effect.runPromise
)
console.log(JSON.stringify(figures))
