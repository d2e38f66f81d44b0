/** TLS and SASL options, and their checks. No error from here shows a value that may be a secret. */
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Redacted from "effect/Redacted"
import { createPrivateKey, X509Certificate } from "node:crypto"
import * as KafkaError from "../KafkaError.ts"
import * as Check from "./shared/check.ts"

type Pem = string | Uint8Array

export interface Tls {
  /** Trusted in place of the system's authorities. */
  readonly ca?: Pem | ReadonlyArray<Pem> | undefined
  readonly cert?: Pem | undefined
  readonly key?: Redacted.Redacted<Pem> | undefined
  readonly passphrase?: Redacted.Redacted | undefined
  /** Whether the broker's certificate is checked at all; true by default. */
  readonly verify?: boolean | undefined
  /** Whether that certificate must also name the broker's host; as `verify` by default. */
  readonly verifyHostname?: boolean | undefined
}

export interface TlsSettings {
  readonly ca?: string | undefined
  readonly cert?: string | undefined
  readonly key?: Redacted.Redacted | undefined
  readonly passphrase?: Redacted.Redacted | undefined
  readonly verify: boolean
  /** Never true without `verify`. */
  readonly verifyHostname: boolean
}

export interface Token {
  readonly value: Redacted.Redacted
  /** Milliseconds since the epoch; a new token is asked for before then. */
  readonly expiresAt: number
  readonly extensions?: Readonly<Record<string, string>> | undefined
}

export type Sasl =
  | {
      readonly mechanism: "plain" | "scram-sha-256" | "scram-sha-512"
      readonly username: string
      readonly password: Redacted.Redacted
    }
  | { readonly mechanism: "oauthbearer"; readonly token: Effect.Effect<Token, unknown> }

const secret = (field: string, value: unknown): string => {
  const text = Redacted.isRedacted(value) ? Redacted.value(value) : undefined
  if (typeof text === "string" && text !== "" && !text.includes("\0")) return text
  throw Check.invalid(field, "must be a Redacted text that is not empty and holds no NUL: use Redacted.make")
}

const parsed = <A>(field: string, rule: string, parse: () => A): A => {
  try {
    return parse()
  } catch {
    throw Check.invalid(field, rule)
  }
}

/** The PEM blocks whose label ends as given. Variables and YAML turn line breaks into `\n` or spaces, so both are undone. */
const blocks = (field: string, value: unknown, label: "CERTIFICATE" | "PRIVATE KEY"): Array<string> => {
  const text = value instanceof Uint8Array ? new TextDecoder().decode(value) : typeof value === "string" ? value : ""
  const found = text
    .replaceAll(/\\[rn]/g, "\n")
    .matchAll(new RegExp(`(-----BEGIN [A-Z\\d ]*${label}-----)([^]*?)(-----END [A-Z\\d ]+-----|$)`, "g"))
    .map(([, begin, body = "", end]) => {
      // The headers of an old encrypted key hold a space after their colon, and end with an empty line.
      const lines = body.trim().split(/(?<!:)\s+/)
      return `${[begin, ...lines, end].join("\n").replace(/^DEK-Info:.*/m, "$&\n")}\n`
    })
    .toArray()
  if (found.length > 0) return found
  const rule = `must give PEM in UTF-8, with a line like -----BEGIN ${label}-----`
  throw Check.invalid(field, `${rule}: not the name of its file, nor base64, DER, JKS or PKCS #12`)
}

/** The first private key in PEM text. */
export const privateKey = (field: string, value: unknown): string => blocks(field, value, "PRIVATE KEY")[0]!

/** The certificates in PEM text. Each is parsed, since Node.js would drop a damaged one and all after it in silence. */
export const certificates = (field: string, value: unknown): string =>
  blocks(field, value, "CERTIFICATE")
    .map((block, index) =>
      parsed(field, `is damaged or cut short in its certificate ${index + 1}`, () => String(new X509Certificate(block)))
    )
    .join("")

const authorities = (ca: Tls["ca"]): string | undefined => {
  if (!Array.isArray(ca)) return ca === undefined ? undefined : certificates("tls.ca", ca)
  if (ca.length === 0) throw Check.invalid("tls.ca", "is an empty list. Leave it out to trust the system's authorities")
  return Array.from(ca, (entry, index) => certificates(`tls.ca[${index}]`, entry)).join("")
}

const identity = ({ cert, key, passphrase }: Tls): Pick<TlsSettings, "cert" | "key" | "passphrase"> => {
  if (cert === undefined && key === undefined && passphrase === undefined) return {}
  if (key === undefined) throw Check.invalid("tls.key", "is needed with tls.cert or tls.passphrase")
  if (cert === undefined) throw Check.invalid("tls.cert", "is needed with tls.key")
  if (!Redacted.isRedacted(key)) throw Check.invalid("tls.key", "must be Redacted: use Redacted.make")
  const chain = certificates("tls.cert", cert)
  const source = {
    key: privateKey("tls.key", Redacted.value(key)),
    passphrase: passphrase === undefined ? "" : secret("tls.passphrase", passphrase)
  }
  const opened = source.key.includes("ENCRYPTED")
    ? parsed("tls.passphrase", "must be the one that tls.key is encrypted with", () => createPrivateKey(source))
    : parsed("tls.key", "is damaged or cut short", () => createPrivateKey(source))
  if (!new X509Certificate(chain).checkPrivateKey(opened)) {
    throw Check.invalid("tls.key", "is not the key of the first certificate in tls.cert")
  }
  return { cert: chain, key: Redacted.make(source.key), passphrase }
}

/** TLS settings, or nothing for plaintext. */
export const tls = (value: boolean | Tls | undefined): TlsSettings | undefined => {
  if (value === undefined || value === false) return undefined
  const given = value === true ? {} : value
  Check.options("tls options", given, ["ca", "cert", "key", "passphrase", "verify", "verifyHostname"])
  const verify = Check.flag("tls.verify", given.verify ?? true)
  const verifyHostname = Check.flag("tls.verifyHostname", given.verifyHostname ?? verify)
  if (verifyHostname && !verify) throw Check.invalid("tls.verifyHostname", "cannot be true while tls.verify is false")
  return { ca: authorities(given.ca), ...identity(given), verify, verifyHostname }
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
