// Usage: node tools/setup/run.mjs [step...] [-- program [argument...]]
//
// Ensures the set-up steps, then runs the program on the pinned Node 24, against the packages' sources.
// A program that ends in "/" is a folder, and the first argument names a .ts file in it.
// This folder is plain JavaScript without dependencies, because it runs on Node 20 in a fresh clone.
import { spawn } from "node:child_process"
import { readdirSync } from "node:fs"
import { constants } from "node:os"
import { basename, join } from "node:path"
import { say, SetupError } from "./commands.mjs"
import { node, searchPath } from "./paths.mjs"
import { ensure } from "./steps.mjs"

/**
 * @param {string} folder
 * @param {ReadonlyArray<string>} args
 */
const chooseFrom = (folder, [name = "", ...args]) => {
  const names = readdirSync(folder).flatMap((file) => file.match(/^([^.]+)\.ts$/)?.[1] ?? [])
  const chosen = basename(name, ".ts")
  if (!names.includes(chosen)) throw new SetupError(`Name a program in ${folder}: ${names.join(", ")}.`)
  return [join(folder, `${chosen}.ts`), ...args]
}

/** @param {ReadonlyArray<string>} args */
const launch = (args) => {
  const env = {
    ...process.env,
    PATH: searchPath,
    // In the environment rather than as a flag, so that the program's own children inherit it.
    NODE_OPTIONS: `${process.env.NODE_OPTIONS ?? ""} -C effect-sarama-source`.trim()
  }
  // Replacing this process leaves nothing between the program and its signals. Node 20 cannot, and forwards them.
  process.execve?.(node, [node, ...args], env)
  const child = spawn(node, args, { stdio: "inherit", env })
  for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"])) {
    process.on(signal, () => child.kill(signal))
  }
  child.on("exit", (code, signal) => process.exit(signal === null ? code : 128 + constants.signals[signal]))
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
