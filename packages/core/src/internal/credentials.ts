/** Checks of TLS and SASL options. No error from here shows a value that may be a secret. */
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Redacted from "effect/Redacted"
import { createPrivateKey, X509Certificate } from "node:crypto"
import * as Check from "./shared/check.ts"
import type { Options, Sasl, Tls, Token } from "../Connection.ts"
import * as KafkaError from "../KafkaError.ts"

const secret = (field: string, value: unknown): string => {
  const text = Redacted.isRedacted(value) ? Redacted.value(value) : undefined
  if (typeof text === "string" && text !== "" && !text.includes("\0")) return text
  throw Check.invalid(field, "must be a Redacted text that is not empty and holds no NUL: use Redacted.make")
}

// An environment variable often holds its line breaks as "\n"; PEM itself has no backslash.
const pem = (text: string): string => text.replaceAll("\\n", "\n").replace(/^[ \t]+/gm, "")

const parsed = <A>(field: string, rule: string, parse: () => A): A => {
  try {
    return parse()
  } catch {
    throw Check.invalid(field, rule)
  }
}

const certificate = (field: string, value: string): { readonly text: string; readonly first: X509Certificate } =>
  parsed(field, "must be the PEM text of a certificate, not the name of its file", () => ({
    text: pem(value),
    first: new X509Certificate(pem(value))
  }))

const identity = ({ cert, key, passphrase }: Tls): Tls => {
  if (cert === undefined && key === undefined && passphrase === undefined) return {}
  if (key === undefined) throw Check.invalid("tls.key", "is needed with tls.cert or tls.passphrase")
  if (cert === undefined) throw Check.invalid("tls.cert", "is needed with tls.key")
  const { text, first } = certificate("tls.cert", cert)
  const source = {
    key: pem(secret("tls.key", key)),
    passphrase: passphrase === undefined ? "" : secret("tls.passphrase", passphrase)
  }
  const privateKey = source.key.includes("ENCRYPTED")
    ? parsed("tls.passphrase", "must be the one that tls.key is encrypted with", () => createPrivateKey(source))
    : parsed("tls.key", "must be the PEM text of a private key", () => createPrivateKey(source))
  if (!first.checkPrivateKey(privateKey)) throw Check.invalid("tls.key", "is not the key of tls.cert")
  return { cert: text, key: Redacted.make(source.key), passphrase }
}

/** TLS settings with `verify` filled in, or nothing for plaintext. */
export const tls = (value: Options["tls"]): Tls | undefined => {
  if (value === undefined || value === false) return undefined
  if (value === true) return { verify: true }
  Check.options("tls options", value, ["ca", "cert", "key", "passphrase", "verify"])
  const verify = Check.flag("tls.verify", value.verify ?? true)
  return { ca: value.ca === undefined ? undefined : certificate("tls.ca", value.ca).text, ...identity(value), verify }
}

/** Credentials with the mechanism in lower case. */
export const sasl = (value: Sasl | undefined): Sasl | undefined => {
  if (value === undefined) return undefined
  Check.options("sasl options", value, ["mechanism", "username", "password", "token"])
  const mechanism = Check.oneOf("sasl.mechanism", value.mechanism, [
    "plain",
    "scram-sha-256",
    "scram-sha-512",
    "oauthbearer"
  ])
  if (mechanism === "oauthbearer") {
    if ("token" in value && Effect.isEffect(value.token)) return { mechanism, token: value.token }
    throw Check.invalid("sasl.token", "must be an Effect that gives a token")
  }
  if ("token" in value) throw Check.invalid("sasl.token", `needs the mechanism "oauthbearer"`)
  return {
    mechanism,
    username: Check.id("sasl.username", value.username),
    password: Redacted.make(secret("sasl.password", value.password))
  }
}

const refused = (problem: string): KafkaError.KafkaError =>
  KafkaError.make({ _tag: "AuthenticationFailed", message: `sasl.token ${problem}.` })

// The forms are those of RFC 7628; anything else could add fields to the SASL message.
const problemOf = (given: Token, now: number): string | undefined => {
  const value: unknown = Redacted.isRedacted(given?.value) ? Redacted.value(given.value) : undefined
  if (typeof value !== "string" || !/^[!-~]+$/.test(value)) return "must give a Redacted value of printable ASCII"
  if (!(given.expiresAt > now && given.expiresAt <= Number.MAX_SAFE_INTEGER)) {
    return `gave a token that has expired: expiresAt is in milliseconds since the epoch, and is ${given.expiresAt}`
  }
  const wrong = Object.entries(given.extensions ?? {}).find(
    ([name, text]) => name === "auth" || !/^[a-z]+$/i.test(name) || !/^[ -~]+$/.test(text)
  )
  return wrong && `gave the extension "${wrong[0]}"; a name is letters and not "auth", and a value is printable ASCII`
}

/** Runs a token source. Its own error is dropped, since an HTTP client's often holds the request with its secret. */
export const token = (source: Effect.Effect<Token, unknown>): Effect.Effect<Token, KafkaError.KafkaError> =>
  source.pipe(
    Effect.catchCause(() => Effect.fail(refused("failed to give a token. Use Effect.tapCause on it to see why"))),
    Effect.tap((given) =>
      Effect.flatMap(Clock.currentTimeMillis, (now) => {
        const problem = problemOf(given, now)
        return problem === undefined ? Effect.void : Effect.fail(refused(problem))
      })
    )
  )
