import { Handler } from "@effect-sarama/consumer"
import { type Message, Producer } from "@effect-sarama/core"
import { type History, Simulation, TestKafka } from "@effect-sarama/testing"
import { describe, expect, expectTypeOf, it } from "@effect/vitest"
import { Clock, Context, Effect, Fiber, Layer, Random, Semaphore, Stream } from "effect"
import { setTimeout as sleep } from "node:timers/promises"
import { openProducer, record } from "./clients.ts"

const topics = { orders: 3 }
const records = Array.from({ length: 30 }, (_, id) => ({ key: `account-${id % 7}`, value: String(id) }))
const few = { topics, records, runs: 10 }

type Work = (message: Message.Message) => Effect.Effect<unknown>
const idOf = (message: Message.Message) => String(message.value)
const idle = Handler.eachMessage(() => Effect.void)
const count = (entries: ReadonlyArray<History.Entry>, tag: History.Entry["_tag"]) =>
  entries.filter(({ _tag }) => _tag === tag).length

const markingBatches = (
  handle: (batch: ReadonlyArray<Message.Message>, mark: Effect.Effect<void>) => Effect.Effect<unknown>
) =>
  Handler.make({
    consumeClaim: (session, claim) =>
      Stream.runForEach(claim.batches, (batch) => handle(batch, session.markMessage(batch.at(-1)!)))
  })

const mistakes: Record<string, Record<"wrong" | "right", (work: Work) => Handler.Handler>> = {
  "marks before working": {
    wrong: (work) =>
      Handler.make({
        consumeClaim: (session, claim) =>
          Stream.runForEach(claim.messages, (message) => Effect.andThen(session.markMessage(message), work(message)))
      }),
    right: (work) =>
      Handler.make({
        consumeClaim: (session, claim) =>
          Stream.runForEach(claim.messages, (message) => Effect.andThen(work(message), session.markMessage(message)))
      })
  },
  "marks from an unordered pool": {
    wrong: (work) =>
      Handler.make({
        consumeClaim: (session, claim) =>
          claim.messages.pipe(
            Stream.mapEffect((message) => Effect.andThen(work(message), session.markMessage(message)), {
              concurrency: 8,
              unordered: true
            }),
            Stream.runDrain
          )
      }),
    right: (work) =>
      Handler.make({
        consumeClaim: (session, claim) =>
          claim.messages.pipe(
            Stream.mapEffect((message) => Effect.as(work(message), message), { concurrency: 8 }),
            Stream.runForEach((message) => session.markMessage(message))
          )
      })
  },
  "flushes after marking": {
    wrong: (work) => markingBatches((batch, mark) => Effect.andThen(mark, Effect.forEach(batch, work))),
    right: (work) => markingBatches((batch, mark) => Effect.andThen(Effect.forEach(batch, work), mark))
  }
}

describe.each(Object.entries(mistakes))("a handler that %s", (_, { right, wrong }) => {
  const byCheck = (make: (work: Work) => Handler.Handler) =>
    Simulation.run({
      topics,
      records,
      state: () => new Set<string>(),
      handler: (stored) => make((message) => Effect.sync(() => stored.add(idOf(message)))),
      check: (stored) => expect(stored.size).toBe(records.length)
    })

  it.effect("is caught by finished alone", () =>
    Effect.gen(function* () {
      const error = yield* Effect.flip(Simulation.run({ topics, records, handler: wrong(Simulation.finished) }))
      expect(error).toMatchObject({ rule: "commit-after-work" })
    })
  )

  it.effect("is caught by a check alone", () =>
    Effect.map(Effect.flip(byCheck(wrong)), (error) => expect(error).toMatchObject({ rule: "check" }))
  )

  it.effect("passes once corrected", () =>
    Effect.gen(function* () {
      const report = yield* Simulation.run({
        topics,
        records,
        state: () => new Set<string>(),
        handler: (stored) =>
          right((message) => Effect.suspend(() => (stored.add(idOf(message)), Simulation.finished(message)))),
        check: (stored) => stored.size === records.length
      })
      expect(report.runs).toBe(100)
      expect(Object.entries(report.faults).flatMap(([kind, count]) => (count > 0 ? kind : []))).toEqual(
        Simulation.defaultFaults
      )
      expect(report.deliveries).toBeGreaterThan(100 * records.length)
    })
  )
})

