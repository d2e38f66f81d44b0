/** The project's speed targets, each a comparison within one run. */
import { type Figures, table } from "./figures.ts"

/** By shape, then by contender. */
export type Measured = ReadonlyMap<string, ReadonlyMap<string, Figures>>

/** A shape, and a contender or a pattern that stands for the fastest of those that it matches. */
type Cell = readonly [shape: string, contender: string | RegExp]

interface Measure {
  readonly goal: string
  readonly compare: (ours: Figures, other: Figures) => number
  readonly isMet: (value: number) => boolean
}

const atLeast = (ratio: number): Measure => ({
  goal: `rate ratio ≥ ${ratio}`,
  compare: (ours, other) => ours.rate / other.rate,
  isMet: (value) => value >= ratio
})

const fifthOfMemory: Measure = {
  goal: "RSS ratio ≤ 0.2",
  compare: (ours, other) => ours.peakMiB / other.peakMiB,
  isMet: (value) => value <= 0.2
}

const withinMillisecond: Measure = {
  goal: "p99 ≤ +1 ms",
  compare: (ours, other) => ours.p99Ms - other.p99Ms,
  isMet: (value) => value <= 1
}

const anyJavaScriptPeer = /^(confluent|kafkajs|platformatic|effect-kafka)/

type Target = readonly [ours: Cell, other: Cell, measure: Measure]

const on = (shape: string, ours: string, other: Cell[1], measure: Measure): Target => [
  [shape, ours],
  [shape, other],
  measure
]

const targets: ReadonlyArray<Target> = [
  on("small", "kafka/eachMessage", "confluent/bare", atLeast(0.9)),
  on("small", "kafka/eachMessage", "confluent/eachMessage", atLeast(1.4)),
  on("small", "kafka/eachMessage", "confluent/eachMessage/tuned", atLeast(1.4)),
  on("small", "kafka/eachMessage", "effect-kafka/confluent", atLeast(3)),
  on("small", "kafka/eachMessage", "effect-kafka/kafkajs", atLeast(3)),
  on("small", "kafka/eachMessage", "confluent/eachMessage", fifthOfMemory),
  on("small", "direct/eachMessage", anyJavaScriptPeer, atLeast(2)),
  on("medium", "direct/eachMessage", anyJavaScriptPeer, atLeast(2)),
  on("small", "direct/eachBatch", /^sarama/, atLeast(1)),
  on("large", "direct/eachMessage", anyJavaScriptPeer, atLeast(1)),
  on("headers", "direct/eachMessage", anyJavaScriptPeer, atLeast(1)),
  ...["kafka", "direct"].flatMap((reader): Array<Target> => [
    on("small", `${reader}/messages`, `${reader}/eachMessage`, atLeast(0.75)),
    [["wide", `${reader}/eachMessage`], ["small", `${reader}/eachMessage`], atLeast(0.8)],
    on("patterns", `${reader}/byTopic`, `${reader}/eachMessage`, atLeast(0.9)),
    on("patterns", `${reader}/retryTopics`, `${reader}/eachMessage`, atLeast(0.9)),
    on("patterns", `${reader}/reader`, `${reader}/eachBatch`, atLeast(1)),
    on("delay", `${reader}/eachMessage`, "confluent/bare", withinMillisecond)
  ]),
  on("produce", "kafka/sendAll", "confluent/produce", atLeast(0.9)),
  on("manyKeys", "kafka/byKey", "kafka/eachMessage", atLeast(50)),
  on("oneKey", "kafka/byKey", "kafka/eachMessage", atLeast(0.9))
]

const find = (measured: Measured, [shape, wanted]: Cell): readonly [string, Figures] | undefined =>
  [...(measured.get(shape) ?? [])]
    .filter(([name]) => (typeof wanted === "string" ? name === wanted : wanted.test(name)))
    .map(([name, figures]) => [`${shape}: ${name}`, figures] as const)
    .toSorted(([, a], [, b]) => b.rate - a.rate)[0]

/** The table of those targets whose both sides were measured. */
export const targetTable = (measured: Measured): string => {
  const rows = targets.flatMap(([ourCell, otherCell, { compare, goal, isMet }]) => {
    const ours = find(measured, ourCell)
    const other = find(measured, otherCell)
    if (ours === undefined || other === undefined) return []
    const value = compare(ours[1], other[1])
    return {
      ours: ours[0],
      against: other[0],
      goal,
      measured: value.toFixed(2),
      result: isMet(value) ? "met" : "missed"
    }
  })
  return rows.length === 0 ? "No target has both of its sides in this run." : table(rows)
}
