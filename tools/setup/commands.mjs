import { spawnSync } from "node:child_process"
import { root } from "./paths.mjs"

/** A failure whose message is all that the user needs. */
export class SetupError extends Error {}

/**
 * Reports progress on stderr, which leaves stdout to the launched program.
 * @param {string} message
 */
export const say = (message) => console.error(`[setup] ${message}`)

/**
 * What a command prints, or undefined if it is missing or fails.
 * @param {string} command
 * @param {ReadonlyArray<string>} args
 * @param {import("node:child_process").SpawnSyncOptions} [options]
 * @returns {string | undefined}
 */
export const probe = (command, args, options) => {
  const result = spawnSync(command, args, { cwd: root, ...options, encoding: "utf8" })
  return result.status === 0 ? result.stdout + result.stderr : undefined
}

/**
 * Runs a command quietly, and shows the end of its output if it fails.
 * @param {string} command
 * @param {ReadonlyArray<string>} args
 * @param {import("node:child_process").SpawnSyncOptions} [options]
 */
export const run = (command, args, options) => {
  const result = spawnSync(command, args, { cwd: root, maxBuffer: Infinity, ...options, encoding: "utf8" })
  if (result.status === 0) return
  const output = result.error?.message ?? result.stdout.slice(-2000) + result.stderr.slice(-2000)
  throw new SetupError(`\`${[command, ...args].join(" ")}\` failed:\n${output}`)
}