describe("a handler that is not idempotent", () => {
  const charging = (isIdempotent: boolean, options?: { seed: number; runs: number }) =>
    Simulation.run({
      topics,
      records,
      state: () => [] as Array<string>,
      handler: (charges) =>
        Handler.eachMessage((message) =>
          Effect.sync(() => (isIdempotent && charges.includes(idOf(message))) || charges.push(idOf(message)))
        ),
      check: (charges) => expect(charges, "charges").toHaveLength(records.length),
      ...options
    })

  it.effect("is caught, with a seed that replays the run exactly", () =>
    Effect.gen(function* () {
      const error = (yield* Effect.flip(charging(false))) as Simulation.SimulationError
      expect(error.message).toMatch(/^Seed \d+ broke "check"\.\nThe check failed: .*charges.*\n[^]*Replay it with/)
      expect(error.timeline.length).toBeLessThan(30)
      const again = (yield* Effect.flip(charging(false, { seed: error.seed, runs: 1 }))) as Simulation.SimulationError
      expect(again.entries()).toEqual(error.entries())
    })
  )

  it.effect("passes once corrected", () => Effect.map(charging(true), ({ runs }) => expect(runs).toBe(100)))
})

describe.each(["truncate", "recreate"] as const)("when a log meets %s", (fault) => {
  const storing = (keyOf: (message: Message.Message) => string, outOfRange?: "earliest" | "latest") =>
    Simulation.run({
      topics,
      records,
      runs: 30,
      faults: [fault, "crash"],
      group: { outOfRange },
      state: () => new Map<string, string>(),
      handler: (rows) =>
        Handler.eachMessage((message) => Effect.sync(() => rows.getOrInsert(keyOf(message), idOf(message)))),
      check: (rows, { messages }) =>
        outOfRange === "latest" || expect([...rows.values()]).toEqual(expect.arrayContaining(messages.map(idOf)))
    })

  it.effect("a member fails by default", () =>
    Effect.map(Effect.flip(storing(idOf)), (error) =>
      expect(error).toMatchObject({ rule: "failure", cause: { reason: { _tag: "OutOfRange" } } })
    )
  )

  it.effect("a handler that takes an offset for a message's identity is caught", () =>
    Effect.map(Effect.flip(storing(({ offset, partition }) => `${partition}/${offset}`, "earliest")), (error) =>
      expect(error).toMatchObject({ rule: "check" })
    )
  )

  it.effect.each(["earliest", "latest"] as const)("one that goes by the message's own id passes under %s", (policy) =>
    Effect.map(storing(idOf, policy), ({ faults }) => expect(faults[fault]).toBeGreaterThan(10))
  )
})

