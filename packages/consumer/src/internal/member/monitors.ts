/** The loops that watch a member's sessions. */
import type { Admin, Io } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import * as HandlerErrors from "../session/handlerErrors.ts"
import type { LiveSession } from "../session/session.ts"
import { millis } from "../time.ts"
import type { Meters } from "./meters.ts"

const lagRefreshMs = 5000

/** The sessions that are not ending: one that is has timeouts of its own. */
type Sessions = () => ReadonlyArray<LiveSession>

/** Fails when work outlasts `stallTimeout`. It sleeps until the oldest work could: later work is due later. */
export const watchStalls = (stallTimeoutMs: number, sessions: Sessions): Io<void> =>
  Effect.gen(function* () {
    if (stallTimeoutMs === Infinity) return
    while (true) {
      const now = yield* millis
      let oldest = now
      const isOverdue = (since: number): boolean => {
        oldest = Math.min(oldest, since)
        return now - since >= stallTimeoutMs
      }
      for (const session of sessions()) {
        if (session.settingUpSince !== undefined && isOverdue(session.settingUpSince)) {
          return yield* HandlerErrors.slowSetup(session.partitions, stallTimeoutMs)
        }
        for (const claim of session.claims) {
          const { work } = claim
          if (work === undefined || !isOverdue(work.since)) continue
          claim.isStalled = true
          return yield* HandlerErrors.held(claim, work.offset, stallTimeoutMs)
        }
      }
      yield* Effect.sleep(oldest + stallTimeoutMs - now)
    }
  })

/** Keeps lag true where no batch does: a claim that is paused, full or disconnected hears of no new messages. */
export const watchLag = (admin: Admin, meters: Meters, sessions: Sessions): Effect.Effect<never> =>
  Effect.gen(function* () {
    yield* Effect.sleep(lagRefreshMs)
    const claims = sessions().flatMap((session) => (session.hasStarted ? session.claims : []))
    const idle = claims.map((claim) => claim.buffer).filter((buffer) => !buffer.isFetching)
    if (idle.length > 0) {
      const partitions = idle.map((buffer) => buffer.of)
      const ends = yield* Effect.orElseSucceed(admin.listOffsets(partitions, "latest", "read_uncommitted"), () => [])
      idle.forEach((buffer, index) => buffer.isFetching || buffer.sawEnd(ends[index]?.offset))
    }
    claims.forEach(meters.update)
  }).pipe(Effect.forever)
