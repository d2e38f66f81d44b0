/** The bounds that docs/reliability.md states, as tests. Each measurement has a process to itself. */
import { Admin, Kafka, Producer } from "@effect-sarama/core"
import { runCommand } from "@effect-sarama/tools/processes"
import { brokers } from "@effect-sarama/tools/testBroker"
import { assert, it } from "@effect/vitest"
import { Effect } from "effect"
import { randomBytes } from "node:crypto"
import { join } from "node:path"
import { range, unique } from "../../support/harness.ts"
import type { Blocked, Job, Rebalanced } from "./subject.ts"

const KiB = 2 ** 10
export const MiB = 2 ** 20
const inMiB = (bytes: number) => `${(bytes / MiB).toFixed(1)} MiB`

export const readers = ["Kafka", "DirectFetch"] as const

/** A topic's content: in each partition, so many record batches of so many messages of one size. */
export interface Backlog {
  readonly partitions: number
  readonly batches: number
  readonly messages: number
  readonly bytes: number
  /** How many small headers each message has. */
  readonly headers?: number
  /** Makes each value one repeated byte, where it is otherwise random. */
  readonly compression?: "gzip" | "zstd"
}

const write = Effect.fnUntraced(function* ({ batches, bytes, compression, messages, partitions, ...rest }: Backlog) {
  const admin = yield* Admin.make
  const producer = yield* Producer.make({ compression, deliveryTimeout: "2 minutes" })
  const topic = unique("backlog")
  yield* admin.ensureTopic({ name: topic, partitions })
  yield* Effect.addFinalizer(() => Effect.orDie(admin.deleteTopic(topic)))
  const value = compression === undefined ? randomBytes(bytes) : Buffer.alloc(bytes, "x")
  const headers = range(rest.headers ?? 0).map((index) => [`h${index}`, "v"] as const)
  const round = range(partitions).flatMap((partition) =>
    range(messages).map(() => ({ topic, partition, value, headers }))
  )
  yield* Effect.replicateEffect(producer.sendAll(round), batches, { discard: true })
  return topic
})

const measure = <A>(job: Omit<Job, "brokers">) => {
  // V8 grows and shrinks its young generation by tens of MiB, which would pass for a leak, or hide one.
  const steady = job.rebalances === undefined ? [] : ["--min-semi-space-size=4", "--max-semi-space-size=4"]
  const args = ["--expose-gc", ...steady, join(import.meta.dirname, "subject.ts"), JSON.stringify({ ...job, brokers })]
  return Effect.map(
    runCommand({ name: "The measured process", program: process.execPath, args }),
    (output) => JSON.parse(output) as A
  )
}

/** What a message takes in memory beyond its bytes. */
const messageOverhead = 500
const headerOverhead = 300

export const levelsOff = (backlog: Backlog, maxBufferBytes = 64 * MiB) => {
  const { bytes, compression, headers = 0, messages, partitions } = backlog
  const name = `${partitions} partitions of ${bytes} B${compression === undefined ? "" : ` in ${compression}`}${headers > 0 ? ` with ${headers} headers` : ""}`
  const liveBound =
    maxBufferBytes +
    partitions * (32 * KiB + Math.max(128 * KiB, messages * (bytes + messageOverhead + headers * headerOverhead)))
  const residentBound = 96 * MiB + 4 * liveBound
  it.live(`levels off with handlers blocked on ${name}`, ({ expect }) =>
    Effect.gen(function* () {
      const topic = yield* write(backlog)
      for (const reader of readers) {
        const options = { maxBufferBytes, drainTimeout: 0 }
        const { live, resident } = yield* measure<Blocked>({ reader, topic, partitions, options })
        const figures = `live ${inMiB(live)} of ${inMiB(liveBound)}, resident ${inMiB(resident)} of ${inMiB(residentBound)}`
        console.log(`${name}, ${reader}: ${figures}`)
        expect.soft(live, `live memory under ${reader}`).toBeLessThanOrEqual(liveBound)
        expect.soft(resident, `resident memory under ${reader}`).toBeLessThanOrEqual(residentBound)
      }
    }).pipe(Effect.scoped, Effect.provide(Kafka.layer({ brokers })))
  )
}

export const staysFlat = (rebalances: number, reader: Job["reader"], options: Job["options"]) => {
  const name = `${rebalances} rebalances, ${reader}, ${"assignor" in options ? options.assignor : "KIP-848"}`
  it.live(`stays flat over ${name}`, () =>
    Effect.gen(function* () {
      const partitions = 6
      const topic = yield* write({ partitions, batches: 1, messages: 100, bytes: 1000 })
      const { end, warm } = yield* measure<Rebalanced>({ reader, topic, partitions, options, rebalances })
      console.log(`${name}: from ${JSON.stringify(warm)} to ${JSON.stringify(end)}`)
      assert.isAtMost(end.heap - warm.heap, 2 * MiB, "growth of the heap and its Buffers")
      assert.isAtMost(end.rss - warm.rss, 32 * MiB, "resident growth")
      assert.isAtMost(end.threads, warm.threads, "threads")
      // DirectFetch holds from one to three connections to a broker.
      const leeway = reader === "DirectFetch" ? 2 : 0
      assert.isAtMost(end.files, warm.files + leeway, "open files")
      assert.isAtMost(end.handles, warm.handles + leeway, "handles")
    }).pipe(Effect.scoped, Effect.provide(Kafka.layer({ brokers })))
  )
}
