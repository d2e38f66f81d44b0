/** How to reach a cluster: the options of every layer, and the variables that they can come from. */
import type * as Config from "effect/Config"
import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import * as Brokers from "./internal/brokers.ts"
import * as Credentials from "./internal/credentials.ts"
import * as Environment from "./internal/environment.ts"
import * as Check from "./internal/shared/check.ts"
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
    const { brokers, security } = Brokers.parse("brokers", options.brokers)
    for (const [option, isSet] of [
      ["tls", tls !== undefined],
      ["sasl", sasl !== undefined]
    ] as const) {
      if (security[option] !== !isSet) continue
      const conflict = isSet ? `without ${option}, but ${option} is set` : `with ${option}, but ${option} is not set`
      throw Check.invalid("brokers", `has the prefix of a protocol ${conflict}. Change one of them`)
    }
    return {
      brokers,
      clientId: Check.id("clientId", options.clientId ?? "effect-sarama"),
      rack: options.rack === undefined ? undefined : Check.id("rack", options.rack),
      tls,
      sasl,
      connectTimeoutMs: Check.millis("connectTimeout", options.connectTimeout ?? "30 seconds", 1),
      rdkafka: properties(options.rdkafka ?? {})
    }
  })

/** Options from `KAFKA_BROKERS` and the other variables that the manual's page on security lists. */
export const config: Config.Config<Options> = Environment.config
