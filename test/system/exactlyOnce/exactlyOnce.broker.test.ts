// Two member processes copy a steady stream of ids, while they are killed and frozen at each step of a batch.
// PROTOCOL=eager or PROTOCOL=KIP-848 runs it under another protocol.
import { SqlOffsets } from "@effect-sarama/consumer"
import { startPostgres } from "@effect-sarama/tools/postgres"
import { temporaryFolder } from "@effect-sarama/tools/processes"
import { brokers } from "@effect-sarama/tools/testBroker"
import { PgClient } from "@effect/sql-pg"
import { describe, expect } from "@effect/vitest"
import { Effect, Fiber, Redacted, Schedule } from "effect"
import { SqlClient } from "effect/sql"
import { broker } from "../../support/brokerTarget.ts"
import { type Protocol, protocols, range, Seen, testsOn, unique, until, type World } from "../../support/harness.ts"
import { startWorker } from "./processes.ts"
import type { Job, Point } from "./worker.ts"

const partitions = 4
const { underEach } = testsOn(broker)
const among = protocols.filter(({ name }) => name === (process.env["PROTOCOL"] ?? "cooperative"))

interface Sink {
  readonly output: string
  readonly via: (member: number) => Job["via"]
  /** The ids that have taken effect. */
  readonly ids: Effect.Effect<ReadonlyArray<string>, unknown>
  readonly points: ReadonlyArray<Point>
}

const prove = Effect.fnUntraced(function* (world: World, protocol: Protocol, sink: Sink) {
  const { groupId, topic } = world
  const timeouts = protocol.name === "KIP-848" ? {} : { sessionTimeout: 2000, heartbeatInterval: 200 }
  const group = { groupId, maxWait: 100, ...protocol.options, ...timeouts } as Job["group"]
  const patience = protocol.name === "KIP-848" ? 9000 : 5000
  const cache = yield* temporaryFolder("compiled")
  const start = (member: number) =>
    startWorker({ brokers, group, topic, output: sink.output, patience, via: sink.via(member) }, cache, (line) =>
      world.logs.push(`member ${member}: ${line}`)
    )
  const workers = yield* Effect.forEach([0, 1], start)

  const sent: Array<string> = []
  const feed = Effect.suspend(() => {
    const ids = range(3 * partitions, sent.length)
    const records = ids.map((id) => ({ topic, partition: id % partitions, value: String(id) }))
    return Effect.map(world.producer.sendAll(records), () => sent.push(...ids.map(String)))
  })
  const feeder = yield* Effect.forkScoped(Effect.repeat(Effect.uninterruptible(feed), Schedule.spaced(100)))

  const caughtUp = Effect.suspend(() => {
    const wanted = [...sent]
    const hasAll = Effect.map(sink.ids, (ids) => {
      for (const worker of workers) worker.assertAlive()
      const done = new Set(ids)
      return wanted.every((id) => done.has(id))
    })
    return until("every id so far", Effect.delay(hasAll, 100))
  })
  const evicted = until(
    "the frozen member's partitions with the other",
    Effect.map(
      world.describeGroup,
      ({ members }) => members.length === 1 && members[0]!.assignment.length >= partitions
    )
  )

  let turn = 0
  const step = <E, R>(name: string, harm: (victim: number) => Effect.Effect<unknown, E, R>) =>
    Effect.gen(function* () {
      const victim = turn++ % workers.length
      yield* workers[victim]!.works
      world.logs.push(`${new Date().toISOString()} member ${victim}: ${name}`)
      yield* harm(victim)
    })
  const restart = (victim: number) => Effect.map(start(victim), (worker) => (workers[victim] = worker))
  const freeze = (at: Point, thawWhen: Effect.Effect<unknown, unknown>) => (victim: number) =>
    Effect.all([workers[victim]!.suffer({ signal: "SIGSTOP", at }), thawWhen, workers[victim]!.signal("SIGCONT")])

  for (const at of sink.points) {
    yield* step(`killed when ${at}`, (victim) =>
      Effect.andThen(workers[victim]!.suffer({ signal: "SIGKILL", at }), restart(victim))
    )
  }
  yield* step("killed at any moment", (victim) => Effect.andThen(workers[victim]!.signal("SIGKILL"), restart(victim)))
  for (const at of sink.points) yield* step(`frozen until evicted when ${at}`, freeze(at, evicted))
  yield* step("frozen until its transaction has timed out", freeze("written", Effect.andThen(evicted, caughtUp)))

  // The members that were frozen must have rejoined by themselves.
  for (const worker of workers) yield* worker.works
  yield* Fiber.interrupt(feeder)
  yield* caughtUp
  yield* world.committedReaches(Object.fromEntries(range(partitions).map((at) => [at, sent.length / partitions])))
  for (const worker of workers) worker.assertAlive()
  expect((yield* sink.ids).toSorted()).toEqual(sent.toSorted())
  return sent.length
})

describe.concurrent("under SIGKILL and SIGSTOP", () => {
  underEach(
    "RetryTopics loses no message, and tries none early",
    partitions,
    function* (world, protocol) {
      const { groupId, topic } = world
      const output = yield* world.createTopic(1)
      for (const name of [`${topic}.${groupId}.retry-1`, `${topic}.DLT`]) yield* world.createTopic(2, name)
      const seen = new Seen()
      yield* world.join(seen.handler, { groupId: unique("reader"), topics: [output] })
      yield* prove(world, protocol, {
        output,
        via: () => ({ retryDelay: 500 }),
        ids: Effect.sync(() => [...new Set(seen.values)]),
        points: ["written"]
      })
    },
    among
  )
})

describe.concurrent("each input takes effect exactly once under SIGKILL and SIGSTOP", () => {
  underEach(
    "with SqlOffsets, whose folded sum is right too",
    partitions,
    function* (world, protocol) {
      const { url } = yield* startPostgres
      yield* Effect.gen(function* () {
        const sql = yield* SqlClient.SqlClient
        // With no unique key, so that a repeat shows.
        yield* sql`CREATE TABLE copies (id TEXT)`
        yield* sql`CREATE TABLE sums (part INTEGER PRIMARY KEY, total INTEGER)`
        yield* SqlOffsets.migrate()
        const count = yield* prove(world, protocol, {
          output: "copies",
          via: () => ({ postgres: url }),
          ids: Effect.map(sql<{ id: string }>`SELECT id FROM copies`, (rows) => rows.map((row) => row.id)),
          points: ["written", "committed"]
        })
        expect(yield* sql`SELECT sum(total)::int AS sum FROM sums`).toEqual([{ sum: (count * (count - 1)) / 2 }])
      }).pipe(Effect.provide(PgClient.layer({ url: Redacted.make(url) })))
    },
    among
  )

  underEach(
    "with Handler.transactional",
    partitions,
    function* (world, protocol) {
      const output = yield* world.createTopic(1)
      const seen = new Seen()
      yield* world.join(seen.handler, { groupId: unique("reader"), topics: [output] })
      yield* prove(world, protocol, {
        output,
        via: (member) => ({ transactionalId: `${world.groupId}-${member}` }),
        ids: Effect.sync(() => seen.messages.map((message) => String(message.value))),
        points: ["written", "offsetsSent", "committed"]
      })
    },
    among
  )
})
