/** The SDK's own handlers under simulation, each with the strictest check that it must pass. */
import { type ConsumerGroup, Handler, SqlOffsets, WakeUp } from "@effect-sarama/consumer"
import type { Message } from "@effect-sarama/core"
import { Simulation, TestKafka } from "@effect-sarama/testing"
import { SqliteClient } from "@effect/sql-sqlite-node"
import { Effect, Layer, Random, Stream } from "effect"
import { SqlClient } from "effect/sql/SqlClient"
import { deepStrictEqual } from "node:assert"

const records = Array.from({ length: 60 }, (_, index) => ({
  topic: "orders",
  key: `account-${index % 13}`,
  value: String(index)
}))

const assertEachOnce = (ids: ReadonlyArray<number>) =>
  deepStrictEqual(
    ids.toSorted((a, b) => a - b),
    records.map(({ value }) => Number(value))
  )

// Now and then longer than the short drainTimeout below.
const pause = Effect.flatMap(Random.next, (luck) => (luck < 0.5 ? Effect.void : Effect.sleep(luck < 0.98 ? 20 : 1500)))
const work = (done: Message.Message | ReadonlyArray<Message.Message>) =>
  Effect.andThen(pause, Simulation.finished(done))
const sometimes = <E>(chance: number, effect: Effect.Effect<unknown, E>) =>
  Effect.flatMap(Random.next, (luck) => (luck < chance ? effect : Effect.void))

const lifecycle: Handler.Lifecycle = {
  setup: () => pause,
  consumeClaim: (session, claim) =>
    Stream.runForEach(claim.messages, (message) => Effect.andThen(work(message), session.markMessage(message))),
  cleanup: () => pause
}

type Scenario = Omit<Simulation.Options<any, never, any, never, any, any, any>, "topics" | "records">

export const handlers: Record<string, Scenario> = {
  make: { handler: Handler.make(lifecycle), ordering: "partition" },
  perPartition: { handler: Handler.perPartition(lifecycle), ordering: "partition" },
  eachMessage: { handler: Handler.eachMessage(work), ordering: "partition" },
  "eachMessage with a limit": { handler: Handler.eachMessage(work, { concurrency: 2 }), ordering: "partition" },
  "eachMessage by key": { handler: Handler.eachMessage(work, { ordering: "key", concurrency: 4 }), ordering: "key" },
  "eachMessage unordered": { handler: Handler.eachMessage(work, { ordering: "none", maxAhead: 5 }) },
  "eachMessage that fails": {
    handler: Handler.eachMessage((message) => Effect.andThen(sometimes(0.03, Effect.fail("no")), work(message)), {
      ordering: "key"
    }),
    ordering: "key",
    onFailure: "restart"
  },
  eachBatch: { handler: Handler.eachBatch(work, { maxSize: 4, maxWait: "2 seconds" }), ordering: "partition" },
  "a retried stream that commits": {
    handler: Handler.make({
      consumeClaim: (session, claim) =>
        Stream.runForEach(claim.batches, (batch) =>
          work(batch).pipe(
            Effect.andThen(sometimes(0.2, Effect.fail("again" as const))),
            Effect.andThen(session.markMessage(batch.at(-1)!)),
            Effect.andThen(sometimes(0.3, session.commit)),
            Effect.andThen(sometimes(0.3, session.commitAsync))
          )
        ).pipe(Effect.retry({ while: (error) => error === "again" }))
    }),
    ordering: "partition"
  },
  "a claim that ends only when interrupted": {
    handler: Handler.make({
      consumeClaim: (session, claim) => Effect.andThen(lifecycle.consumeClaim(session, claim), Effect.never)
    }),
    ordering: "partition"
  },
  "seeks in setup to offsets of its own": {
    state: () => new Map<number, number>(),
    handler: (stored: Map<number, number>) =>
      Handler.make({
        setup: (session) =>
          Effect.forEach(session.claims, (of) => session.seek(of, stored.get(of.partition) ?? "earliest")),
        consumeClaim: (session, claim) =>
          Stream.runForEach(claim.messages, (message) =>
            work(message).pipe(
              Effect.map(() => stored.set(message.partition, message.offset + 1)),
              Effect.andThen(session.markMessage(message))
            )
          )
      }),
    check: (_, { entries, messages }) =>
      new Set(entries.flatMap((entry) => (entry._tag === "Finished" ? `${entry.partition} ${entry.offset}` : [])))
        .size === messages.length
  },
  SqlOffsets: {
    // All members share SQLite's one connection, which a crash in a transaction would keep for ever.
    faults: ["join", "leave", "evict", "rebalance", "commit", "request", "outage"],
    services: Layer.effectDiscard(
      SqlClient.use((sql) => Effect.andThen(SqlOffsets.migrate(), sql`create table paid (id integer)`))
    ).pipe(Layer.provideMerge(SqliteClient.layer({ filename: ":memory:" }))),
    handler: SqlOffsets.eachBatch(
      (batch) =>
        SqlClient.use((sql) =>
          Effect.andThen(
            Effect.forEach(batch, ({ value }) => sql`insert into paid values (${Number(value)})`),
            pause
          )
        ),
      { maxSize: 3 }
    ),
    check: SqlClient.use((sql) =>
      Effect.map(sql<{ id: number }>`select id from paid`, (rows) => assertEachOnce(rows.map(({ id }) => id)))
    )
  },
  "seeks back": {
    handler: Handler.perPartition({
      consumeClaim: (session, claim) =>
        Stream.runForEach(claim.messages, (message) =>
          work(message).pipe(
            Effect.andThen(sometimes(0.05, session.seek(claim, Math.max(0, message.offset - 3)))),
            Effect.andThen(session.markMessage(message))
          )
        )
    }),
    ordering: "partition"
  },
  transactional: {
    handler: (_, { name }) =>
      Handler.transactional(
        (batch, producer) =>
          Effect.andThen(work(batch), producer.sendAll(batch.map(({ value }) => ({ topic: "out", value })))),
        { transactionalId: name, maxSize: 3 }
      ),
    ordering: "partition",
    check: Effect.gen(function* () {
      const out = yield* TestKafka.TestKafka.use((kafka) => kafka.messages("out"))
      assertEachOnce(out.map(({ value }) => Number(value)))
    })
  }
}

