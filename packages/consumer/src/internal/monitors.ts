/** The loops that watch a member's sessions. */
import type { Admin } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as HandlerErrors from "./handlerErrors.ts"
import type { Runtime } from "./runtime.ts"
import type { LiveSession } from "./session.ts"

const lagRefreshMs = 5000

type Sessions = () => ReadonlyArray<LiveSession>

/** Fails the member when work outlasts `stallTimeout`. It sleeps until the oldest work could: later work is due later. */
export const watchStalls = (runtime: Runtime, sessions: Sessions): Effect.Effect<void> =>
  Effect.gen(function* () {
    const { stallTimeoutMs } = runtime.settings
    if (stallTimeoutMs === Infinity) return
    while (true) {
      const now = runtime.clock.currentTimeMillisUnsafe()
      let oldest = now
      const isOverdue = (since: number): boolean => {
        oldest = Math.min(oldest, since)
        return now - since >= stallTimeoutMs
      }
      // An ending session is bound by its own timeouts.
      for (const session of sessions().filter(({ isEnding }) => !isEnding)) {
        if (session.settingUpSince !== undefined && isOverdue(session.settingUpSince)) {
          return runtime.fail(Cause.fail(HandlerErrors.slowSetup(session.partitions, stallTimeoutMs)))
        }
        for (const claim of session.claims) {
          const { work } = claim
          if (work === undefined || !isOverdue(work.since)) continue
          claim.isStalled = true
          return runtime.fail(Cause.fail(HandlerErrors.held(claim.cursor.holding, work.offset, stallTimeoutMs)))
        }
      }
      yield* Effect.sleep(oldest + stallTimeoutMs - now)
    }
  })

/** Keeps lag true where no batch does: a paused or full claim is not reading, so it hears of no new messages. */
export const watchLag = (admin: Admin, sessions: Sessions): Effect.Effect<never> =>
  Effect.gen(function* () {
    yield* Effect.sleep(lagRefreshMs)
    const claims = sessions()
      .filter((session) => session.hasStarted && !session.isEnding)
      .flatMap((session) => session.claims)
    const deaf = claims.map((claim) => claim.cursor.inbox).filter((inbox) => !inbox.isReading)
    if (deaf.length > 0) {
      const partitions = deaf.map((inbox) => inbox.of)
      const ends = yield* Effect.orElseSucceed(admin.listOffsets(partitions, "latest", "read_uncommitted"), () => [])
      ends.forEach((end, index) => (deaf[index]!.highWaterMark = end.offset))
    }
    for (const claim of claims) claim.updateMeters()
  }).pipe(Effect.forever)
