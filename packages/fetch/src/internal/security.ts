/** TLS and SASL settings in the form that a connection takes. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import * as Connection from "@effect-sarama/core/Connection"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import { type ConnectionOptions, loggers, type SASLCustomAuthenticator, saslOAuthBearer } from "@platformatic/kafka"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Redacted from "effect/Redacted"
import * as Semaphore from "effect/Semaphore"
import { createSecureContext, getCACertificates, type SecureContext } from "node:tls"
import type { Runtime } from "./runtime.ts"

/** The cause of a connection's failure when no token could be had, which may pass, unlike a refusal. */
export class NoToken extends Error {
  readonly error: KafkaError.KafkaError

  constructor(error: KafkaError.KafkaError) {
    super(error.message)
    this.error = error
  }
}

const secureContext = ({ ca, cert, key, passphrase, verify }: Connection.Tls): SecureContext => {
  try {
    return createSecureContext({
      // Node's own list leaves out authorities that were added to the system, which the default reader trusts.
      ca: ca ?? (verify === false ? [] : [...getCACertificates("default"), ...getCACertificates("system")]),
      cert,
      key: key && Redacted.value(key),
      passphrase: passphrase && Redacted.value(passphrase)
    })
  } catch (error) {
    throw Check.invalid("tls", `is refused by Node.js, with the code ${(error as NodeJS.ErrnoException).code}`)
  }
}

/** The TLS options of every connection; throws `InvalidConfig`. */
export const tlsOptions = ({ tls }: Connection.Settings): Pick<ConnectionOptions, "tls"> =>
  tls === undefined ? {} : { tls: { secureContext: secureContext(tls), rejectUnauthorized: tls.verify !== false } }

/** Throws `InvalidConfig` for credentials that the connection would send wrongly. */
export const checkSasl = ({ sasl }: Connection.Settings): void => {
  if (sasl === undefined || sasl.mechanism === "oauthbearer" || sasl.mechanism === "plain") return
  // @platformatic/kafka escapes only the first.
  if (sasl.username.split(",").length > 2) {
    throw Check.invalid("sasl.username", "may hold only one comma with SCRAM under DirectFetch. Use Kafka.layer")
  }
}

type TokenSource = Effect.Effect<Connection.Token, KafkaError.KafkaError>

/** Keeps a token for half its life, so that a connection that authenticates again has a new one to show. */
const renewing = (source: Effect.Effect<Connection.Token, unknown>, timeoutMs: number): TokenSource => {
  const message = "sasl.token gave no token within connectTimeout."
  const renew = Effect.timeoutOrElse(Connection.token(source), {
    duration: timeoutMs,
    orElse: () => Effect.fail(KafkaError.make({ _tag: "AuthenticationFailed", message }))
  })
  let held: { readonly token: Connection.Token; readonly renewAt: number } | undefined
  return Semaphore.makeUnsafe(1).withPermit(
    Effect.gen(function* () {
      const now = yield* Clock.currentTimeMillis
      if (held !== undefined && now < held.renewAt) return held.token
      const token = yield* Effect.catch(renew, (error) =>
        held !== undefined && now < held.token.expiresAt - 1000 ? Effect.succeed(held.token) : Effect.fail(error)
      )
      held = { token, renewAt: (now + token.expiresAt) / 2 }
      return token
    })
  )
}

// A Node timer set for longer fires at once.
const maxSessionMs = BigInt(Check.maxInt32)

const bearer =
  (current: TokenSource, runtime: Runtime): SASLCustomAuthenticator =>
  (_mechanism, connection, api, _username, _password, _token, done) =>
    runtime.fork(
      Effect.match(current, {
        onFailure: (error) => done(new NoToken(error)),
        onSuccess: ({ extensions, value }) =>
          saslOAuthBearer.authenticate(api, connection, Redacted.value(value), { ...extensions }, (error, response) => {
            if (error || response === undefined) return done(error)
            // A refusal comes as a challenge with no error code.
            if (response.authBytes.length > 0) {
              const message = "The broker refused the OAuth token. Check what sasl.token gives."
              return done(KafkaError.make({ _tag: "AuthenticationFailed", message }))
            }
            const { sessionLifetimeMs: lifetime } = response
            done(null, { ...response, sessionLifetimeMs: lifetime > maxSessionMs ? maxSessionMs : lifetime })
          })
      })
    )

const mechanisms = {
  plain: "PLAIN",
  "scram-sha-256": "SCRAM-SHA-256",
  "scram-sha-512": "SCRAM-SHA-512",
  oauthbearer: "OAUTHBEARER"
} as const

/** The SASL options of one Reader's connections; fails if there is no first token. */
export const saslOptions = (
  { connectTimeoutMs, sasl }: Connection.Settings,
  runtime: Runtime
): Effect.Effect<Pick<ConnectionOptions, "sasl">, KafkaError.KafkaError> =>
  Effect.gen(function* () {
    if (sasl === undefined) return {}
    // With DEBUG=* this channel prints each request, and so the credentials.
    loggers.protocol.enabled = false
    // Authenticating again just before the next request keeps the exchange from queueing behind a parked Fetch.
    const common = { mechanism: mechanisms[sasl.mechanism], lazyReauthentication: true }
    if (sasl.mechanism !== "oauthbearer") {
      return { sasl: { ...common, username: sasl.username, password: () => Redacted.value(sasl.password) } }
    }
    const current = renewing(sasl.token, connectTimeoutMs)
    yield* current
    return { sasl: { ...common, authenticate: bearer(current, runtime) } }
  })
