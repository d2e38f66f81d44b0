/** OAuth tokens. The clients of a layer share one, which is replaced when half of its life is over. */
import * as Effect from "effect/Effect"
import * as Redacted from "effect/Redacted"
import * as Semaphore from "effect/Semaphore"
import type { Token } from "../../../Connection.ts"
import * as KafkaError from "../../../KafkaError.ts"
import type * as Port from "../../../Port.ts"
import * as Credentials from "../../credentials.ts"
import type { Failure, Handle } from "./binding.ts"
import { pause, within } from "./time.ts"

/** The tokens of one source. */
export interface Tokens {
  /** Gives a client its first token, and new ones until the Scope closes. */
  readonly supply: (
    set: (...token: Parameters<Handle["setOAuthBearerToken"]>) => Effect.Effect<void, Failure>
  ) => Port.Client<void>
  /** Keeps a token that a broker has refused from the next client. */
  readonly forget: () => void
}

const retryMs = 1000
const minLifeMs = 100

const failed = (message: string): KafkaError.KafkaError => KafkaError.make({ _tag: "AuthenticationFailed", message })

/** `timeoutMs` bounds each run of the source. */
export const make = (source: Effect.Effect<Token, unknown>, timeoutMs: number): Tokens => {
  const turn = Semaphore.makeUnsafe(1)
  let current: { readonly token: Token; readonly renewAt: number } | undefined
  let failing = false

  const fresh = Effect.suspend(() => {
    if (current !== undefined && Date.now() < current.renewAt) return Effect.succeed(current)
    return Effect.map(Credentials.token(source), (token) => {
      failing = false
      return (current = { token, renewAt: Math.max((Date.now() + token.expiresAt) / 2, Date.now() + minLifeMs) })
    })
  })

  // While the source fails, a token that has not expired still serves.
  const get = within(turn.withPermit(fresh), timeoutMs, () =>
    Effect.fail(failed("sasl.token gave no token within connectTimeout."))
  ).pipe(
    Effect.catch((error) => {
      if (current === undefined || current.token.expiresAt <= Date.now()) return Effect.fail(error)
      const warning = failing ? Effect.void : Effect.logWarning(`${error.message} Trying again.`)
      failing = true
      // Sooner as the token nears its end, so that a source which recovers in time is asked in time.
      const waitMs = Math.max(minLifeMs, Math.min(retryMs, (current.token.expiresAt - Date.now()) / 4))
      return Effect.as(warning, (current = { token: current.token, renewAt: Date.now() + waitMs }))
    })
  )

  return {
    forget: () => {
      current = undefined
    },
    supply: Effect.fnUntraced(function* (set) {
      const renew = Effect.flatMap(get, ({ token: { value, expiresAt, extensions = {} }, renewAt }) =>
        Effect.mapBoth(set(Redacted.value(value), expiresAt, "", Object.entries(extensions).flat()), {
          onSuccess: () => renewAt,
          onFailure: () => failed("librdkafka refused the token from sasl.token. Check its value and extensions.")
        })
      )
      let renewAt = yield* renew
      // A client whose token has expired is refused by the broker, which is how a lasting failure is reported.
      yield* Effect.gen(function* () {
        yield* pause(renewAt - Date.now() + 1)
        renewAt = yield* Effect.orElseSucceed(renew, () => Date.now() + retryMs)
      }).pipe(Effect.forever, Effect.forkScoped)
    })
  }
}