export const protocols: Record<string, Partial<ConsumerGroup.Options>> = {
  "cooperative-sticky": {},
  range: { assignor: "range" },
  "KIP-848": { protocol: "consumer" }
}

export const variants: Record<
  string,
  { group?: object; staticMembers?: boolean; memberLayer?: Layer.Layer<never, any, any> }
> = {
  plain: {},
  "static members": { staticMembers: true },
  "the wake-up layer": { memberLayer: WakeUp.layer({ window: 500, wakeAt: 3 }) },
  "tight limits": {
    group: { drainTimeout: 200, autoCommit: 50, commitTimeout: 2000, maxBufferBytes: 1024, partitionFetchBytes: 50 }
  },
  "no drain or auto-commit": { group: { drainTimeout: 0, autoCommit: false } }
}

/** The default faults, and those of a log. What is read again after a reset is handled again, so no check is made. */
export const simulateCuts = (handler: string, outOfRange: "earliest" | "latest", seed: number, runs: number) => {
  const { faults = Simulation.defaultFaults, check: _, ...scenario } = handlers[handler]!
  return Simulation.run({
    topics: { orders: 4, out: 1 },
    records,
    ...scenario,
    faults: [...faults, "election", "truncate", "truncate", "recreate"],
    group: { outOfRange },
    seed,
    runs
  }) as Effect.Effect<Simulation.Report, Simulation.SimulationError>
}

export const simulate = (handler: string, protocol: string, variant: string, seed: number, runs: number) =>
  Simulation.run({
    topics: { orders: 4, out: 1 },
    records,
    ...handlers[handler]!,
    ...variants[variant],
    group: { ...protocols[protocol], ...variants[variant]!.group },
    seed,
    runs
  }) as Effect.Effect<Simulation.Report, Simulation.SimulationError>
