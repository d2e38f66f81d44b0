/** Logging in with SASL. */
import type { Sasl, Settings, Token } from "@effect-sarama/core/Connection"
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Reason } from "@effect-sarama/core/KafkaError"
import {
  AuthenticationError,
  ResponseError,
  saslAuthenticateV0,
  saslAuthenticateV1,
  saslAuthenticateV2,
  saslHandshakeV1,
  saslOAuthBearer,
  saslPlain,
  saslScramSha
} from "@platformatic/kafka"
import * as Redacted from "effect/Redacted"
import type { Channel } from "./channel.ts"

type Codec = typeof saslAuthenticateV2.api

/** The versions of SaslAuthenticate. */
export const codecs: ReadonlyArray<Codec> = [saslAuthenticateV0.api, saslAuthenticateV1.api, saslAuthenticateV2.api]

/** Throws `InvalidConfig` for credentials that would be sent wrongly. */
export const check = ({ sasl }: Settings): void => {
  if (sasl === undefined || sasl.mechanism === "oauthbearer" || sasl.mechanism === "plain") return
  // @platformatic/kafka escapes only the first.
  if (sasl.username.split(",").length > 2) {
    throw Check.invalid("sasl.username", "may hold only one comma with SCRAM under DirectFetch. Use Kafka.layer")
  }
}

/** Gives the milliseconds for which the broker accepts the login, or 0 if it sets no limit. */
export const logIn = async (channel: Channel, codec: Codec, sasl: Sasl, token: Token | undefined): Promise<number> => {
  const { forCodecs: connection } = channel
  await saslHandshakeV1.api.async(connection, sasl.mechanism.toUpperCase())
  if (sasl.mechanism === "oauthbearer") {
    const { extensions, value } = token!
    const answer = await saslOAuthBearer.authenticate(codec, connection, Redacted.value(value), { ...extensions })
    // A refusal comes as a challenge with no error code.
    if (answer.authBytes.length > 0) throw new AuthenticationError("The token is refused.")
    return Number(answer.sessionLifetimeMs)
  }
  const { mechanism, username } = sasl
  const password = Redacted.value(sasl.password)
  const hash = mechanism === "scram-sha-256" ? "SHA-256" : "SHA-512"
  const answer = await (mechanism === "plain"
    ? saslPlain.authenticate(codec, connection, username, password)
    : saslScramSha.authenticate(codec, connection, hash, username, password))
  return Number(answer.sessionLifetimeMs)
}

/** The reason, if an error shows that the broker refused the login. */
export const refusal = (broker: string, error: Error): Reason | undefined => {
  const root = error.cause ?? error
  const answer: Partial<saslHandshakeV1.SaslHandshakeResponse> = root instanceof ResponseError ? root.response : {}
  if (!(root instanceof AuthenticationError || "mechanisms" in answer || "authBytes" in answer)) return undefined
  const what = answer.mechanisms ? `offers ${answer.mechanisms.join(", ") || "no SASL"}` : "refused the credentials"
  return { _tag: "AuthenticationFailed", message: `${broker} ${what}. Check the sasl option.` }
}