describe("a run", () => {
  const traceOf = (work: Effect.Effect<unknown>, seed: number) => {
    const trace: Array<unknown> = []
    const note = Effect.map(Effect.all([Clock.currentTimeMillis, Random.next]), (seen) => trace.push(seen))
    const handler = Handler.eachMessage(() => Effect.andThen(work, note), { ordering: "none" })
    return Effect.as(Simulation.run({ topics, records, handler, seed, runs: 3 }), trace)
  }

  it.live("repeats its times and random numbers for a seed, across promises too", () =>
    Effect.gen(function* () {
      const work = Effect.andThen(
        Effect.promise(async () => {}),
        Effect.sleep("2 seconds")
      )
      const [first, second, other] = yield* Effect.all([traceOf(work, 7), traceOf(work, 7), traceOf(work, 70)], {
        concurrency: 3
      })
      expect(first.length).toBeGreaterThanOrEqual(90)
      expect(second).toEqual(first)
      expect(other).not.toEqual(first)
    })
  )

  it("holds virtual time still for real I/O", async () => {
    const work = (message: Message.Message) =>
      Effect.promise(() => sleep(1)).pipe(Effect.andThen(Simulation.finished(message)))
    const report = await Effect.runPromise(Simulation.run({ ...few, runs: 2, handler: Handler.eachMessage(work) }))
    expect(report.runs).toBe(2)
  })

  it.effect("stops a crashed member dead, and keeps the services", () =>
    Effect.gen(function* () {
      class Counts extends Context.Service<Counts, Record<"built" | "released" | "cleaned", number>>()("Counts") {}
      const add = (what: keyof Counts["Service"]) => Counts.useSync((counts) => counts[what]++)
      const simulation = Simulation.run({
        ...few,
        faults: ["crash"],
        services: Layer.sync(Counts, () => ({ built: 0, released: 0, cleaned: 0 })),
        memberLayer: Layer.effectDiscard(Effect.acquireRelease(add("built"), () => add("released"))),
        handler: Handler.make({
          consumeClaim: (session, claim) =>
            Stream.runForEach(claim.messages, (message) => session.markMessage(message)),
          cleanup: () => add("cleaned")
        }),
        check: (_, { entries }) =>
          Counts.useSync(({ built, cleaned, released }) => {
            expect(count(entries, "Crashed")).toBeGreaterThan(0)
            expect(built - released).toBe(count(entries, "Crashed"))
            expect(released).toBe(3)
            expect(cleaned).toBeLessThanOrEqual(count(entries, "CleaningUp"))
            expect(cleaned).toBeLessThan(count(entries, "SetUp"))
          })
      })
      expectTypeOf<Effect.Services<typeof simulation>>().toBeNever()
      yield* simulation
    })
  )

  it.effect("lets an evicted member work on beside its successor", () =>
    Effect.gen(function* () {
      const error = yield* Simulation.run({
        topics,
        records,
        faults: ["evict"],
        state: () => ({ busy: new Set<number>(), overlaps: 0 }),
        handler: (state) =>
          Handler.eachMessage(({ partition }) =>
            Effect.acquireUseRelease(
              Effect.sync(() => (state.busy.has(partition) ? state.overlaps++ : state.busy.add(partition))),
              () => Effect.sleep(200),
              () => Effect.sync(() => state.busy.delete(partition))
            )
          ),
        check: ({ overlaps }) => overlaps === 0
      }).pipe(Effect.flip)
      expect(error).toMatchObject({ rule: "check", reason: "The check gave false." })
    })
  )

  it.effect("frees a lock of a crashed member only if the work is remote", () =>
    Effect.gen(function* () {
      const locking = (around: (work: Effect.Effect<void>) => Effect.Effect<void>) =>
        Simulation.run({
          ...few,
          faults: ["crash"],
          state: () => Semaphore.makeUnsafe(1),
          handler: (lock) => Handler.eachMessage(() => around(lock.withPermit(Effect.sleep(200))))
        })
      expect((yield* Effect.flip(locking((work) => work))).message).toContain("without progress")
      expect((yield* locking(Simulation.remote)).runs).toBe(10)
    })
  )

  it.effect("gives members a producer, and the check their output", () =>
    Simulation.run({
      ...few,
      topics: { ...topics, receipts: 1 },
      records: records.map((record) => ({ ...record, topic: "orders" })),
      group: { groupId: "billing", initialOffset: "latest" },
      memberLayer: Producer.layer(),
      handler: Handler.eachMessage(({ value }) => Producer.Producer.use((to) => to.send({ topic: "receipts", value }))),
      check: Effect.map(
        TestKafka.TestKafka.use((kafka) => kafka.messages("receipts")),
        (receipts) => expect(new Set(receipts.map(idOf)).size).toBe(records.length)
      )
    })
  )

  it.effect("lets a transaction that was left open time out before the check", () =>
    Simulation.run({
      topics: { orders: 1, out: 1 },
      records: [{ topic: "orders", value: "any" }],
      runs: 2,
      services: Layer.effectDiscard(
        Effect.gen(function* () {
          const producer = yield* openProducer({ transaction: { id: "left", timeoutMs: 200_000 } })
          yield* Effect.andThen(producer.begin, producer.send([record("out", "never committed")]))
          yield* TestKafka.TestKafka.use((kafka) => kafka.produce("out", [{ value: "behind it" }]))
        })
      ),
      handler: idle,
      check: Effect.map(
        TestKafka.TestKafka.use((kafka) => kafka.messages("out")),
        (out) => expect(out.map(idOf)).toEqual(["behind it"])
      )
    })
  )

  it.effect("closes its services when it is interrupted", () =>
    Effect.gen(function* () {
      let isOpen = false
      const called = Promise.withResolvers<void>()
      const running = yield* Simulation.run({
        ...few,
        services: Layer.effectDiscard(
          Effect.acquireRelease(
            Effect.sync(() => (isOpen = true)),
            () => Effect.sync(() => (isOpen = false))
          )
        ),
        handler: Handler.eachMessage(() => Effect.promise(() => new Promise(() => called.resolve())))
      }).pipe(Effect.forkChild)
      yield* Effect.promise(() => called.promise)
      expect(isOpen).toBe(true)
      yield* Fiber.interrupt(running)
      expect(isOpen).toBe(false)
    })
  )
})

