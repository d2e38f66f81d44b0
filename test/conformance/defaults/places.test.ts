import { Handler, WakeUp } from "@effect-sarama/consumer"
import { Kafka, Producer } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect } from "@effect/vitest"
import { Context, Effect, Latch, Layer, Stream } from "effect"
import { type Join, kinds } from "../../support/handlerKinds.ts"
import { marking, type Member, range, Seen, testsOn, timedOut, unique, type World } from "../../support/harness.ts"
import { virtual } from "../../support/memoryTarget.ts"

const { test } = testsOn(virtual)

/** Long enough for all that is due, the look at SQL rows included. */
const aWhile = Effect.sleep("4 seconds")
const named = (log: string, from: number, to: number) => range(to - from, from).map((offset) => `${log} ${offset}`)

/** Writes values of 1 KiB under one key, so that every kind of handler takes them in order. */
const write = (world: World, values: ReadonlyArray<string>) =>
  TestKafka.TestKafka.use((kafka) =>
    kafka.produce(
      world.topic,
      values.map((value) => ({ key: "k", value: value.padEnd(1024) }))
    )
  )

const cutAt = (world: World, offset: number) =>
  TestKafka.TestKafka.use((kafka) => kafka.truncate({ ...world.at(0), offset }))

const resets = (...members: ReadonlyArray<Member>) => members.flatMap((member) => member.events("OffsetReset"))

/** The old log has offsets 0 to 59. */
const losses = [
  { name: "is cut and grows past the place", kept: 5, end: 70 },
  { name: "is cut and stays shorter", kept: 5, end: 8 },
  { name: "is deleted and made again", kept: 0, end: 70 }
] as const

interface Scene {
  readonly world: World
  readonly join: (options?: Parameters<Join>[1]) => ReturnType<Join>
  readonly lose: Effect.Effect<unknown, unknown, TestKafka.TestKafka>
  readonly gate: Latch.Latch
}

/** Each reads from the old log, loses it, and gives the member that meets the new one. */
const situations = {
  "while running": function* ({ join, lose }: Scene) {
    const member = yield* Effect.tap(join(), aWhile)
    // So that the member's next fetch finds the new log complete.
    yield* (yield* TestKafka.TestKafka).delayNext("fetch", "1 second")
    yield* lose
    return member
  },
  "while paused": function* ({ join, lose }: Scene) {
    const member = yield* Effect.tap(join(), aWhile)
    yield* Effect.all([member.group.pauseAll, aWhile, lose, aWhile, aWhile, member.group.resumeAll])
    return member
  },
  "behind a full buffer": function* ({ gate, join, lose }: Scene) {
    yield* gate.close
    const member = yield* Effect.tap(join({ maxBufferBytes: 64 * 1024, partitionFetchBytes: 8 * 1024 }), aWhile)
    yield* Effect.all([lose, aWhile, gate.open])
    return member
  },
  "asleep under WakeUp": function* ({ join, lose }: Scene) {
    const layer = yield* Layer.build(WakeUp.layer())
    const member = yield* Effect.tap(join({ via: () => Context.get(layer, Kafka.Kafka) }), Effect.sleep("20 seconds"))
    expect((yield* Context.get(layer, WakeUp.WakeUp).status).asleep).toHaveLength(1)
    yield* (yield* TestKafka.TestKafka).delayNext("fetch", "1 second")
    yield* lose
    return member
  },
  "across a restart": function* ({ join, lose }: Scene) {
    yield* (yield* Effect.tap(join(), aWhile)).stop
    yield* lose
    return yield* join()
  },
  "across a hand-over": function* ({ join, lose }: Scene) {
    const first = yield* Effect.tap(join(), aWhile)
    const second = yield* Effect.tap(join(), aWhile)
    yield* Effect.all([first.group.pauseAll, lose, first.stop])
    return second
  }
}

