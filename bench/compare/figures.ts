/** Turns the results of runs into figures and tables. */
import type { Result } from "./tally.ts"

/** Medians over the rounds of one contender on one shape. */
export interface Figures {
  /** Messages a second. */
  readonly rate: number
  /** From the slowest round to the fastest, as a part of `rate`. */
  readonly spread: number
  readonly cpuNs: number
  readonly peakMiB: number
  readonly firstMs: number
  readonly p50Ms: number
  readonly p99Ms: number
}

/** The value that so large a part of the others lies below. */
export const quantile = (values: ReadonlyArray<number>, part: number): number =>
  values.toSorted((a, b) => a - b)[Math.floor(values.length * part)] ?? Number.NaN

const rateOf = (result: Result): number => (1000 * result.timedMessages) / result.elapsedMs

/** The figures of one or more runs. */
export const figuresOf = (results: ReadonlyArray<Result>): Figures => {
  const median = (of: (result: Result) => number): number => quantile(results.map(of), 0.5)
  const rates = results.map(rateOf)
  const rate = median(rateOf)
  return {
    rate,
    spread: (Math.max(...rates) - Math.min(...rates)) / rate,
    cpuNs: median((result) => (1e6 * result.cpuMs) / result.timedMessages),
    peakMiB: median((result) => result.peakBytes / 2 ** 20),
    firstMs: median(({ firstMs = Number.NaN }) => firstMs),
    p50Ms: median(({ delaysMs = [] }) => quantile(delaysMs, 0.5)),
    p99Ms: median(({ delaysMs = [] }) => quantile(delaysMs, 0.99))
  }
}

const rounded = (value: number): string => value.toLocaleString("en", { maximumSignificantDigits: 3 })

/** A Markdown table with aligned columns, whose headings are the keys of a row. */
export const table = (rows: ReadonlyArray<Readonly<Record<string, string>>>): string => {
  const lines = [Object.keys(rows[0]!), ...rows.map((row) => Object.values(row))]
  const widths = lines[0]!.map((_, column) => Math.max(...lines.map((line) => line[column]!.length)))
  const pad = (cell: string, column: number): string => cell[column === 0 ? "padEnd" : "padStart"](widths[column]!)
  const rule = widths.map((width, column) => (column === 0 ? "-" : ":").padStart(width, "-"))
  return lines
    .toSpliced(1, 0, rule)
    .map((line) => `| ${line.map(pad).join(" | ")} |`)
    .join("\n")
}

/** The table of one shape, the fastest contender first. */
export const shapeTable = (byContender: ReadonlyMap<string, Figures>): string =>
  table(
    [...byContender]
      .toSorted(([, a], [, b]) => b.rate - a.rate)
      .map(([name, { cpuNs, firstMs, p50Ms, p99Ms, peakMiB, rate, spread }]) => ({
        contender: name,
        ...(Number.isNaN(p99Ms)
          ? { "messages/s": rounded(rate), spread: `${Math.round(100 * spread)}%`, "CPU ns/message": rounded(cpuNs) }
          : { "median delay, ms": p50Ms.toFixed(2), "p99 delay, ms": p99Ms.toFixed(2) }),
        "peak RSS, MiB": rounded(peakMiB),
        "first message, ms": Number.isNaN(firstMs) ? "" : rounded(firstMs)
      }))
  )
