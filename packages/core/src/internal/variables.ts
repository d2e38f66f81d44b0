/** The `KAFKA_*` variables, under the names that other clients and hosts give them, and what each one states. */
import type * as Duration from "effect/Duration"
import * as Brokers from "./brokers.ts"
import * as Credentials from "./credentials.ts"
import * as Check from "./shared/check.ts"

/** Settings in one spelling, so that two variables agree exactly when their values are equal. */
export interface Stated {
  readonly brokers?: string
  readonly clientId?: string
  readonly rack?: string
  readonly connectTimeout?: number
  readonly tls?: boolean
  readonly ca?: string
  readonly cert?: string
  readonly key?: string
  readonly passphrase?: string
  readonly verify?: boolean
  readonly verifyHostname?: boolean
  readonly sasl?: boolean
  readonly mechanism?: "plain" | "scram-sha-256" | "scram-sha-512"
  readonly isScram?: boolean
  readonly username?: string
  readonly password?: string
  /** Confluent Cloud's keys go with PLAIN over TLS. */
  readonly isApiKey?: true
}

type Read<A = Stated> = (name: string, text: string) => A

export interface Variable {
  readonly name: string
  /** Whether it holds the path of a file with the value. */
  readonly isFile: boolean
  /** What it turns on by being set, or, if it is a switch, turns on or off. */
  readonly part?: "tls" | "sasl"
  readonly isSwitch?: true
  readonly read: Read
}

/** Takes any letter case, and `-`, `_` or nothing between words. */
const choice = <const A>(choices: Record<string, A>, advice = ""): Read<A> => {
  const bare = (word: string) => word.replaceAll(/[\s_-]/g, "").toLowerCase()
  return (name, text) => {
    const found = Object.entries(choices).find(([word]) => bare(word) === bare(text))
    if (found !== undefined) return found[1]
    throw Check.invalid(name, `must be ${Object.keys(choices).join(" or ")}${advice}`)
  }
}

const flag: Read<boolean> = (name, text) => {
  if (/^\s*(true|yes|y|on|1|enabled)\s*$/i.test(text)) return true
  if (/^\s*(false|no|n|off|0|disabled)\s*$/i.test(text)) return false
  throw Check.invalid(name, "must be true or false")
}

const id: Read<string> = (name, text) => Check.id(name, text.trim())

const secret: Read<string> = (name, text) => {
  if (!/^[^\0\r\n\uFFFD]+$/.test(text)) throw Check.invalid(name, "must give exactly one line of UTF-8 text")
  // Editors and Windows' echo leave spaces in a file, but a password may have its own.
  if (text === text.trim() || !name.endsWith("_FILE")) return text
  throw Check.invalid(name, `gives spaces around its text. Remove them, or set ${name.slice(0, -5)} if they belong`)
}

const duration: Read<number> = (name, text) =>
  Check.millis(name, /^\s*\d+\s*$/.test(text) ? Number(text) : (text as Duration.Input), 1)

const brokers: Read = (name, text) => {
  const { brokers, security } = Brokers.parse(name, text)
  return {
    brokers: Brokers.format(brokers.toSorted((a, b) => a.host.localeCompare(b.host) || a.port - b.port)),
    ...security
  }
}

const mechanism = choice(
  {
    PLAIN: { mechanism: "plain", isScram: false },
    "SCRAM-SHA-256": { mechanism: "scram-sha-256", isScram: true },
    "SCRAM-SHA-512": { mechanism: "scram-sha-512", isScram: true }
  },
  ". OAUTHBEARER needs sasl.token, in code"
)

// Of Java's escapes, only those of a quote and a backslash are taken.
const jaasOption = /\s+(\w+)\s*=\s*(?:(["'])((?:\\["'\\]|(?!\2)[^\\])*)\2|([^\s"';]+))/g

const jaas: Read = (name, text) => {
  const [, module, rest = ""] = /^\s*[\w.]*\b(Plain|Scram)LoginModule\s+required\b([^]*?);?\s*$/i.exec(text) ?? []
  const { username, password, ...others } = Object.fromEntries(
    rest.matchAll(jaasOption).map(([, key, , quoted, bare]) => [key!, bare ?? quoted!.replaceAll(/\\(.)/g, "$1")])
  )
  if (!username || !password || Object.keys(others).length > 0 || rest.replaceAll(jaasOption, "").trim() !== "") {
    throw Check.invalid(name, `must be a PlainLoginModule or ScramLoginModule, with only username="..." password="..."`)
  }
  return { username, password, ...(/plain/i.test(module!) ? mechanism(name, "plain") : { isScram: true }) }
}

const oneUser: Read<string> = (name, text) => {
  if (!/[,;]/.test(text)) return id(name, text)
  throw Check.invalid(name, "lists several users. Set KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD in its place")
}

const convert =
  "Convert a JKS or PKCS #12 store to PEM, and set KAFKA_TLS_CA_FILE, KAFKA_TLS_CERT_FILE and KAFKA_TLS_KEY_FILE"

