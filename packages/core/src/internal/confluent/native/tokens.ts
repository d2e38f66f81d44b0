import * as Effect from "effect/Effect"
import * as Redacted from "effect/Redacted"
import * as KafkaError from "../../../KafkaError.ts"
import type * as Port from "../../../Port.ts"
import { type Lease, tokenRetryMs } from "../../shared/login.ts"
import type { Failure, Handle } from "./binding.ts"
import { pause, persist } from "./time.ts"

const message = "librdkafka refused the token from sasl.token. Check its value and extensions."

type TokenArguments = Parameters<Handle["setOAuthBearerToken"]>

/** A token as the addon takes it. */
export const tokenArguments = ({ expiresAt, extensions = {}, value }: Lease): TokenArguments => [
  Redacted.value(value),
  expiresAt,
  "",
  Object.entries(extensions).flat()
]

/** Gives a client its first OAuth token within `timeoutMs`, and each new one until the Scope closes. */
export const supply = (
  token: Port.Io<Lease>,
  timeoutMs: number,
  set: (...token: TokenArguments) => Effect.Effect<void, Failure>
): Port.Client<void> =>
  Effect.gen(function* () {
    let given: Lease | undefined
    const renew = Effect.flatMap(token, (lease) => {
      const isNew = lease.value !== given?.value || lease.expiresAt !== given.expiresAt
      return Effect.mapBoth(isNew ? set(...tokenArguments(lease)) : Effect.void, {
        onSuccess: () => (given = lease).renewAt,
        onFailure: () => KafkaError.make({ _tag: "AuthenticationFailed", message })
      })
    })
    let renewAt = yield* persist(renew, timeoutMs, (error) => error.isRetryable, tokenRetryMs)
    // A client whose token has expired is refused by the broker, which is how a lasting failure is reported.
    yield* Effect.gen(function* () {
      // A refusal ends a lease early, so the cache is asked before the lease is over too.
      yield* pause(Math.min(renewAt - Date.now() + 1, tokenRetryMs))
      renewAt = yield* Effect.orElseSucceed(renew, () => Infinity)
    }).pipe(Effect.forever, Effect.forkScoped)
  })
