/** What the clients of one layer share about logging in: the OAuth token, and whether a refusal is final. */
import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import type { Settings, Token } from "../../Connection.ts"
import * as KafkaError from "../../KafkaError.ts"
import type { Io } from "../../Port.ts"
import * as Credentials from "../credentials.ts"

/** A token, and when to ask for the next, in milliseconds since the epoch. */
export interface Lease extends Token {
  readonly renewAt: number
}

/** The logins of one layer. Its times are real, whatever Clock the program has, as are the broker's. */
export interface Login {
  /** The current token, under OAUTHBEARER. A failure to get one counts as a refusal. */
  readonly token: Io<Lease> | undefined
  /** Notes that a broker has answered a client that had to log in first. */
  readonly accepted: () => void
  /**
   * Takes the error for refused credentials or certificates, and gives the one to report. Once a login has been
   * accepted that is a retryable `Unreachable`, until refusals have gone on for `connectTimeout`.
   */
  readonly refused: (error: KafkaError.KafkaError) => KafkaError.KafkaError
}

/** How soon the source is asked again, after it has failed or its token was refused. */
export const tokenRetryMs = 1000
const shortestLeaseMs = 100

// A refused client tries again about once a second, so a longer silence shows that the refusals have ended.
const quietMs = { afterAcceptance: 5000, otherwise: 60_000 }

/** Keeps a token for half its life, so that a connection that logs in again has a new one to show. */
const tokenCache = (source: Effect.Effect<Token, unknown>, timeoutMs: number) => {
  const turn = Semaphore.makeUnsafe(1)
  let lease: Lease | undefined
  let askedAt = 0
  let failing = false

  const keep = (token: Token, forMs: number): Lease =>
    (lease = { ...token, renewAt: Date.now() + Math.max(forMs, shortestLeaseMs) })

  const fresh = Effect.suspend(() => {
    if (lease !== undefined && Date.now() < lease.renewAt) return Effect.succeed(lease)
    askedAt = Date.now()
    return Effect.map(Credentials.token(source), (token) => {
      failing = false
      return keep(token, (token.expiresAt - Date.now()) / 2)
    })
  })

  const message = "sasl.token gave no token within connectTimeout."
  const get: Io<Lease> = turn.withPermit(fresh).pipe(
    Effect.timeoutOrElse({
      duration: timeoutMs,
      orElse: () => Effect.fail(KafkaError.make({ _tag: "AuthenticationFailed", message }))
    }),
    // While the source fails, a token that has not expired still serves.
    Effect.catch((error) => {
      if (lease === undefined || lease.expiresAt <= Date.now()) return Effect.fail(error)
      const warning = failing ? Effect.void : Effect.logWarning(`${error.message} Trying again.`)
      failing = true
      // Sooner as the token nears its end, so that a source which recovers in time is asked in time.
      return Effect.as(warning, keep(lease, Math.min(tokenRetryMs, (lease.expiresAt - Date.now()) / 4)))
    })
  )
  const renewWithin = (ms: number): void => {
    lease &&= { ...lease, renewAt: Math.min(lease.renewAt, askedAt + ms) }
  }
  return { get, renewWithin }
}

/** Makes the `Login` of a layer. */
export const make = ({ connectTimeoutMs, sasl }: Pick<Settings, "connectTimeoutMs" | "sasl">): Login => {
  const tokens = sasl?.mechanism === "oauthbearer" ? tokenCache(sasl.token, connectTimeoutMs) : undefined
  let acceptedAt: number | undefined
  let firstRefusedAt = -Infinity
  let lastRefusedAt = -Infinity

  const refused: Login["refused"] = (error) => {
    tokens?.renewWithin(acceptedAt === undefined ? 0 : tokenRetryMs)
    if (acceptedAt === undefined) return error
    const now = performance.now()
    // An acceptance alone ends nothing: one broker may go on refusing while the others accept.
    if (now - lastRefusedAt > quietMs[acceptedAt > lastRefusedAt ? "afterAcceptance" : "otherwise"]) {
      firstRefusedAt = now
    }
    lastRefusedAt = now
    if (now - firstRefusedAt >= connectTimeoutMs) return error
    const message = `${error.message} An earlier login was accepted, so this one is tried again for connectTimeout.`
    return KafkaError.make({ _tag: "Unreachable", message })
  }

  return {
    refused,
    token: tokens && Effect.mapError(tokens.get, refused),
    accepted: () => {
      acceptedAt = performance.now()
    }
  }
}