for (const kind of [kinds.eachMessage, kinds.byKey, kinds.transactional, kinds.sql]) {
  describe(`under ${kind.name}, a log that`, () => {
    for (const loss of losses) {
      for (const [situation, play] of Object.entries(situations)) {
        // Kafka deletes a group's offsets with their topic, so the next owner starts by `initialOffset`.
        const isForgotten = loss.kept === 0 && kind !== kinds.sql && situation.startsWith("across")
        for (const outOfRange of [undefined, "earliest", "latest"] as const) {
          test(`${loss.name} ${situation} goes by outOfRange: ${outOfRange ?? "the default"}`, 1, function* (world) {
            const kafka = yield* TestKafka.TestKafka
            const seen = new Seen()
            const gate = yield* Latch.make(true)
            const start = yield* kind.on(world)
            const join: Scene["join"] = (options) =>
              start((message) => gate.whenOpen(seen.record(message)), { outOfRange, ...options })
            const written = named("new", loss.kept, loss.end)
            const lose = Effect.andThen(
              loss.kept === 0 ? kafka.recreateTopic(world.topic) : cutAt(world, loss.kept),
              write(world, written)
            )
            yield* write(world, named("old", 0, 60))
            const member: Member = yield* play({ world, join, lose, gate })
            yield* aWhile

            // What was fetched before the loss is handled first.
            const again = seen.offsets().findIndex((offset, index) => offset !== index)
            const read = again === -1 ? seen.messages.length : again
            expect(seen.values.slice(0, read)).toEqual(named("old", 0, read))
            if (situation !== "behind a full buffer") expect(read).toBe(60)
            // Messages that wait for their key are outside the buffer.
            else expect(read).toSatisfy((count) => count > 8 && (count < 60 || kind === kinds.byKey))
            const newLog = [...named("old", 0, loss.kept), ...written]

            if (outOfRange === undefined && !isForgotten) {
              expect((yield* member.group.status).state).toBe("failed")
              expect((yield* member.error).reason).toMatchObject({ _tag: "OutOfRange", ...world.at(0), offset: read })
              expect(seen.messages).toHaveLength(read)
              // A restart must not get past it by skipping.
              const next = yield* Effect.tap(join(), aWhile)
              const hasFailed = (yield* next.group.status).state === "failed"
              expect(hasFailed || loss.kept === 0).toBe(true)
              expect(seen.values.slice(read)).toEqual(hasFailed ? [] : newLog)
              return
            }
            const skips = outOfRange === "latest" && !isForgotten
            expect(resets(member)).toMatchObject(isForgotten ? [] : [{ from: read, to: skips ? loss.end : 0 }])
            yield* member.stop
            yield* write(world, ["last"])
            const next = yield* Effect.tap(join(), aWhile)
            expect(seen.values.slice(read)).toEqual([...(skips ? [] : newLog), "last"])
            expect([resets(next), yield* world.committed]).toEqual([[], { 0: loss.end + 1 }])
          })
        }
      }
    }
  })
}

for (const kind of Object.values(kinds)) {
  describe(`the place of ${kind.name}`, () => {
    for (const cut of [6, 7]) {
      test(`at offset 7, amid a fetch, is ${cut < 7 ? "lost" : "kept"} in a cut at ${cut}`, 1, function* (world) {
        const seen = new Seen()
        const join = yield* kind.on(world)
        yield* write(world, named("old", 0, 4))
        yield* (yield* TestKafka.TestKafka).electLeader(world.at(0))
        yield* write(world, named("old", 4, 10))
        yield* join(({ offset }) => (offset === 7 ? Effect.fail("stop") : Effect.void), { maxSize: 1 })
        yield* Effect.all([aWhile, cutAt(world, cut), write(world, named("new", cut, 12))])
        const member = yield* Effect.tap(join(seen.record), aWhile)
        expect(seen.values).toEqual(cut < 7 ? [] : named("new", 7, 12))
        if (cut < 7) expect((yield* member.error).reason).toMatchObject({ _tag: "OutOfRange", offset: 7 })
      })
    }

    test("holds through clean elections, compaction and retention", 1, function* (world) {
      const kafka = yield* TestKafka.TestKafka
      const seen = new Seen()
      const join = yield* kind.on(world)
      let end = 0
      const grow = Effect.suspend(() =>
        Effect.all([kafka.electLeader(world.at(0)), write(world, named("v", end, (end += 2)))])
      )
      const member = yield* join(seen.record)
      yield* Effect.all([grow, aWhile, grow, aWhile, member.group.pauseAll, grow, grow, member.group.resumeAll, aWhile])
      yield* member.stop
      for (const between of [
        Effect.void,
        Effect.suspend(() => kafka.deleteRecords([{ ...world.at(0), offset: end }]))
      ]) {
        yield* Effect.all([between, grow, grow])
        yield* (yield* Effect.tap(join(seen.record), aWhile)).stop
      }
      expect(seen.offsets()).toEqual(range(end))
      yield* Effect.all([grow, kafka.compact(world.topic)])
      yield* (yield* Effect.tap(join(seen.record), aWhile)).stop
      expect(seen.offsets().slice(end - 2)).toEqual([end - 1])
    })

    test("is still known after an owner that only passed transaction markers", 1, function* (world) {
      const join = yield* kind.on(world)
      const seen = new Seen()
      const run = Effect.flatMap(Effect.tap(join(seen.record), aWhile), (member) => member.stop)
      const writer = yield* Producer.make({ transactionalId: unique("writer") })
      const aborted = Effect.andThen(writer.send({ topic: world.topic, value: "x" }), Effect.fail("abort"))
      yield* Effect.all([write(world, named("old", 0, 4)), run, Effect.flip(writer.transaction(aborted)), run])
      yield* Effect.all([cutAt(world, 2), write(world, named("new", 2, 10))])
      const member = yield* Effect.tap(join(seen.record), aWhile)
      expect(seen.values).toEqual(named("old", 0, 4))
      expect((yield* member.error).reason._tag).toBe("OutOfRange")
    })
  })
}

