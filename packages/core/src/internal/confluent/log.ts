import * as Effect from "effect/Effect"
import type { LogLine } from "./binding.ts"

const syslogWarning = 4
const quietMs = 60_000

/**
 * Makes the function that hands librdkafka's lines to Effect's logger. Each facility warns once a minute, for all of a
 * layer's clients together, since each of them reports an outage again and again; the rest is logged at Debug.
 */
export const make: Effect.Effect<(line: LogLine) => void> = Effect.map(Effect.context(), (context) => {
  const run = Effect.runForkWith(context)
  const warnedAt = new Map<string, number>()
  return ({ severity, fac, message }) => {
    const now = performance.now()
    // CONFWARN only says that a raw property is meant for another kind of client.
    const warns = severity <= syslogWarning && fac !== "CONFWARN" && now - (warnedAt.get(fac) ?? -quietMs) >= quietMs
    if (warns) warnedAt.set(fac, now)
    run(Effect.annotateLogs(warns ? Effect.logWarning(message) : Effect.logDebug(message), "librdkafka", fac))
  }
})
