/** Hands records to librdkafka in the order of the calls, and matches delivery reports to them. */
import * as Effect from "effect/Effect"
import type { KafkaError } from "../../../KafkaError.ts"
import type { Header } from "../../../Message.ts"
import type { PartitionOffset } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import * as InFlight from "../../inFlight.ts"
import type { ProducerHandle } from "../native/binding.ts"
import type { Client } from "../native/client.ts"
import { Code } from "../native/errors.ts"

/** librdkafka's word on one record. */
export interface Report extends PartitionOffset {
  readonly opaque: number
}

/** The records of one producer that are not yet acknowledged. */
export interface Outbox {
  readonly send: Port.Producer["send"]
  readonly report: (code: number | null, report: Report) => void
  /** Waits until librdkafka holds no record. */
  readonly flushed: Effect.Effect<void>
}

/** One call of `send`. */
interface Job {
  readonly records: ReadonlyArray<Port.OutgoingRecord>
  readonly places: Array<PartitionOffset>
  readonly resume: (result: Port.Io<ReadonlyArray<PartitionOffset>>) => void
  readonly startedAt: number
  sent: number
  reported: number
  /** The last record that was refused and given a second try. */
  retriedAt: number
  error: KafkaError | undefined
}

// About 10 ms of work, after which timers and sockets get their turn.
const recordsPerTurn = 4096
const retryMs = 2
const metadataTimeoutMs = 2000

// These come from librdkafka's cached metadata, which may be older than a new topic, partition or permission.
const fromCache: ReadonlySet<number> = new Set([
  Code.unknownTopic,
  Code.unknownPartition,
  Code.unknownTopicOrPartition,
  Code.topicNotAuthorized
])

// The binding would write an empty Buffer as a null value.
const toRawHeader = ([name, value]: Header): Record<string, Buffer | string> => ({
  [name]: value.length === 0 ? "" : value
})

/** Makes the outbox of a connected producer. */
export const make = (client: Client<ProducerHandle>, options: Port.ProducerOptions): Outbox => {
  const { handle } = client
  const waiting = new Set<Job>()
  const unreported = InFlight.make()
  // A record's opaque is its index in these two; a small integer costs the binding least.
  const jobs: Array<Job | undefined> = []
  const indexes: Array<number> = []
  const free: Array<number> = []
  let pumping = false
  let acknowledged = false
  let movedAt = 0

  const explain = (code: number, { topic, partition }: Port.OutgoingRecord): KafkaError =>
    client.explain(
      // A transaction in which something has failed takes no more records.
      code === Code.state && options.transaction !== undefined ? Code.purged : code,
      { action: `send to ${topic}${partition === undefined ? "" : `/${partition}`}`, topic }
    )

  const settle = (job: Job): void => {
    if (job.reported < job.sent || waiting.has(job)) return
    job.resume(job.error === undefined ? Effect.succeed(job.places) : Effect.fail(job.error))
  }

  const fail = (job: Job, code: number, index: number): void => {
    job.error ??= explain(code, job.records[index]!)
    waiting.delete(job)
  }

  /** Produces up to `limit` records, and gives the code of the first that is refused. */
  const produce = (job: Job, limit: number): number => {
    const end = Math.min(job.records.length, job.sent + limit)
    for (; job.sent < end; job.sent++) {
      const { topic, partition, value, key, timestamp, headers } = job.records[job.sent]!
      const opaque = free.pop() ?? jobs.length
      jobs[opaque] = job
      indexes[opaque] = job.sent
      const raw = headers.length === 0 ? undefined : headers.map(toRawHeader)
      const code = handle.produce(topic, partition, value, key, timestamp, opaque, raw)
      if (code !== 0) {
        jobs[opaque] = undefined
        free.push(opaque)
        return code
      }
      unreported.enter()
    }
    return 0
  }

  const isStuck = (job: Job): boolean => {
    const now = performance.now()
    if (acknowledged) movedAt = now
    acknowledged = false
    return now - Math.max(job.startedAt, movedAt) > options.deliveryTimeoutMs
  }

  const refreshThenPump = (topic: string): void => {
    const refresh = client.call<unknown>("request", (done) =>
      handle.getMetadata({ topic, allTopics: false, timeout: metadataTimeoutMs }, done)
    )
    Effect.runFork(refresh).addObserver(pump)
  }

  const pump = (): void => {
    pumping = true
    let budget = recordsPerTurn
    for (const job of waiting) {
      if (budget <= 0) return void setImmediate(pump)
      const before = job.sent
      const code = client.isClosed() ? Code.destroyed : produce(job, budget)
      budget -= job.sent - before
      if (code === 0 && job.sent < job.records.length) return void setImmediate(pump)
      if (code === Code.queueFull && !isStuck(job)) return void setTimeout(pump, retryMs)
      if ((fromCache.has(code) || code === Code.fatal) && job.retriedAt !== job.sent) {
        job.retriedAt = job.sent
        // The cause of a fatal error comes through the log, a moment later.
        if (code === Code.fatal) return void setTimeout(pump, retryMs)
        return refreshThenPump(job.records[job.sent]!.topic)
      }
      if (code !== 0) fail(job, code === Code.queueFull ? Code.messageTimedOut : code, job.sent)
      waiting.delete(job)
      settle(job)
    }
    pumping = false
  }

  return {
    flushed: unreported.idle,
    send: (records) =>
      Effect.callback((resume) => {
        const job: Job = {
          records,
          // oxlint-disable-next-line unicorn/no-new-array -- reports fill it in any order
          places: new Array<PartitionOffset>(records.length),
          resume,
          startedAt: performance.now(),
          sent: 0,
          reported: 0,
          retriedAt: -1,
          error: undefined
        }
        waiting.add(job)
        if (!pumping) pump()
        return Effect.sync(() => waiting.delete(job))
      }),
    report: (code, { opaque, partition, offset }) => {
      const job = jobs[opaque]!
      const index = indexes[opaque]!
      jobs[opaque] = undefined
      free.push(opaque)
      if (code === null) {
        job.places[index] = { topic: job.records[index]!.topic, partition, offset }
        acknowledged = true
        client.answered()
      } else {
        fail(job, code, index)
      }
      job.reported++
      settle(job)
      unreported.leave()
    }
  }
}
