import { spawnSync, type SpawnSyncOptions } from "node:child_process"
import { root } from "./paths.ts"

/** One thing that set-up provides. */
export interface Step {
  /** Quick, and changes nothing. */
  readonly isDone: () => boolean
  readonly perform: () => void
}

/** A failure whose message is all that the user needs. */
export class SetupError extends Error {}

/** Reports progress on stderr, which leaves stdout to the launched program. */
export const say = (message: string): void => console.error(`[setup] ${message}`)

/** What a command prints, or undefined if it is missing or fails. */
export const probe = (command: string, args: ReadonlyArray<string>, options?: SpawnSyncOptions): string | undefined => {
  const result = spawnSync(command, args, { cwd: root, ...options, encoding: "utf8" })
  return result.status === 0 ? result.stdout + result.stderr : undefined
}

/** Runs a command quietly, and shows the end of its output if it fails. */
export const run = (command: string, args: ReadonlyArray<string>, options?: SpawnSyncOptions): void => {
  const result = spawnSync(command, args, { cwd: root, maxBuffer: Infinity, ...options, encoding: "utf8" })
  if (result.status === 0) return
  const output = result.error?.message ?? result.stdout.slice(-2000) + result.stderr.slice(-2000)
  throw new SetupError(`\`${[command, ...args].join(" ")}\` failed:\n${output}`)
}
