import { readFileSync } from "node:fs"
import { join } from "node:path"
import { addon } from "./addon.mjs"
import { probe, SetupError } from "./commands.mjs"
import { dependencies } from "./dependencies.mjs"
import { kafka } from "./kafka.mjs"
import { withLock } from "./lock.mjs"
import { findPostgres, root } from "./paths.mjs"
import { systemStep } from "./system.mjs"

/**
 * @typedef {object} Step
 * @property {() => boolean} isDone quick, and changes nothing
 * @property {() => void} perform
 */

const postgres = systemStep({
  name: "The PostgreSQL server",
  isMet: () => findPostgres() !== undefined,
  debian: ["postgresql"],
  macos: "brew install postgresql@17"
})

const goModule = join(root, "test/interop/sarama")

const go = systemStep({
  name: `Go ${/^go (\S+)/m.exec(readFileSync(join(goModule, "go.mod"), "utf8"))?.[1]} or later`,
  // A Go that is too old for the module fails here, unless it can switch to a newer toolchain by itself.
  isMet: () => probe("go", ["list", "-m"], { cwd: goModule }) !== undefined,
  debian: ["golang-go"],
  macos: "brew install go"
})

/** @type {Record<string, Step>} */
const steps = { dependencies, addon, kafka, postgres, go }

/**
 * Performs those of the named steps that are not done yet. "all" names every step, and "dependencies" is implied.
 * @param {ReadonlyArray<string>} names
 */
export const ensure = async (names) => {
  const known = [...Object.keys(steps), "all"]
  const unknown = names.find((name) => !known.includes(name))
  if (unknown !== undefined) throw new SetupError(`There is no step "${unknown}". Choose from: ${known.join(", ")}.`)

  for (const [name, step] of Object.entries(steps)) {
    const isWanted = step === dependencies || names.includes(name) || names.includes("all")
    if (!isWanted || step.isDone()) continue
    await withLock(name, () => {
      // Another run may have done it while this one waited.
      if (!step.isDone()) step.perform()
    })
  }
}
