import { Data, Effect } from "effect"

/** Something that must never happen has. */
export class ChaosFailure extends Data.TaggedError("ChaosFailure")<{ readonly message: string }> {}

const patienceSeconds = 150

/** Fails unless the effect ends in time; `problem` says what is wrong then. */
export const inTime = <A, E, R>(effect: Effect.Effect<A, E, R>, problem: () => string) =>
  Effect.timeoutOrElse(effect, {
    duration: patienceSeconds * 1000,
    orElse: () => Effect.fail(new ChaosFailure({ message: `After ${patienceSeconds} s, ${problem()}` }))
  })

/** Waits for a state. A look that fails is tried again, since the cluster may be in the middle of a fault. */
export const until = <E>(holds: Effect.Effect<boolean, E>, problem: () => string) => {
  const look = Effect.orElseSucceed(holds, () => false)
  return inTime(
    Effect.repeat(
      Effect.tap(look, (isMet) => (isMet ? Effect.void : Effect.sleep(200))),
      { until: (isMet) => isMet }
    ),
    problem
  )
}
