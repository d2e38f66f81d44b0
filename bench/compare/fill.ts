/** Writes a log. Requests are encoded once and sent many times, which is far quicker than any producer. */
import { Connection, type MessageRecord, produceV9, Writer } from "@platformatic/kafka"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { type Sample, samplesOf } from "./records.ts"
import { cycle, type Log } from "./shapes.ts"
import { nowMs } from "./tally.ts"

const encode = (records: Array<MessageRecord>, { compression }: Log): Buffer =>
  produceV9.createRequest(1, 60_000, records, { compression }).buffer

const recordOf = ({ headers, key, value }: Sample, topic: string, partition: number): MessageRecord => ({
  topic,
  partition,
  key,
  value,
  headers
})

const connect = (broker: string): Effect.Effect<(request: Buffer) => Effect.Effect<void>, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.promise(async () => {
      const { hostname, port } = new URL(`kafka://${broker}`)
      const connection = new Connection("bench", { requestTimeout: 120_000 })
      await connection.connect(hostname, Number(port))
      return connection
    }),
    (connection) => Effect.promise(async () => connection.close())
  ).pipe(
    Effect.map((connection) => (request) => {
      const { key, version } = produceV9.api
      const payload = (): Writer => Writer.create().append(request)
      return Effect.callback((resume) =>
        connection.send(key, version, payload, produceV9.parseResponse, true, true, (error) =>
          resume(error ? Effect.die(error) : Effect.void)
        )
      )
    })
  )

/** Fills an empty topic on a cluster of one broker. */
export const fill = (broker: string, topic: string, log: Log): Effect.Effect<void> =>
  Effect.gen(function* () {
    const { messages, partitions, perBatch } = log
    const samples = samplesOf(log)
    const send = yield* connect(broker)
    const requests = Array.from({ length: cycle / perBatch }, (_, index) => {
      const batch = samples.slice(index * perBatch, (index + 1) * perBatch)
      const records = Array.from({ length: partitions }, (_, partition) =>
        batch.map((sample) => recordOf(sample, topic, partition))
      )
      return encode(records.flat(), log)
    })
    // A broker serves the requests of one connection in order.
    const sendCycle = Effect.forEach(requests, send, { concurrency: "unbounded", discard: true })
    for (let left = messages / partitions; left > 0; left -= cycle) yield* sendCycle
  }).pipe(Effect.scoped)

const trickleGapMs = 2

/** Sends one message after another for ever, each value starting with the time at which it was made. */
export const trickle = (broker: string, topic: string, log: Log): Effect.Effect<never> =>
  Effect.gen(function* () {
    const samples = samplesOf(log)
    const send = yield* connect(broker)
    for (let index = 0; ; index++) {
      const sample = samples[Math.floor(index / log.partitions) % cycle]!
      sample.value.writeDoubleBE(nowMs())
      const request = encode([recordOf(sample, topic, index % log.partitions)], log)
      yield* Effect.all([send(request), Effect.sleep(trickleGapMs)], { concurrency: 2 })
    }
  }).pipe(Effect.scoped)
