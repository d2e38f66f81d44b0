/** Checks that what another client writes survives consume, dead letter and consume again, on both readers. */
import { ConsumerGroup, DeadLetter, Handler } from "@effect-sarama/consumer"
import { Kafka, type KafkaError, type Message, Producer } from "@effect-sarama/core"
import { nullHeaderValue } from "@effect-sarama/core/internal/shared/nullHeaderValue"
import { DirectFetch } from "@effect-sarama/fetch"
import { assert } from "@effect/vitest"
import { Effect, Random, References } from "effect"
import { newTopic, readAll, reasonOf } from "../../support/clients.ts"
import { range, unique, until } from "../../support/harness.ts"

/** Runs a program that sends a record for each line; Write.java has the format. */
export type Writer = (lines: string) => Effect.Effect<unknown, unknown>

/** A record with its bytes in hex, so that null and empty differ. */
interface Row {
  readonly timestamp: number
  readonly key: string | null
  readonly value: string | null
  readonly headers: ReadonlyArray<readonly [name: string, value: string | null]>
}

const hex = (data: string | Buffer | null) => (data === null ? null : Buffer.from(data).toString("hex"))

const rowOf = ({ headers, key, timestamp, value }: Message.Message): Row => ({
  timestamp,
  key: hex(key),
  value: hex(value),
  headers: headers.map(([name, bytes]) => [hex(name)!, bytes === nullHeaderValue ? null : hex(bytes)])
})

const oneOf = <A>(...choices: ReadonlyArray<A>) =>
  Effect.map(Random.nextIntBetween(0, choices.length - 1), (at) => choices[at]!)

const several = <A>(counts: ReadonlyArray<number>, item: Effect.Effect<A>) =>
  Effect.flatMap(oneOf(...counts), (count) => Effect.replicateEffect(item, count))

// Lengths on both sides of where a varint grows.
const anyBytes = Effect.flatMap(several([0, 1, 2, 63, 64, 300], Random.nextIntBetween(0, 255)), (bytes) =>
  oneOf(null, hex(Buffer.from(bytes)), hex(Buffer.from(bytes)), "00", "ff00")
)

const oddNames = ["__proto__", "constructor", "toString", "0", "4294967295", "-1", "traceparent", "dlt.origin.topic"]
const anyLetter = oneOf("a", "B", "7", " ", ".", "=", "\n", "\u0001", "é", "注", "🧾", "\uFEFF", "\uFFFD")
const anyName = Effect.flatMap(several([0, 1, 3, 70], anyLetter), (name) =>
  Effect.flatMap(oneOf(...oddNames), (odd) => oneOf(hex(odd)!, hex(name.join(""))!))
)

const anyRow = (latest: number): Effect.Effect<Row> =>
  Effect.all({
    timestamp: oneOf(1, 2 ** 31, 2 ** 32 + 1, 1_700_000_000_123, Date.now(), latest),
    key: anyBytes,
    value: anyBytes,
    headers: several([0, 1, 2, 5, 70], Effect.all([anyName, anyBytes]))
  })

const large: Row = { timestamp: 1, key: null, value: "ab".repeat(1_040_000), headers: [] }
const atEpoch: Row = { timestamp: 0, key: null, value: null, headers: [] }
const withNul: Row = { ...atEpoch, timestamp: 1, headers: [[hex("a\0b")!, ""]] }

const lineOf = (topic: string, { headers, key, timestamp, value }: Row) =>
  `${[topic, timestamp, key, value, ...headers.flat()].map(String).join()}\n`

const lenientTopic = newTopic(1, { "retention.ms": "-1", "message.timestamp.after.max.ms": String(2n ** 63n - 1n) })

/** `latest` is the largest timestamp that the writer can write. */
export const assertRelayed = Effect.fnUntraced(function* (
  brokers: ReadonlyArray<string>,
  write: Writer,
  latest: number
) {
  const rows = [...(yield* Random.withSeed(Effect.replicateEffect(anyRow(latest), 200), 1)), large]
  const [source, limits] = [yield* lenientTopic, yield* lenientTopic]
  yield* write([...rows.map((row) => lineOf(source, row)), lineOf(limits, atEpoch), lineOf(limits, withNul)].join(""))
  const producer = yield* Producer.make()
  const withProducer = Effect.provideService(Producer.Producer, producer)
  const exactly = (topic: string) => Effect.provide(readAll(topic), DirectFetch.layer({ brokers }))

  for (const [reader, driver] of Object.entries({ Kafka, DirectFetch })) {
    const onReader = Effect.provide(driver.layer({ brokers }))
    const [letterTopic, copyTopic] = [yield* lenientTopic, yield* lenientTopic]
    const groupId = unique("group")
    let handled = 0
    const handler = Handler.eachMessage((message): Effect.Effect<unknown, KafkaError.KafkaError, Producer.Producer> =>
      Effect.all([
        DeadLetter.send(message, new Error(), { topic: letterTopic }),
        producer.send({ ...message, topic: copyTopic }),
        Effect.sync(() => handled++)
      ])
    )
    yield* Effect.flatMap(ConsumerGroup.make({ groupId }), (group) => group.consume([source], handler)).pipe(
      Effect.raceFirst(until("every message", () => handled === rows.length)),
      Effect.provideService(References.MinimumLogLevel, "Error"),
      Effect.scoped,
      withProducer,
      onReader
    )

    // The addon gives a null header value as an empty one.
    const expected = rows.map((row): Row => ({
      ...row,
      headers: row.headers.map(([name, value]) => [name, reader === "Kafka" ? (value ?? "") : value])
    }))
    assert.deepStrictEqual((yield* exactly(copyTopic)).map(rowOf), expected, reader)
    const deadLetters = yield* onReader(readAll(letterTopic))
    const origins = deadLetters.map((letter) => DeadLetter.origins(letter).at(-1)!)
    const originals = deadLetters.map((letter, at) =>
      rowOf({ ...letter, timestamp: origins[at]!.timestamp, headers: letter.headers.slice(0, -6) })
    )
    assert.deepStrictEqual(originals, expected, reader)
    assert.deepStrictEqual(
      origins.map(({ offset }) => offset),
      range(rows.length)
    )

    const [early, named] = yield* onReader(readAll(limits))
    assert.deepStrictEqual(rowOf(early!), atEpoch)
    const refusal = { _tag: "InvalidRecord", field: "timestamp" } as const
    assert.include(yield* reasonOf(producer.send({ ...early!, topic: copyTopic })), refusal)
    // The addon cuts a header's name at a NUL, which shows only when writing.
    assert.strictEqual(named!.headers[0]![0], reader === "Kafka" ? "a" : "a\0b")
    if (reader === "DirectFetch") {
      const sent = withProducer(DeadLetter.send(named!, new Error(), { topic: letterTopic }))
      assert.include(yield* reasonOf(sent), { ...refusal, field: "headers" })
    }
  }
})
