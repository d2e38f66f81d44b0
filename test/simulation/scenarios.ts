/** The SDK's own handlers under simulation, each with the strictest check that it must pass. */
import { type ConsumerGroup, Handler, RetryTopics, SqlOffsets, WakeUp } from "@effect-sarama/consumer"
import { type Message, Producer } from "@effect-sarama/core"
import { Simulation, TestKafka } from "@effect-sarama/testing"
import { SqliteClient } from "@effect/sql-sqlite-node"
import { Clock, Effect, Layer, Random, Stream } from "effect"
import { SqlClient } from "effect/sql/SqlClient"
import { deepStrictEqual, ok } from "node:assert"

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

const delays = [2000, 20_000]
const retryTopics = ["orders.simulation.retry-1", "orders.simulation.retry-2"]
const topics = { orders: 4, out: 1, "orders.DLT": 1, ...Object.fromEntries(retryTopics.map((name) => [name, 2])) }

// All members share SQLite's one connection, which a crash in a transaction would keep for ever.
const inSqlite = {
  faults: ["join", "leave", "evict", "rebalance", "commit", "request", "outage"],
  services: Layer.effectDiscard(
    SqlClient.use((sql) => Effect.andThen(SqlOffsets.migrate(), sql`create table paid (id integer, part integer)`))
  ).pipe(Layer.provideMerge(SqliteClient.layer({ filename: ":memory:" })))
} as const

/** Each message fails on up to three attempts, the last of which dead-letters it. */
const retried = (ordering: "partition" | "key"): Scenario => ({
  subscribe: retryTopics,
  memberLayer: Producer.layer(),
  state: () => ({ firstFailedAt: new Map<string, number>(), done: new Set<number>() }),
  handler: ({ done, firstFailedAt }) =>
    RetryTopics.make(
      Effect.fnUntraced(function* ({ value }, attempt) {
        const [id, now] = [Number(value), yield* Clock.currentTimeMillis]
        if (attempt > 1) ok(now - firstFailedAt.get(`${id} ${attempt - 1}`) >= delays[attempt - 2]!, "early")
        yield* pause
        if (attempt > id % 4) return done.add(id)
        firstFailedAt.getOrInsert(`${id} ${attempt}`, yield* Clock.currentTimeMillis)
        return yield* Effect.fail("declined")
      }),
      { groupId: "simulation", topics: ["orders"], delays, while: () => true, ordering }
    ).handler,
  check: ({ done }) =>
    Effect.map(
      TestKafka.TestKafka.use((kafka) => kafka.messages("orders.DLT")),
      (letters) => assertEachOnce([...done, ...new Set(letters.map(({ value }) => Number(value)))])
    )
})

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
    ...inSqlite,
    handler: SqlOffsets.eachBatch(
      (batch) =>
        SqlClient.use((sql) =>
          Effect.andThen(
            Effect.forEach(batch, ({ value }) => sql`insert into paid (id) values (${Number(value)})`),
            pause
          )
        ),
      { maxSize: 3 }
    ),
    check: SqlClient.use((sql) =>
      Effect.map(sql<{ id: number }>`select id from paid`, (rows) => assertEachOnce(rows.map(({ id }) => id)))
    )
  },
  fold: {
    ...inSqlite,
    handler: SqlOffsets.fold({
      load: ({ partition }) =>
        SqlClient.use((sql) => sql<{ id: number }>`select id from paid where part = ${partition}`).pipe(
          Effect.map(([row]) => row?.id ?? 0)
        ),
      apply: (sum, batch) =>
        Effect.gen(function* () {
          const sql = yield* SqlClient
          const next = batch.reduce((total, { value }) => total + Number(value), sum)
          yield* sql`delete from paid where part = ${batch[0].partition}`
          yield* sql`insert into paid values (${next}, ${batch[0].partition})`
          return yield* Effect.as(Effect.andThen(pause, sometimes(0.1, Effect.fail("again"))), next)
        }),
      retry: { while: (error) => error === "again" },
      maxSize: 3
    }),
    check: SqlClient.use((sql) =>
      Effect.map(sql`select sum(id) from paid`.values, (rows) => deepStrictEqual(rows[0]![0], (59 * 60) / 2))
    )
  },
  "eachMessage that waits": { handler: Handler.eachMessage(work, { before: () => pause }), ordering: "partition" },
  "eachMessage by key that waits": {
    handler: Handler.eachMessage(work, { ordering: "key", before: () => pause }),
    ordering: "key"
  },
  RetryTopics: retried("partition"),
  "RetryTopics by key": retried("key"),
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
    topics,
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
    topics,
    records,
    ...handlers[handler]!,
    ...variants[variant],
    memberLayer: Layer.merge(
      handlers[handler]!.memberLayer ?? Layer.empty,
      variants[variant]!.memberLayer ?? Layer.empty
    ),
    group: { ...protocols[protocol], ...variants[variant]!.group },
    seed,
    runs
  }) as Effect.Effect<Simulation.Report, Simulation.SimulationError>
