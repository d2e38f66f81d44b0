import { addon } from "./addon.ts"
import { SetupError, type Step } from "./commands.ts"
import { dependencies } from "./dependencies.ts"
import { kafka } from "./kafka.ts"
import { withLock } from "./lock.ts"
import { findPostgres } from "./paths.ts"
import { provide, systemStep } from "./system.ts"
import { go, node } from "./toolchain.ts"

const postgres = systemStep({
  name: "The PostgreSQL server",
  isMet: () => findPostgres() !== undefined,
  from: "your system's packages",
  debian: ["postgresql"]
})

const steps: Record<string, Step> = { dependencies, addon, kafka, postgres, go: systemStep(go) }

/** Performs those of the named steps that are not done yet. "all" names every step, and "dependencies" is implied. */
export const ensure = async (names: ReadonlyArray<string>): Promise<void> => {
  provide(node)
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