describe("in a log of three leader epochs, nothing is out of range", () => {
  const fill = (world: World) =>
    TestKafka.TestKafka.use((kafka) =>
      Effect.forEach(range(3), () => Effect.andThen(kafka.electLeader(world.at(0)), world.produce(3)))
    )
  const run = (world: World, handler: Handler.Handler<unknown>) =>
    Effect.flatMap(Effect.tap(world.join(handler), aWhile), (member) => member.stop)
  const readsFrom = Effect.fnUntraced(function* (world: World, offset: number) {
    const seen = new Seen()
    yield* run(world, seen.handler)
    expect(seen.offsets()).toEqual(range(9 - offset, offset))
  })
  const stoppingAt = (next: number) =>
    Handler.make({
      consumeClaim: (session, claim) =>
        Effect.andThen(marking()(session, { messages: Stream.take(claim.messages, next) }), session.done)
    })

  for (const [from, to] of [
    [9, 2],
    [2, 8]
  ] as const) {
    test(`after a seek from ${from} to ${to}`, 1, function* (world) {
      yield* Effect.andThen(fill(world), run(world, stoppingAt(from)))
      yield* run(
        world,
        Handler.make({ consumeClaim: (session, claim) => Effect.andThen(session.seek(claim, to), session.done) })
      )
      yield* readsFrom(world, to)
    })

    test(`after a reset by Admin from ${from} to ${to}`, 1, function* (world) {
      yield* Effect.andThen(fill(world), run(world, stoppingAt(from)))
      yield* world.admin.resetOffsets(world.groupId, world.topic, to)
      yield* readsFrom(world, to)
    })

    test(`after another client commits ${to} with the marker of ${from}`, 1, function* (world) {
      yield* Effect.andThen(fill(world), run(world, stoppingAt(from)))
      const metadata = yield* world.storedMetadata
      expect(metadata).not.toBe("")
      yield* world.commitAsAnotherClient(to, metadata)
      yield* readsFrom(world, to)
    })
  }

  for (const next of range(10)) {
    test(`after markOffset(${next}), whatever has been delivered`, 1, function* (world) {
      yield* fill(world)
      for (const delivered of [0, 5, 9]) {
        yield* world.admin.resetOffsets(world.groupId, world.topic, 0)
        const handler = Handler.make({
          consumeClaim: (session, claim) =>
            Effect.all([
              Stream.runDrain(Stream.take(claim.messages, delivered)),
              session.markOffset(claim, next),
              session.done
            ])
        })
        yield* run(world, handler)
        yield* readsFrom(world, next)
      }
    })
  }
})

test("markOffset after a gap does not put the gap in the epoch of the record before it", 1, function* (world) {
  const writer = yield* Producer.make({ transactionalId: unique("writer") })
  const aborted = Effect.andThen(writer.send({ topic: world.topic, value: "x" }), Effect.fail("abort"))
  yield* Effect.andThen(world.produce(1), (yield* TestKafka.TestKafka).electLeader(world.at(0)))
  yield* Effect.andThen(Effect.flip(writer.transaction(aborted)), world.produce(1))
  const handler = Handler.make({
    consumeClaim: (session, claim) =>
      Stream.runForEach(claim.messages, ({ offset }) => session.markOffset(claim, offset))
  })
  yield* Effect.andThen(world.join(handler), aWhile)
  // A broker says that epoch 0 ends at offset 1, so a later record of that epoch would pass for a cut.
  expect((yield* world.storedMetadata).split(",").slice(0, 2)).toBeOneOf([
    ["\x1e3", "0@0"],
    ["\x1e3", ""]
  ])
})

test("a seek in setup mends a place that is no longer in the log", 1, function* (world) {
  const seen = new Seen()
  yield* write(world, named("old", 0, 4))
  yield* (yield* Effect.tap(world.join(new Seen().handler), aWhile)).stop
  yield* Effect.all([cutAt(world, 2), write(world, named("new", 2, 6))])
  const handler = Handler.make({ setup: (session) => session.seek(world.at(0), 2), consumeClaim: marking(seen.record) })
  yield* (yield* Effect.tap(world.join(handler), aWhile)).stop
  expect(seen.values).toEqual(named("new", 2, 6))
})

test("a transaction that fails is not taken for the old log's commit at the same offset", 1, function* (world) {
  const kafka = yield* TestKafka.TestKafka
  const output = yield* world.createTopic(1)
  let calls = 0
  const handler = Handler.transactional(
    (messages, producer) =>
      Effect.andThen(
        producer.sendAll(messages.map(({ value }) => ({ topic: output, value }))),
        Effect.suspend(() => (++calls === 2 ? Effect.fail(timedOut()) : Effect.void))
      ),
    { transactionalId: "relay" }
  )
  yield* write(world, named("old", 0, 3))
  const member = yield* Effect.tap(world.join(handler, { outOfRange: "earliest" }), aWhile)
  yield* Effect.all([member.group.pauseAll, cutAt(world, 0), write(world, named("new", 0, 3))])
  yield* Effect.all([member.group.resumeAll, aWhile])
  const values = (yield* kafka.messages(output)).map(({ value }) => String(value).trim())
  expect(values).toEqual([...named("old", 0, 3), ...named("new", 0, 3)])
})
