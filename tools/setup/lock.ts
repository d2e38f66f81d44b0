import { mkdirSync, readlinkSync, rmSync, symlinkSync } from "node:fs"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { say } from "./commands.ts"
import { cache } from "./paths.ts"

/** Whether `action` succeeds; any error but the expected one is thrown on. */
const succeeds = (action: () => unknown, ...expected: ReadonlyArray<string>) => {
  try {
    action()
    return true
  } catch (error) {
    if (error instanceof Error && "code" in error && expected.includes(String(error.code))) return false
    throw error
  }
}

/** A lock is a symbolic link to its holder's pid, because creating one is atomic and carries a value. */
const take = (path: string) => succeeds(() => symlinkSync(String(process.pid), path), "EEXIST")

const isAbandoned = (path: string) => {
  let holder = 0
  if (!succeeds(() => (holder = Number(readlinkSync(path))), "ENOENT")) return false
  // The cache is one user's, so a pid that now belongs to another user is not the holder.
  return holder === process.pid || !succeeds(() => process.kill(holder, 0), "ESRCH", "EPERM")
}

const clearIfAbandoned = (path: string): void => {
  if (!isAbandoned(path)) return
  // Without a second lock, one waiter could remove the lock that another has just cleared and taken.
  const clearing = `${path}.clearing`
  if (!take(clearing)) return clearIfAbandoned(clearing)
  if (isAbandoned(path)) rmSync(path)
  rmSync(clearing)
}

/** Runs `action` while no other process does so under the same name. */
export const withLock = async (name: string, action: () => void): Promise<void> => {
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
