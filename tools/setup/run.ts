// Usage: node tools/setup/run.ts [step...] [-- program [argument...]]
//
// Ensures the set-up steps, then runs the program against the packages' sources.
// A program that ends in "/" is a folder, and the first argument names a .ts file in it.
// This folder imports no dependency, because it runs in a fresh clone.
import { readdirSync } from "node:fs"
import { basename, join } from "node:path"
import { say, SetupError } from "./commands.ts"
import { ensure } from "./steps.ts"

const chooseFrom = (folder: string, [name = "", ...args]: ReadonlyArray<string>) => {
  const names = readdirSync(folder).flatMap((file) => file.match(/^([^.]+)\.ts$/)?.[1] ?? [])
  const chosen = basename(name, ".ts")
  if (!names.includes(chosen)) throw new SetupError(`Name a program in ${folder}: ${names.join(", ")}.`)
  return [join(folder, `${chosen}.ts`), ...args]
}

// Replacing this process leaves nothing between the program and its signals.
const launch = (args: ReadonlyArray<string>) => {
  if (process.execve === undefined) throw new SetupError("These commands need Linux, macOS or WSL.")
  process.execve(process.execPath, [process.execPath, ...args], {
    ...process.env,
    // In the environment rather than as a flag, so that the program's own children inherit it.
    NODE_OPTIONS: `${process.env.NODE_OPTIONS ?? ""} -C effect-sarama-source`.trim()
  })
}

const words = process.argv.slice(2)
const divider = words.includes("--") ? words.indexOf("--") : words.length
const [program, ...args] = words.slice(divider + 1)

try {
  await ensure(words.slice(0, divider))
  if (program === undefined) say("Everything is in place")
  else launch(program.endsWith("/") ? chooseFrom(program, args) : [program, ...args])
} catch (error) {
  if (!(error instanceof SetupError)) throw error
  say(error.message)
  process.exitCode = 1
}
