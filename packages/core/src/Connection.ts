import type * as Duration from "effect/Duration"
import type * as Effect from "effect/Effect"
import type * as Redacted from "effect/Redacted"

/** TLS settings; certificates and keys are PEM text. */
export interface Tls {
  /** Trusted in place of the system's authorities. */
  readonly ca?: string | undefined
  readonly cert?: string | undefined
  readonly key?: Redacted.Redacted | undefined
  readonly passphrase?: Redacted.Redacted | undefined
  /** Whether the broker's certificate and host name are checked; true by default. */
  readonly verify?: boolean | undefined
}

/** An OAuth bearer token. */
export interface Token {
  readonly value: Redacted.Redacted
  /** Milliseconds since the epoch; a new token is asked for before then. */
  readonly expiresAt: number
  readonly extensions?: Readonly<Record<string, string>> | undefined
}

/** SASL credentials. */
export type Sasl =
  | {
      readonly mechanism: "plain" | "scram-sha-256" | "scram-sha-512"
      readonly username: string
      readonly password: Redacted.Redacted
    }
  | { readonly mechanism: "oauthbearer"; readonly token: Effect.Effect<Token, unknown> }

/** How to reach a cluster. */
export interface Options {
  /** `host:port` entries, as a list or separated by commas. */
  readonly brokers: string | ReadonlyArray<string>
  readonly clientId?: string | undefined
  readonly tls?: boolean | Tls | undefined
  readonly sasl?: Sasl | undefined
  /** How long a new client tries to reach a broker; 30 seconds by default. */
  readonly connectTimeout?: Duration.Input | undefined
  /** Raw librdkafka properties; those that the guarantees rest on are refused. */
  readonly rdkafka?: Readonly<Record<string, string | number | boolean>> | undefined
}

/** `Options` after validation, with the defaults filled in. */
export interface Settings {
  readonly brokers: ReadonlyArray<{ readonly host: string; readonly port: number }>
  readonly clientId: string
  readonly tls: Tls | undefined
  readonly sasl: Sasl | undefined
  readonly connectTimeoutMs: number
  readonly rdkafka: Readonly<Record<string, string | number | boolean>>
}