describe("a run fails, and says why, with", () => {
  const each = Handler.eachMessage
  const neverMarks = Handler.make({ consumeClaim: (_, claim) => Stream.runDrain(claim.messages) })
  const unordered = each((message) => Effect.andThen(Effect.sleep(50 - message.offset), Simulation.finished(message)), {
    ordering: "none"
  })
  it.effect.each<[string, string, string, object]>([
    ["a failing handler", "failure", "no funds", { handler: each(() => Effect.fail(new Error("no funds"))) }],
    ["a handler that hangs", "failure", "without progress", { handler: each(() => Effect.never) }],
    ["a handler that always fails", "progress", "stayed at 0", { handler: each(Effect.fail), onFailure: "restart" }],
    ["a handler that never marks", "progress", "stayed at 0", { handler: neverMarks, faults: [] }],
    ["work out of order", "order", "before", { handler: unordered, ordering: "partition" }],
    [
      "a promise that never settles",
      "stuck",
      "patience",
      { handler: each(() => Effect.promise(() => new Promise(() => {}))), patience: 20 }
    ],
    [
      "a loop that never sleeps",
      "stuck",
      "never sleeps",
      { handler: each(() => Effect.forever(Effect.void, { disableYield: true })) }
    ],
    ["a check that hangs", "stuck", "waits for another", { check: Effect.never }],
    ["a check that rejects", "check", "too late", { check: () => Promise.reject(new Error("too late")) }],
    ["services that fail", "failure", "no database", { services: Layer.effectDiscard(Effect.fail("no database")) }]
  ])("%s", ([, rule, words, options]) =>
    Effect.map(Effect.flip(Simulation.run({ ...few, handler: idle, ...options })), (error) =>
      expect(error).toMatchObject({ rule, reason: expect.stringContaining(words) })
    )
  )
})

it.effect.each<[string, object]>([
  ["run", { run: 5 }],
  ["runs", { runs: 0 }],
  ...["logs", "staticMembers", "members", "faults", "ordering", "onFailure", "runs", "seed", "patience", "check"].map(
    (field): [string, object] => [field, { [field]: null }]
  ),
  ["groupId", { group: { groupId: null } }],
  ["faults", { faults: ["flood"] }],
  ["records", { records: [] }],
  ["records[0].topic", { topics: { a: 1, b: 1 } }],
  ["handler", { handler: undefined }],
  ["handler", { handler: () => Effect.void }],
  ["group.instanceId", { group: { instanceId: "a" } }],
  ["autoCommit", { group: { autoCommit: "often" } }]
])("bad input is refused, naming %s", ([field, options]) =>
  Effect.map(Effect.flip(Simulation.run({ ...few, handler: idle, ...options })), (error) =>
    expect(error).toMatchObject({ reason: { _tag: "InvalidConfig", field } })
  )
)

it("asks its caller for the services that no layer provides", () => {
  class Ledger extends Context.Service<Ledger, number>()("Ledger") {}
  class Clerk extends Context.Service<Clerk, number>()("Clerk") {}
  const handler = Handler.eachMessage(() => Effect.andThen(Ledger, Clerk))
  const memberLayer = Layer.succeed(Clerk, 1)
  const lacking = Simulation.run({ ...few, memberLayer, handler })
  const checksAMember = Simulation.run({ ...few, memberLayer, handler: idle, check: () => Clerk })
  expectTypeOf<Effect.Services<typeof lacking>>().toEqualTypeOf<Ledger>()
  expectTypeOf<Effect.Services<typeof checksAMember>>().toEqualTypeOf<Clerk>()
})
