import { Handler } from "@effect-sarama/consumer"
import { History, TestKafka } from "@effect-sarama/testing"
import { describe, expect, it } from "@effect/vitest"
import { Effect, Fiber } from "effect"

const of = { topic: "orders", partition: 0 }
const at = (offset: number) => ({ ...of, offset })
type Step = History.DriverFact | (History.MemberFact & { member: string })

const member = (name: string, session = 1) => {
  const own = (...facts: Array<History.MemberFact>): Array<Step> => facts.map((fact) => ({ ...fact, member: name }))
  const get = (...offsets: Array<number>) => own({ _tag: "Delivered", ...of, offsets })
  const finish = (offset: number) => own({ _tag: "Finished", ...at(offset) })
  const mark = (next: number) => own({ _tag: "Marked", ...at(next) })
  const report = (clean: boolean) => own({ _tag: "SessionEnded", session, cause: "Rebalance", drained: true, clean })
  const close = own(
    { _tag: "ClaimEnded", session, ...of },
    { _tag: "CleaningUp", session },
    { _tag: "Closed", session }
  )
  const commit = (next: number) => own({ _tag: "Committed", offsets: [at(next)] })
  return {
    own,
    get,
    finish,
    mark,
    commit,
    report,
    close,
    start: (offset: number) =>
      own(
        { _tag: "Opened", session, claims: [of] },
        { _tag: "SetUp", session },
        { _tag: "ClaimStarted", session, ...at(offset) },
        { _tag: "Reading", ...of }
      ),
    handle: (...offsets: Array<number>) => offsets.flatMap((n) => [...get(n), ...finish(n), ...mark(n + 1)]),
    end: (next: number) => [...close, ...commit(next), ...report(true)]
  }
}
const [a, b] = [member("a"), member("b")]
const crash: Array<Step> = [{ _tag: "Crashed", member: "a" }]

const check = (steps: Array<Array<Step>>, rest: Partial<History.History> = {}) =>
  History.check({
    entries: steps.flat().map((step, index) => ({ ...step, at: index })),
    produced: ["x", "y", "x"].map((key, offset) => ({ ...at(offset), key })),
    committed: [at(3)],
    ...rest
  })
const broken = (...input: Parameters<typeof check>) => check(...input).map(({ rule }) => rule)

describe("a history keeps the rules with", () => {
  const seek = (offset: number) => a.own({ _tag: "Seeking", ...at(offset) }, { _tag: "Sought", ...at(offset) })
  it.each<[string, Array<Array<Step>>]>([
    ["a clean hand-over", [a.start(0), a.handle(0), a.end(1), b.start(1), b.handle(1, 2), b.end(3)]],
    ["repeats after a crash", [a.start(0), a.handle(0, 1), crash, b.start(0), b.handle(0, 1, 2), b.end(3)]],
    ["a commit that landed without its entry", [a.start(0), a.handle(0, 1), crash, b.start(2), b.handle(2), b.end(3)]],
    [
      "repeats after an unclean hand-over",
      [a.start(0), a.handle(0), a.close, b.start(0), b.handle(0, 1, 2), a.report(false), b.end(3)]
    ],
    [
      "a frozen member that works on, and records its commit late",
      [
        a.start(0),
        a.handle(0),
        [{ _tag: "Evicted", member: "a" }],
        b.start(1),
        b.handle(1, 2),
        b.end(3),
        a.handle(1),
        a.end(1)
      ]
    ],
    ["a retry", [a.start(0), a.get(0, 1), a.own({ _tag: "Reading", ...of }), a.handle(0, 1, 2), a.end(3)]],
    ["a seek back", [a.start(0), a.handle(0, 1), a.commit(2), seek(0), a.commit(0), a.handle(0, 1, 2), a.end(3)]],
    ["a seek ahead", [a.start(0), seek(2), a.handle(2), a.end(3)]],
    ["marks for finished work", [a.start(0), a.get(0, 1, 2), a.mark(3), a.end(3)]]
  ])("%s", (_, steps) => expect(check(steps, { ordering: "partition" })).toEqual([]))
})

