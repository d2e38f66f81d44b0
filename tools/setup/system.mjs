import { probe, run, say, SetupError } from "./commands.mjs"

/**
 * Something that the system's package manager provides.
 * @typedef {object} Requirement
 * @property {string} name
 * @property {() => boolean} isMet
 * @property {ReadonlyArray<string>} debian the packages that provide it
 * @property {string} macos the command that installs it
 */

/**
 * Installs what is missing where apt works without a password, and otherwise fails with the command to run.
 * @param {Requirement} requirement
 */
export const provide = ({ name, isMet, debian, macos }) => {
  if (isMet()) return
  const advice = `${name} is missing. Install it, then run this command again:
  Debian, Ubuntu:  sudo apt-get install ${debian.join(" ")}
  macOS:           ${macos}`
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
  if (!isMet()) throw new SetupError(`${name} is still missing: apt's version is too old, or another is first on PATH.`)
}

/**
 * A step that consists of one system requirement.
 * @param {Requirement} requirement
 * @returns {import("./steps.mjs").Step}
 */
export const systemStep = (requirement) => ({ isDone: requirement.isMet, perform: () => provide(requirement) })
