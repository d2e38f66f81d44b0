import { startCluster } from "@effect-sarama/tools/broker"
import { expect, it } from "@effect/vitest"
import * as Effect from "effect/Effect"
import * as Schedule from "effect/Schedule"
import { statSync, truncateSync } from "node:fs"
import { join } from "node:path"
import { follow, newTopic, openReader, readAll, readerOptions } from "./reading.ts"
import { range } from "./recordBatch.ts"

it.live("reads every message once while leaders stop, come back and are killed", () =>
  Effect.gen(function* () {
    const { brokers, nodes } = yield* startCluster({ brokers: 3, properties: { "broker.session.timeout.ms": "3000" } })
    const { of, producer } = yield* newTopic(brokers, { partitions: 3 })
    const { write } = yield* producer()
    // Its only seed is the first to go.
    const reader = yield* openReader({ brokers: nodes[0]!.address })
    const reads = yield* Effect.forEach([0, 1, 2], (partition) => follow(reader, { ...of, partition }))
    let written = 0
    const round = Effect.gen(function* () {
      const values = range(written, (written += 20)).map((index) => Buffer.from(String(index)))
      yield* write(...[0, 1, 2].flatMap((partition) => values.map((value) => ({ partition, value }))))
      for (const read of reads) yield* read.reaches(written)
    })
    yield* Effect.all([round, nodes[0]!.stop, round, nodes[0]!.start, round, nodes[1]!.kill, round])
    for (const read of reads)
      expect((yield* read.messages).map(({ value }) => Number(String(value)))).toEqual(range(0, 80))
  })
)

it.live("reads a compacted log, lives through a restart of its only broker, and notices what that lost", () =>
  Effect.gen(function* () {
    const { brokers, nodes } = yield* startCluster({ properties: { "log.cleaner.backoff.ms": "100" } })
    const config = { "cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0" }
    const { of, port, producer } = yield* newTopic(brokers, { config })
    const { write } = yield* producer()
    for (const round of range(0, 4)) {
      yield* write(...["a", `only-${round}`, "b"].map((key) => ({ key: Buffer.from(key), value: Buffer.alloc(3000) })))
    }
    const reader = yield* openReader({ brokers })
    const compacted = yield* Effect.repeat(readAll(reader, of), {
      until: (messages) => messages.length === 8,
      schedule: Schedule.spaced(50)
    })
    expect(compacted.map(({ offset }) => offset)).toEqual([1, 4, 6, 7, 8, 9, 10, 11])
    expect(compacted).toEqual(yield* readAll(yield* port.reader(readerOptions), of))

    const lossy = yield* newTopic(brokers)
    const segment = join(nodes[0]!.folder, "data", `${lossy.of.topic}-0`, `${"0".repeat(20)}.log`)
    const writeLossy = (...values: Array<string>) =>
      Effect.flatMap(lossy.producer(), (client) => client.write(...values))
    yield* writeLossy("kept")
    const kept = statSync(segment).size
    yield* writeLossy("lost", "lost")
    const before = yield* Effect.tap(follow(reader, lossy.of), ({ reaches }) => reaches(3))
    yield* before.stop

    const read = yield* Effect.tap(follow(reader, of, 12), ({ caughtUp }) => caughtUp)
    yield* nodes[0]!.stop
    truncateSync(segment, kept)
    yield* Effect.all([nodes[0]!.start, write({ key: Buffer.from("c") }), read.reaches(13)])
    expect(yield* read.offsets).toEqual([12])

    // Offset 3 is in the log again, but going on from there would skip two of these.
    yield* writeLossy("new", "new", "new")
    const { reason } = yield* Effect.flip(readAll(reader, lossy.of, before.batches.at(-1)!.place))
    expect(reason).toMatchObject({ _tag: "OutOfRange", message: expect.stringContaining("cut back to offset 1") })
  })
)
