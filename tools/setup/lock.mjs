import { mkdirSync, readlinkSync, rmSync, symlinkSync } from "node:fs"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { say } from "./commands.mjs"
import { cache } from "./paths.mjs"

/**
 * Whether `action` succeeds; any error but the expected one is thrown on.
 * @param {() => unknown} action
 * @param {ReadonlyArray<string>} expected
 */
const succeeds = (action, ...expected) => {
  try {
    action()
    return true
  } catch (error) {
    if (error instanceof Error && "code" in error && expected.includes(String(error.code))) return false
    throw error
  }
}

/**
 * A lock is a symbolic link to its holder's pid, because creating one is atomic and carries a value.
 * @param {string} path
 */
const take = (path) => succeeds(() => symlinkSync(String(process.pid), path), "EEXIST")

/** @param {string} path */
const isAbandoned = (path) => {
  let holder = 0
  if (!succeeds(() => (holder = Number(readlinkSync(path))), "ENOENT")) return false
  // The cache is one user's, so a pid that now belongs to another user is not the holder.
  return holder === process.pid || !succeeds(() => process.kill(holder, 0), "ESRCH", "EPERM")
}

/** @param {string} path */
const clearIfAbandoned = (path) => {
  if (!isAbandoned(path)) return
  // Without a second lock, one waiter could remove the lock that another has just cleared and taken.
  const clearing = `${path}.clearing`
  if (!take(clearing)) return clearIfAbandoned(clearing)
  if (isAbandoned(path)) rmSync(path)
  rmSync(clearing)
}

/**
 * Runs `action` while no other process does so under the same name.
 * @param {string} name
 * @param {() => void} action
 */
export const withLock = async (name, action) => {
  mkdirSync(cache, { recursive: true })
  const path = join(cache, `${name}.lock`)
  for (let attempt = 0; !take(path); attempt++) {
    if (attempt === 1) say(`Waiting for another run to finish "${name}" (it holds ${path})`)
    clearIfAbandoned(path)
    await sleep(200)
  }
  try {
    action()
  } finally {
    rmSync(path)
  }
}
