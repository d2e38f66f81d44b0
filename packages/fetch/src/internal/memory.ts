/**
 * Has fetched bytes freed while they are young. V8 collects its young generation only when objects fill it, and answers
 * each 64 MiB of Buffers with a collection of the whole heap, which halves the rate of messages that are not small.
 */
import { setFlagsFromString } from "node:v8"
import { runInNewContext } from "node:vm"

/** Half of what brings on a full collection. */
const collectEveryBytes = 32 * 1024 * 1024

// The flag only decides whether a new context gets the function, so it is on for no longer than it takes to make one.
const borrowCollector = (): NodeJS.GCFunction => {
  setFlagsFromString("--expose-gc")
  const collector = runInNewContext("gc") as NodeJS.GCFunction
  setFlagsFromString("--no-expose-gc")
  return collector
}

let collect = globalThis.gc
let uncollectedBytes = 0

/** Counts memory taken outside the heap, and now and then collects the young generation, in under a millisecond. */
export const noteAllocation = (bytes: number): void => {
  uncollectedBytes += bytes
  if (uncollectedBytes < collectEveryBytes) return
  uncollectedBytes = 0
  collect ??= borrowCollector()
  collect({ type: "minor" })
}
