// Loads a TopicTable beside a hand-written loop into a Map, each in a fresh process. docs/performance.md has the method.
import { TopicReader, TopicTable } from "@effect-sarama/consumer"
import { Admin, Codec, Kafka, Producer, Topic } from "@effect-sarama/core"
import { DirectFetch } from "@effect-sarama/fetch"
import { startCluster } from "@effect-sarama/tools/broker"
import { runCommand } from "@effect-sarama/tools/processes"
import { NodeRuntime } from "@effect/platform-node"
import { Array, Effect, Schema, Stream } from "effect"

const Price = Schema.Struct({ cents: Schema.Int, currency: Schema.String })
const drivers = { Kafka, DirectFetch }
const decode = Schema.decodeUnknownSync(Price)

const byHand = (parse: (text: string) => unknown) => (topic: string) => {
  const map = new Map<string, unknown>()
  const load = Stream.runForEach(TopicReader.batches(topic, { to: "latest" }), (messages) =>
    Effect.sync(() => {
      for (const { key, value } of messages) {
        if (value === null) map.delete(key!.toString())
        else map.set(key!.toString(), parse(value.toString()))
      }
    })
  )
  return Effect.as(
    load,
    Effect.sync(() => map.size)
  )
}

const table = (value: Codec.Codec<any>) => (topic: string) =>
  Effect.map(TopicTable.make(Topic.make(topic, { key: Codec.text, value })), ({ status }) =>
    Effect.map(status, ({ size }) => size)
  )

const loaders = {
  "text, table": table(Codec.text),
  "text, by hand": byHand((text) => text),
  "JSON, table": table(Codec.json(Price)),
  "JSON, by hand": byHand((text) => decode(JSON.parse(text)))
}

interface Job {
  readonly brokers: ReadonlyArray<string>
  readonly topic: string
  readonly driver: keyof typeof drivers
  readonly loader: keyof typeof loaders
}

const liveMiB = () => (gc!(), process.memoryUsage().heapUsed / 2 ** 20)

const child = ({ brokers, driver, loader, topic }: Job) =>
  Effect.gen(function* () {
    const [before, startedAt] = [liveMiB(), performance.now()]
    const size = yield* loaders[loader](topic) as Effect.Effect<Effect.Effect<number>, unknown, Kafka.Kafka>
    const ms = performance.now() - startedAt
    console.log(JSON.stringify({ ms, MiB: liveMiB() - before, size: yield* size }))
  }).pipe(Effect.scoped, Effect.provide(drivers[driver].layer({ brokers })))

const fill = Effect.fnUntraced(function* (topic: string, keys: number) {
  yield* (yield* Admin.make).ensureTopic({ name: topic, partitions: 6 })
  const producer = yield* Producer.make()
  for (let first = 0; first < keys; first += 10_000) {
    const recordOf = (n: number) => ({ topic, key: `item-${n}`, value: JSON.stringify({ cents: n, currency: "EUR" }) })
    yield* producer.sendAll(Array.makeBy(10_000, (index) => recordOf(first + index)))
  }
}, Effect.scoped)

const main = Effect.gen(function* () {
  const { brokers } = yield* startCluster({ jvmArgs: ["-XX:TieredStopAtLevel=4"] })
  const rows: Array<object> = []
  for (const keys of [100_000, 1_000_000]) {
    const topic = `keys-${keys}`
    yield* Effect.provide(fill(topic, keys), Kafka.layer({ brokers }))
    for (const driver of Object.keys(drivers)) {
      const runs = new Map<string, Array<{ ms: number; MiB: number }>>()
      for (const loader of Array.replicate(Object.keys(loaders), 3).flat()) {
        const args = ["--expose-gc", import.meta.filename, JSON.stringify({ brokers, topic, driver, loader })]
        const result = JSON.parse(yield* runCommand({ name: loader, program: process.execPath, args }))
        if (result.size !== keys) return yield* Effect.die(`${loader} has ${result.size} keys, not ${keys}.`)
        runs.getOrInsert(loader, []).push(result)
      }
      for (const [loader, results] of runs) {
        const { MiB, ms } = results.toSorted((a, b) => a.ms - b.ms)[1]!
        rows.push({ keys, driver, loader, ms: Math.round(ms), MiB: Math.round(MiB) })
      }
    }
  }
  console.table(rows)
}).pipe(Effect.scoped)

NodeRuntime.runMain(process.argv[2] === undefined ? main : child(JSON.parse(process.argv[2])))
