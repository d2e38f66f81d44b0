import * as Effect from "effect/Effect"
import type { LogLine } from "./binding.ts"

const syslogWarning = 4
const quietMs = 60_000

// A healthy client has these too: a raw property meant for another kind of client, a transaction coordinator that is
// still loading, and a record that is acknowledged but not yet freed when its producer closes.
const routine: ReadonlySet<string> = new Set(["CONFWARN", "GETPID", "TERMINATE"])

/**
 * Makes the function that hands librdkafka's lines to Effect's logger. Each facility warns once a minute, for all of a
 * layer's clients together, since each of them reports an outage again and again; the rest is logged at Debug.
 */
export const make: Effect.Effect<(line: LogLine) => void> = Effect.map(Effect.context(), (context) => {
  const run = Effect.runForkWith(context)
  const warnedAt = new Map<string, number>()
  return ({ severity, fac, message }) => {
    const now = performance.now()
    const warns = severity <= syslogWarning && !routine.has(fac) && now - (warnedAt.get(fac) ?? -quietMs) >= quietMs
    if (warns) warnedAt.set(fac, now)
    run(Effect.annotateLogs(warns ? Effect.logWarning(message) : Effect.logDebug(message), "librdkafka", fac))
  }
})
