/** The command line of `npm run bench`. */
import * as Arr from "effect/Array"
import { parseArgs } from "node:util"
import { contenders } from "./contenders.ts"
import { type Shape, shapes } from "./shapes.ts"

/** What to run. */
export interface Flags {
  readonly shapes: Arr.NonEmptyReadonlyArray<readonly [name: string, shape: Shape]>
  readonly rounds: number
  readonly limitMs: number
  readonly broker: string | undefined
}

const usage = `Usage: npm run bench -- [options]
  --shapes a,b       ${Object.keys(shapes).join(", ")}
  --contenders a,b   in place of each shape's own: ${Object.keys(contenders).join(", ")}
  --rounds 3
  --seconds 2        the longest that one run is timed
  --broker host:port a running cluster of one broker, on which the topics are kept for the next time`

const namesIn = (flag: string, list: string | undefined, known: object): Array<string> | undefined =>
  list
    ?.split(/[\s,]+/)
    .filter((word) => word !== "")
    .map((word) => {
      const name = Object.keys(known).find((name) => name.toLowerCase() === word.toLowerCase())
      if (name === undefined) throw new Error(`--${flag} has no "${word}".`)
      return name
    })

const canRun = (name: string, { work }: Shape): boolean => {
  const { client, mode } = contenders[name]!
  if (client === "sarama") return work === "read"
  if (work === "sleep" && !client.endsWith("effectSarama.ts")) return false
  return /^(send|produce)/.test(mode) === (work === "produce")
}

const parse = (): Flags => {
  const text = { type: "string" } as const
  const { values } = parseArgs({
    options: { shapes: text, contenders: text, rounds: text, seconds: text, broker: text, help: { type: "boolean" } }
  })
  if (values.help) {
    console.log(usage)
    process.exit()
  }
  const rounds = Number(values.rounds ?? 3)
  const seconds = Number(values.seconds ?? 2)
  if (!Number.isInteger(rounds) || rounds < 1) throw new Error("--rounds must be a whole number of at least 1.")
  if (!(seconds >= 0.1 && seconds <= 60)) throw new Error("--seconds must be from 0.1 to 60.")
  const asked = namesIn("contenders", values.contenders, contenders)
  const chosen = (namesIn("shapes", values.shapes, shapes) ?? Object.keys(shapes))
    .map((name) => {
      const shape = shapes[name]!
      return [name, { ...shape, contenders: asked?.filter((one) => canRun(one, shape)) ?? shape.contenders }] as const
    })
    .filter(([, shape]) => shape.contenders.length > 0)
  if (!Arr.isArrayNonEmpty(chosen)) throw new Error("None of those contenders can run any of those shapes.")
  return { shapes: chosen, rounds, limitMs: Math.round(seconds * 1000), broker: values.broker }
}

/** Reads the command line, or ends the process with the usage. */
export const readFlags = (): Flags => {
  try {
    return parse()
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${usage}`)
    return process.exit(2)
  }
}