const storePassword: Read = (name) => {
  throw Check.invalid(name, `is for a Java store. ${convert}`)
}

const as =
  <K extends keyof Stated>(key: K, read: Read<NonNullable<Stated[K]>>): Read =>
  (name, text) => ({ [key]: read(name, text) })

/** Each name stands after `KAFKA_` or Bitnami's `KAFKA_CFG_`, with `SSL` for `TLS` too, and with a suffix for a file. */
const named = (names: string, read: Read, fileSuffixes = ["_FILE"]): Array<Variable> =>
  [...new Set(`${names} ${names.replaceAll("TLS", "SSL")}`.split(" "))]
    .flatMap((name) => [`KAFKA_${name}`, `KAFKA_CFG_${name}`])
    .flatMap((name) => ["", ...fileSuffixes].map((suffix) => ({ name: name + suffix, isFile: suffix !== "", read })))

const pem = (names: string, read: Read): Array<Variable> =>
  named(
    names,
    (name, text) => {
      if (/^\S+\.\w+$/.test(text)) throw Check.invalid(name, `must give PEM. For a file, use ${name}_FILE`)
      return read(name, text)
    },
    ["_FILE", "_PATH", "_LOCATION", "FILE"]
  )

const group = (part: "tls" | "sasl", switches: string, ...others: Array<Array<Variable>>): Array<Variable> => [
  ...named(switches, as(part, flag), []).map((variable) => ({ ...variable, part, isSwitch: true as const })),
  ...others.flat().map((variable) => ({ ...variable, part }))
]

const ca = as("ca", Credentials.certificates)
const cert = as("cert", Credentials.certificates)
const key = as("key", Credentials.privateKey)

/** Every variable that is read. */
export const variables = (): ReadonlyArray<Variable> => [
  ...named("BROKERS BOOTSTRAP_SERVERS BOOTSTRAP_SERVER URL", brokers),
  ...named("CLIENT_ID", as("clientId", id)),
  ...named("RACK CLIENT_RACK", as("rack", id)),
  ...named("CONNECT_TIMEOUT", as("connectTimeout", duration)),
  ...named("SECURITY_PROTOCOL", choice(Brokers.protocols)),
  ...group(
    "tls",
    "TLS TLS_ENABLED TLS_ENABLE USE_TLS ENABLE_TLS",
    pem("TLS_CA TLS_CA_CERT TLS_CA_PEM TLS_TRUSTSTORE TLS_TRUSTSTORE_CERTIFICATES TRUSTED_CERT", ca),
    pem("CA CA_CERT CA_CRT", ca),
    pem("TLS_CERT TLS_CERTIFICATE TLS_CERTIFICATE_PEM TLS_CLIENT_CERT TLS_KEYSTORE_CERTIFICATE_CHAIN", cert),
    pem("CLIENT_CERT USER_CRT", cert),
    pem("TLS_KEY TLS_KEY_PEM TLS_CLIENT_KEY TLS_KEYSTORE_KEY CLIENT_KEY CLIENT_CERT_KEY USER_KEY", key),
    pem("TLS_KEYSTORE", (name, text) => ({ ...cert(name, text), ...key(name, text) })),
    named("TLS_PASSPHRASE TLS_KEY_PASSPHRASE TLS_KEY_PASSWORD CERTIFICATE_PASSWORD", as("passphrase", secret)),
    named("TLS_TYPE TLS_TRUSTSTORE_TYPE TLS_KEYSTORE_TYPE", choice({ PEM: {} }, `. ${convert}`)),
    named("TLS_TRUSTSTORE_PASSWORD TLS_KEYSTORE_PASSWORD", storePassword),
    named("TLS_VERIFY TLS_REJECT_UNAUTHORIZED ENABLE_TLS_CERTIFICATE_VERIFICATION", as("verify", flag)),
    named("TLS_SKIP_VERIFY TLS_INSECURE_SKIP_VERIFY", (name, text) => ({ verify: !flag(name, text) })),
    named("TLS_VERIFY_HOSTNAME TLS_CHECK_HOSTNAME", as("verifyHostname", flag)),
    named("TLS_ENDPOINT_IDENTIFICATION_ALGORITHM", as("verifyHostname", choice({ https: true, none: false })))
  ),
  ...group(
    "sasl",
    "SASL SASL_ENABLED SASL_ENABLE",
    named("SASL_MECHANISM SASL_MECHANISMS CLIENT_SASL_MECHANISM", mechanism),
    named("SASL_USERNAME SASL_USER USERNAME USER", as("username", id)),
    named("SASL_PASSWORD PASSWORD API_SECRET CLIENT_PASSWORDS", as("password", secret)),
    named("API_KEY", (name, text) => ({ username: id(name, text), isApiKey: true })),
    named("CLIENT_USERS", as("username", oneUser)),
    named("SASL_JAAS_CONFIG", jaas)
  )
]
