import { expect, it } from "@effect/vitest"
import { check, type Observation } from "./checks.ts"

const good: Observation = {
  sent: ["a", "b", "a", "b"].map((key, id) => ({ id, key, partition: 0 })),
  effects: [0, 1, 2, 3],
  promises: { order: "partition" },
  outOfRange: "fail",
  rewrite: undefined,
  unclean: [],
  resets: [],
  failure: undefined,
  overdue: [],
  hiddenMillis: 0,
  noticeMillis: 10_500
}

const inDatabase = { order: "partition", exactlyOnce: "database" } as const
const cut = { partitions: [0], firstId: 2, dropsCommits: false }
const remade = { ...cut, dropsCommits: true }
const failure = { reason: "OutOfRange", text: "" }
const reset = { rewrite: cut, outOfRange: "earliest", resets: [0] } as const

it.for<[string, Partial<Observation>, Array<string>]>([
  ["each message once", {}, []],
  ["a gap", { effects: [0, 2, 3] }, ["loss"]],
  ["a repeat after clean sessions", { effects: [0, 1, 1, 2, 3] }, ["repeats"]],
  ["a repeat after an unclean session", { effects: [0, 1, 1, 2, 3], unclean: [0] }, []],
  ["a repeated row", { effects: [0, 1, 1, 2, 3], unclean: [0], promises: inDatabase }, ["repeats"]],
  [
    "a repeated output",
    { effects: [0, 1, 1, 2, 3], unclean: [0], promises: { order: "partition", exactlyOnce: "transaction" } },
    ["repeats"]
  ],
  ["a swap in a partition", { effects: [1, 0, 2, 3] }, ["order"]],
  ["a swap of two keys, by key", { effects: [1, 0, 2, 3], promises: { order: "key" } }, []],
  ["a swap in a key", { effects: [2, 1, 0, 3], promises: { order: "key" } }, ["order"]],
  ["a swap where no order is promised", { effects: [3, 2, 1, 0], promises: { order: "none" } }, []],
  ["OutOfRange on a whole log", { failure }, ["outOfRange"]],
  ["a reset on a whole log", { outOfRange: "earliest", resets: [0] }, ["outOfRange"]],
  ["a cut that goes unnoticed", { rewrite: cut }, ["outOfRange"]],
  ["a cut that fails the member", { rewrite: cut, failure, effects: [0, 1] }, []],
  ["a replay after a cut", { ...reset, effects: [0, 1, 0, 2, 3] }, []],
  ["a repeat in the new log", { ...reset, effects: [0, 1, 2, 2, 3] }, ["repeats"]],
  ["a fresh start in a new topic", { rewrite: remade }, []],
  ["a stored offset in a new topic", { rewrite: remade, promises: inDatabase }, ["outOfRange"]],
  ["another failure", { failure: { reason: "Fenced", text: "" } }, ["failure"]],
  ["work that does not resume", { effects: [0], overdue: ["Late."] }, ["liveness"]],
  ["a stall that status hides", { hiddenMillis: 11_000 }, ["honesty"]]
])("the fault matrix judges %s", ([, change, broken]) => {
  expect(check({ ...good, ...change }).map((problem) => problem.check)).toEqual(broken)
})
