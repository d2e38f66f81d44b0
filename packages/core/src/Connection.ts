import * as Config from "effect/Config"
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import * as Check from "./internal/shared/check.ts"
import * as Brokers from "./internal/brokers.ts"
import * as Credentials from "./internal/credentials.ts"
import type { KafkaError } from "./KafkaError.ts"

/** TLS options; certificates and keys are PEM, as text or bytes. */
export type Tls = Partial<Credentials.TlsSettings>

/** An OAuth bearer token. */
export type Token = Credentials.Token

/** SASL credentials. */
export type Sasl = Credentials.Sasl

/** How to reach a cluster. */
export interface Options {
  /** `host:port` entries, as a list or separated by commas. */
  readonly brokers: string | ReadonlyArray<string>
  readonly clientId?: string | undefined
  /** Where this client runs, as a `broker.rack`, so that brokers can have it read from a replica nearby. */
  readonly rack?: string | undefined
  readonly tls?: boolean | Credentials.Tls | undefined
  readonly sasl?: Sasl | undefined
  /** How long a new client tries to reach a broker; 30 seconds by default. */
  readonly connectTimeout?: Duration.Input | undefined
  /** Raw librdkafka properties; those that the guarantees rest on are refused. */
  readonly rdkafka?: Readonly<Record<string, string | number | boolean>> | undefined
}

/** `Options` after validation, with the defaults filled in. */
export interface Settings {
  readonly brokers: ReadonlyArray<Brokers.Broker>
  readonly clientId: string
  readonly rack: string | undefined
  readonly tls: Credentials.TlsSettings | undefined
  readonly sasl: Sasl | undefined
  readonly connectTimeoutMs: number
  readonly rdkafka: Readonly<Record<string, string | number | boolean>>
}

const properties = (given: NonNullable<Options["rdkafka"]>): Settings["rdkafka"] => {
  if (typeof given !== "object" || given === null) throw Check.invalid("rdkafka", "must be an object")
  for (const [name, value] of Object.entries(given)) {
    if (!["string", "number", "boolean"].includes(typeof value)) {
      throw Check.invalid(`rdkafka.${name}`, "must be a text, a number or a boolean")
    }
  }
  return given
}

/** Validates options and fills in the defaults. */
export const resolve = (options: Options): Effect.Effect<Settings, KafkaError> =>
  Check.run(() => {
    Check.options("connection options", options, [
      "brokers",
      "clientId",
      "rack",
      "tls",
      "sasl",
      "connectTimeout",
      "rdkafka"
    ])
    const tls = Credentials.tls(options.tls)
    const sasl = Credentials.sasl(options.sasl)
    return {
      brokers: Brokers.parse(options.brokers, { tls: tls !== undefined, sasl: sasl !== undefined }),
      clientId: Check.id("clientId", options.clientId ?? "effect-sarama"),
      rack: options.rack === undefined ? undefined : Check.id("rack", options.rack),
      tls,
      sasl,
      connectTimeoutMs: Check.millis("connectTimeout", options.connectTimeout ?? "30 seconds", 1),
      rdkafka: properties(options.rdkafka ?? {})
    }
  })

/** A token from an `oauthbearer` source, checked; any failure is `AuthenticationFailed`. */
export const token = (source: Effect.Effect<Token, unknown>): Effect.Effect<Token, KafkaError> =>
  Credentials.token(source)

const optional = Config.withDefault(undefined)
const isSet = (value: unknown): boolean => value !== undefined

const flag = (name: string): Config.Config<boolean | undefined> =>
  Config.flatMap(optional(Config.String(name)), (text) => {
    const word = text?.trim().toLowerCase()
    return word === "true" || word === "false" ? Config.succeed(word === "true") : optional(Config.Boolean(name))
  })

const tlsConfig: Config.Config<Options["tls"]> = Config.all({
  enabled: flag("KAFKA_TLS"),
  ca: optional(Config.String("KAFKA_TLS_CA")),
  cert: optional(Config.String("KAFKA_TLS_CERT")),
  key: optional(Config.Redacted("KAFKA_TLS_KEY")),
  passphrase: optional(Config.Redacted("KAFKA_TLS_PASSPHRASE")),
  verify: flag("KAFKA_TLS_VERIFY")
}).pipe(Config.map(({ enabled, ...tls }) => ((enabled ?? Object.values(tls).some(isSet)) ? tls : undefined)))

const saslVariables = {
  mechanism: Config.String("KAFKA_SASL_MECHANISM"),
  username: Config.String("KAFKA_SASL_USERNAME"),
  password: Config.Redacted("KAFKA_SASL_PASSWORD")
}

// One of the three makes the others required, so that a forgotten variable never means an anonymous connection.
const saslConfig: Config.Config<Sasl | undefined> = Config.flatMap(
  Config.all(Object.values<Config.Config<unknown>>(saslVariables).map((variable) => optional(variable))),
  (values) => (values.some(isSet) ? (Config.all(saslVariables) as Config.Config<Sasl>) : Config.succeed(undefined))
)

/** Options from `KAFKA_BROKERS`, `KAFKA_CLIENT_ID`, `KAFKA_CONNECT_TIMEOUT`, `KAFKA_TLS*` and `KAFKA_SASL_*`. */
export const config: Config.Config<Options> = Config.all({
  brokers: Config.String("KAFKA_BROKERS"),
  clientId: optional(Config.map(Config.String("KAFKA_CLIENT_ID"), (text) => text.trim())),
  connectTimeout: optional(
    Config.map(Config.String("KAFKA_CONNECT_TIMEOUT"), (text) =>
      /^\s*\d+\s*$/.test(text) ? Number(text) : (text as Duration.Input)
    )
  ),
  tls: tlsConfig,
  sasl: saslConfig
})
