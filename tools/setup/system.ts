import { probe, run, say, SetupError, type Step } from "./commands.ts"

/** A program or library that is installed outside this checkout. */
export interface Requirement {
  readonly name: string
  readonly isMet: () => boolean
  /** Where the user gets it. */
  readonly from: string
  /** The Debian packages that provide it, if theirs is new enough. */
  readonly debian?: ReadonlyArray<string>
}

/** Installs what is missing where apt has it and works without a password, and otherwise says what to install. */
export const provide = ({ name, isMet, from, debian }: Requirement): void => {
  if (isMet()) return
  if (debian === undefined)
    throw new SetupError(`${name} is needed: install it from ${from}, and put it first on PATH.`)
  const advice = `${name} is needed: run \`sudo apt-get install ${debian.join(" ")}\`, or install it from ${from}.`
  const asRoot = process.getuid?.() === 0 ? "env" : "sudo"
  const apt = [...(asRoot === "sudo" ? ["-n"] : []), "DEBIAN_FRONTEND=noninteractive", "apt-get"]
  if (probe(asRoot, [...apt, "--version"]) === undefined) throw new SetupError(advice)

  say(`Installing ${name} with apt-get: ${debian.join(" ")}`)
  // One unreachable source fails the update, yet the packages may come from another.
  probe(asRoot, [...apt, "update"])
  try {
    run(asRoot, [...apt, "install", "-y", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300", ...debian])
  } catch (error) {
    throw error instanceof SetupError ? new SetupError(`${error.message}\n${advice}`) : error
  }
  if (!isMet()) throw new SetupError(`${name} is still missing: another version is first on PATH.`)
}

/** A step that consists of one requirement. */
export const systemStep = (requirement: Requirement): Step => ({
  isDone: requirement.isMet,
  perform: () => provide(requirement)
})