describe("the checker catches", () => {
  const whole = [a.start(0), a.handle(0, 1, 2)]
  const stored = (next: number): Array<Step> => [{ _tag: "Stored", offsets: [at(next)] }]
  it.each<[string, Array<History.Rule>, Array<Array<Step>>]>([
    ["a lost message", ["commit-after-work", "all-handled"], [a.start(0), a.handle(0, 2), a.end(3)]],
    ["a mark past what was delivered", ["commit-after-work", "all-handled"], [a.start(0), a.mark(3), a.end(3)]],
    ["an early commit", ["commit-after-work"], [a.start(0), a.commit(1), a.handle(0, 1, 2), a.end(3)]],
    [
      "an early commit that only the next start shows",
      ["commit-after-work", "all-handled"],
      [a.start(0), a.handle(0), crash, b.start(2), b.handle(2), b.end(3)]
    ],
    ["a member's commit that goes back", ["commit-forward"], [...whole, a.commit(2), a.commit(1), a.end(3)]],
    ["a stored offset that goes back", ["commit-forward"], [...whole, stored(2), stored(1), a.end(3)]],
    ["deliveries out of order", ["order"], [a.start(0), a.handle(1, 0, 2), a.end(3)]],
    ["two owners", ["one-owner"], [...whole, a.commit(3), b.start(3), a.end(3), b.end(3)]],
    ["no cleanup", ["setup-cleanup"], [...whole, a.commit(3), a.report(true)]],
    ["two cleanups", ["setup-cleanup"], [...whole, a.end(3), a.own({ _tag: "CleaningUp", session: 1 })]],
    ["a cleanup under a claim", ["setup-cleanup"], [...whole, a.close.slice(1), a.report(true)]],
    ["a repeat after a clean hand-over", ["repeats"], [...whole, a.end(2), b.start(2), b.handle(2), b.end(3)]],
    ["a repeat from before the commit", ["repeats"], [...whole, a.commit(3), crash, b.start(2), b.handle(2), b.end(3)]],
    [
      "a retry from before the commit",
      ["repeats"],
      [...whole, a.commit(3), a.own({ _tag: "Reading", ...of }), a.handle(2), a.end(3)]
    ]
  ])("%s", (_, rules, steps) => expect(broken(steps)).toEqual(rules))

  it("a partition that stands still", () => {
    expect(broken([a.start(0), a.handle(0), a.end(1)], { committed: [at(1)] })).toEqual(["progress", "all-handled"])
  })

  it("work out of order, by the ordering asked for", () => {
    const finishing = (...offsets: Array<number>) => [a.start(0), a.get(0, 1, 2), offsets.flatMap(a.finish), a.end(3)]
    expect(broken(finishing(1, 0, 2), { ordering: "partition" })).toEqual(["order"])
    expect(broken(finishing(1, 0, 2), { ordering: "key" })).toEqual([])
    expect(broken(finishing(2, 1, 0), { ordering: "key" })).toEqual(["order"])
    expect(broken(finishing(2, 1, 0))).toEqual([])
  })
})

describe.each(["Truncated", "Recreated"] as const)("after a log was %s", (_tag) => {
  const before = [a.start(0), a.handle(0, 1), a.commit(2), [{ _tag, ...at(_tag === "Truncated" ? 1 : 0), end: 2 }]]
  const reset = (from: number, to: number) => a.own({ _tag: "OffsetReset", from, ...at(to) })
  const again = [reset(2, 0), a.commit(0), a.handle(0, 1, 2), a.end(3)]
  it.each<[string, History.History["outOfRange"], Array<History.Rule>, Array<Array<Step>>]>([
    ["reading it again is right", "earliest", [], again],
    ["so is a commit in the old log before that", "earliest", [], [a.commit(2), ...again]],
    ["so is a reset to the end, if asked for", "latest", [], [reset(2, 3), a.end(3)]],
    ["going on in silence is not", "latest", ["order", "commit-after-work", "all-handled"], [a.handle(2), a.end(3)]],
    ["nor a reset to the end", "earliest", ["commit-after-work", "all-handled"], [reset(2, 3), a.end(3)]],
    ["nor any reset", "fail", ["out-of-range"], again],
    [
      "nor a reset from the new log",
      "earliest",
      ["out-of-range"],
      [...again.slice(0, 3), reset(3, 0), ...again.slice(2)]
    ]
  ])("%s (outOfRange: %s)", (_, outOfRange, rules, steps) =>
    expect(broken([...before, ...steps], { outOfRange, ordering: "partition" })).toEqual(rules)
  )
})

it("a reset in a log that is whole breaks a rule, unless the handler sought that offset", () => {
  const reset = [a.own({ _tag: "OffsetReset", from: 9, ...at(0) }), a.handle(0, 1, 2), a.end(3)]
  expect(broken([a.start(0), ...reset], { outOfRange: "earliest" })).toEqual(["out-of-range"])
  expect(broken([a.start(0), a.own({ _tag: "Seeking", ...at(9) }), ...reset], { outOfRange: "earliest" })).toEqual([])
})

it("a violation reads as its rule, its cause and a short timeline", () => {
  const offsets = Array.from({ length: 1000 }, (_, offset) => offset)
  const steps = [a.start(0), a.get(0), a.handle(...offsets.slice(1)), a.end(1000)]
  const text = History.format(check(steps, { produced: offsets.map(at), committed: [at(1000)] })[0]!)
  expect(text).toContain(`"commit-after-work": no commit passes unfinished work`)
  expect(text).toContain("orders/0 was committed at 1000, while 0 was not finished.")
  expect(text).toContain("a gets orders/0 at 0\n")
  expect(text.split("\n").length).toBeLessThan(30)
})

it.effect("a recorded member gives a whole history that survives JSON", () =>
  Effect.gen(function* () {
    const kafka = yield* TestKafka.TestKafka
    const produced = yield* kafka.produce("orders", [{ value: "a" }, { value: "b" }])
    const entries: Array<History.Entry> = []
    yield* Effect.gen(function* () {
      const group = yield* History.record({ groupId: "g" }, { member: "a", write: (entry) => entries.push(entry) })
      const running = yield* Effect.forkChild(group.consume("orders", Handler.eachBatch(History.finished)))
      yield* kafka.awaitCaughtUp("g")
      yield* Fiber.interrupt(running)
    }).pipe(Effect.scoped)

    expect(entries.map(({ _tag }) => _tag).join(" ")).toBe(
      "Joined Opened SetUp ClaimStarted Reading Delivered Finished Finished Marked " +
        "ClaimEnded CleaningUp Closed Committed SessionEnded Left"
    )
    expect(JSON.parse(JSON.stringify(entries))).toEqual(entries)
    expect(History.check({ entries, produced, committed: yield* kafka.committed("g") })).toEqual([])
  }).pipe(Effect.provide(TestKafka.layer({ topics: { orders: 1 } })))
)
