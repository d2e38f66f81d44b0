import { startChild } from "@effect-sarama/tools/processes"
import { Effect } from "effect"
import { join } from "node:path"
import { until } from "../../support/harness.ts"

export const root = join(import.meta.dirname, "../../..")

/** Starts a program of this repository in a process of its own, with no cluster but the one that `env` names. */
export const startProgram = Effect.fnUntraced(function* (
  file: string,
  args: ReadonlyArray<string> = [],
  env: Record<string, string> = {}
) {
  const lines: Array<string> = []
  const settings = Object.entries(env).map((pair) => pair.join("="))
  const command = {
    name: file,
    program: "env",
    args: ["-u", "KAFKA_BROKERS", ...settings, process.execPath, join(root, file), ...args]
  }
  const child = yield* startChild(command, (line) => lines.push(line))
  const matching = (text: string) => lines.filter((line) => line.includes(text))
  return {
    ...child,
    lines,
    matching,
    output: () => `${lines.join("\n")}\n${child.stderr()}`,
    prints: (text: string, times = 1) => until(`${file} to print "${text}"`, () => matching(text).length >= times)
  }
})
