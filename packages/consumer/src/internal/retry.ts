import { backoffMs } from "@effect-sarama/core/internal/shared/backoff"
import type { KafkaError, Tag } from "@effect-sarama/core/KafkaError"
import * as Effect from "effect/Effect"

const permanent: ReadonlySet<Tag> = new Set<Tag>([
  "AuthenticationFailed",
  "TlsFailed",
  "NotAuthorized",
  "InvalidConfig",
  "InvalidState",
  "Fenced",
  "Unsupported"
])

/** Whether an error needs a person. A running member outlasts all others, even those it cannot name. */
export const isPermanent = (error: KafkaError): boolean => permanent.has(error.reason._tag)

/** The pause after so many failures in a row. */
export const backOff = (failures: number): Effect.Effect<void> =>
  backoffMs(failures) === 0 ? Effect.yieldNow : Effect.sleep(backoffMs(failures))

/** `backOff`, with one warning if the failures go on; `what` follows "Still trying to". */
export const beforeRetry = (what: string, failures: number, error: KafkaError): Effect.Effect<void> =>
  Effect.andThen(
    failures === 3 ? Effect.logWarning(`Still trying to ${what}: ${error.message}`) : Effect.void,
    backOff(failures)
  )

/** Retries until it succeeds or fails for good. */
export const persist = <A, R>(
  what: string,
  attempt: Effect.Effect<A, KafkaError, R>,
  isFinal: typeof isPermanent = isPermanent
): Effect.Effect<A, KafkaError, R> => {
  const after = (failures: number): typeof attempt =>
    Effect.catch(attempt, (error) =>
      isFinal(error)
        ? Effect.fail(error)
        : Effect.flatMap(beforeRetry(what, failures, error), () => after(failures + 1))
    )
  return after(1)
}
