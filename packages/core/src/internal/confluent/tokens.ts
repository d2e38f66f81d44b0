import * as Effect from "effect/Effect"
import * as Redacted from "effect/Redacted"
import type { Token } from "../../Connection.ts"
import * as KafkaError from "../../KafkaError.ts"
import type * as Port from "../../Port.ts"
import * as Credentials from "../credentials.ts"
import type { Failure, Handle } from "./binding.ts"
import { pause, within } from "./time.ts"

const retryMs = 1000

const failed = (message: string): KafkaError.KafkaError => KafkaError.make({ _tag: "AuthenticationFailed", message })

/** Gives a client its first OAuth token, and a new one each time half of the last one's life is over. */
export const keepFresh = (
  source: Effect.Effect<Token, unknown>,
  timeoutMs: number,
  set: (...token: Parameters<Handle["setOAuthBearerToken"]>) => Effect.Effect<void, Failure>
): Port.Client<void> =>
  Effect.gen(function* () {
    const renew = within(Credentials.token(source), timeoutMs, () =>
      Effect.fail(failed("sasl.token gave no token within connectTimeout."))
    ).pipe(
      Effect.tap(({ value, expiresAt, extensions = {} }) =>
        Effect.mapError(set(Redacted.value(value), expiresAt, "", Object.entries(extensions).flat()), () =>
          failed("librdkafka refused the token from sasl.token. Check its value, extensions and expiresAt.")
        )
      ),
      Effect.map(({ expiresAt }) => Math.max((expiresAt - Date.now()) / 2, 100))
    )

    let waitMs = yield* renew
    let failing = false
    yield* Effect.gen(function* () {
      yield* pause(waitMs)
      const renewed = yield* Effect.result(renew)
      if (renewed._tag === "Failure" && !failing) yield* Effect.logWarning(`${renewed.failure.message} Trying again.`)
      failing = renewed._tag === "Failure"
      waitMs = renewed._tag === "Failure" ? retryMs : renewed.success
    }).pipe(Effect.forever, Effect.forkScoped)
  })
