import { ConsumerGroup } from "@effect-sarama/consumer"
import { Admin, Kafka, type Message, Producer } from "@effect-sarama/core"
import { DirectFetch } from "@effect-sarama/fetch"
import { type Cluster, runTool, startCluster } from "@effect-sarama/tools/broker"
import { assert, layer } from "@effect/vitest"
import { Context, Effect, Layer } from "effect"
import { readFileSync } from "node:fs"
import { join } from "node:path"
import { range, Seen, unique, until } from "../../support/harness.ts"
import { assertRelayed, type Writer } from "./relaying.ts"

class Broker extends Context.Service<Broker, Cluster>()("Broker") {}

const Clients = Layer.mergeAll(Admin.layer, Producer.layer()).pipe(
  Layer.provideMerge(Layer.unwrap(Broker.useSync(({ brokers }) => Kafka.layer({ brokers })))),
  Layer.provideMerge(Layer.effect(Broker, startCluster({ properties: { "log.cleaner.backoff.ms": "100" } })))
)

type Content = Pick<Message.Message, "offset" | "key" | "value" | "headers">
type Text = string | null
type Row = readonly [key: Text, value: Text, headers?: ReadonlyArray<readonly [string, Text]>]

const bytes = (text: Text) => (text === null ? null : Buffer.from(text))

const contentOf = ([key, value, headers = []]: Row, offset: number): Content => ({
  offset,
  key: bytes(key),
  value: bytes(value),
  headers: headers.map(([name, text]) => [name, Buffer.from(text ?? "")])
})

const createTopic = Effect.fnUntraced(function* (config: Record<string, string> = {}) {
  const name = unique("records")
  yield* Admin.Admin.use((admin) => admin.ensureTopic({ name, partitions: 1, config }))
  return name
})

const consoleProducer = Effect.fnUntraced(function* (topic: string, codec: string, rows: ReadonlyArray<Row>) {
  const { brokers } = yield* Broker
  const lines = rows.map(([key, value, headers = []]) => {
    const pairs = headers.map(([name, text]) => `${name}:${text ?? "NULL"}`).join(",")
    return `${pairs || "NULL"}\t${key ?? "NULL"}\t${value ?? "NULL"}\n`
  })
  const format = ["parse.key=true", "parse.headers=true", "null.marker=NULL"].flatMap((is) => ["--reader-property", is])
  const args = ["--bootstrap-server", brokers.join(), "--topic", topic, "--compression-codec", codec, ...format]
  yield* runTool("org.apache.kafka.tools.ConsoleProducer", args, { stdin: lines.join("") })
})

/** What a new group is handed up to the offset `end`, which it must also commit. */
const readUpTo = Effect.fnUntraced(function* (topic: string, end: number) {
  const groupId = unique("group")
  const seen = new Seen()
  const group = yield* ConsumerGroup.make({ groupId })
  const commits = Admin.Admin.use((admin) => admin.committedOffsets(groupId))
  yield* Effect.raceFirst(
    group.consume([topic], seen.handler),
    until(
      `a commit at ${end}`,
      Effect.map(commits, ([commit]) => commit?.offset === end)
    )
  )
  return seen.messages.map(({ headers, key, offset, value }): Content => ({ offset, key, value, headers }))
}, Effect.scoped)

const assertBothRead = Effect.fnUntraced(function* (topic: string, expected: ReadonlyArray<Content>) {
  const { brokers } = yield* Broker
  yield* Effect.forEach(
    Object.entries({ Kafka, DirectFetch }),
    ([name, reader]) =>
      readUpTo(topic, expected.at(-1)!.offset + 1).pipe(
        Effect.provide(reader.layer({ brokers })),
        Effect.map((read) => assert.deepStrictEqual(read, expected, name))
      ),
    { concurrency: "unbounded" }
  )
})

const oddRows: ReadonlyArray<Row> = [
  [null, null],
  ["", ""],
  [null, ""],
  ["", null],
  ["clé\0", "注文\0🧾"],
  [
    "repeated",
    "x",
    [
      ["trace", "1"],
      ["other", "2"],
      ["trace", "3"]
    ]
  ],
  [
    "odd",
    "x",
    [
      ["empty", ""],
      ["null", null],
      ["nul", "\0a\0"],
      ["", "nameless"],
      ["__proto__", "p"],
      ["é", "é"]
    ]
  ],
  // Several blocks for the codecs that have them.
  ["long", range(40_000).join()]
]

layer(Clients, { excludeTestServices: true, concurrent: true })("records through both readers", (it) => {
  for (const [id, codec] of ["none", "gzip", "snappy", "lz4", "zstd"].entries()) {
    it.effect(`arrive intact from Kafka's console producer with compression ${codec}`, () =>
      Effect.gen(function* () {
        const topic = yield* createTopic()
        const rows = [...oddRows, ...range(2000).map((index): Row => [`key-${index}`, `value-${index}`])]
        yield* consoleProducer(topic, codec, rows)
        const { nodes } = yield* Broker
        const segment = readFileSync(join(nodes[0]!.folder, "data", `${topic}-0`, `${"0".repeat(20)}.log`))
        assert.strictEqual(segment[22]! & 7, id, "the codec of the first record batch on disk")
        yield* assertBothRead(topic, rows.map(contentOf))
      })
    )
  }

  it.effect("from Java's producer are dead-lettered and sent on unchanged, or meet a stated limit", () =>
    Effect.gen(function* () {
      const { brokers } = yield* Broker
      const write: Writer = (stdin) => runTool(join(import.meta.dirname, "Write.java"), [brokers.join()], { stdin })
      yield* assertRelayed(brokers, write, Number.MAX_SAFE_INTEGER)
    })
  )

  it.effect("keep every byte of a key, value and header that are not text", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic()
      const all = Buffer.from(range(256))
      const record = { key: all, value: all, headers: [["bytes", all] as const] }
      yield* Producer.Producer.use((producer) => producer.send({ topic, ...record }))
      yield* assertBothRead(topic, [{ offset: 0, ...record }])
    })
  )

  it.effect("keep their offsets in a compacted log, with gaps at its start and inside record batches", () =>
    Effect.gen(function* () {
      const topic = yield* createTopic({
        "cleanup.policy": "compact",
        "min.cleanable.dirty.ratio": "0",
        "segment.ms": "1000"
      })
      const rows = range(3000).map((index): Row => {
        const key = index % 70 === 69 ? `once-${index}` : `often-${index % 10}`
        return [key, index === 2995 ? null : `value-${index}`]
      })
      yield* consoleProducer(topic, "lz4", rows)
      // The cleaner leaves the active segment alone, and a late enough timestamp starts another.
      const last = { topic, key: "last", value: "x", timestamp: Date.now() + 60_000 }
      yield* Producer.Producer.use((producer) => producer.send(last))

      const newest = new Map([...rows, [last.key, last.value] as const].map((row, at) => [row[0], contentOf(row, at)]))
      const survivors = [...newest.values()].toSorted((a, b) => a.offset - b.offset)
      yield* until(
        "a compacted log",
        Effect.map(readUpTo(topic, rows.length + 1), (read) => read.length <= rows.length)
      )
      yield* assertBothRead(topic, survivors)
    })
  )
})
