/** Tells from librdkafka's log why a connection failed, and what to do about it. */
import type { Settings } from "../../../Connection.ts"
import * as Advertised from "../../shared/advertised.ts"
import type { LogLine } from "./binding.ts"
import { sentence } from "./errors.ts"

/** Why a connection failed. */
export interface Diagnosis {
  readonly _tag: "Unreachable" | "TlsFailed" | "AuthenticationFailed"
  readonly message: string
  /** Whether trying again is pointless; a broker that hangs up may only be starting or stopping. */
  readonly certain: boolean
}

type Symptom = readonly [pattern: RegExp, tag: Diagnosis["_tag"], advice: string]

const refusals: ReadonlyArray<Symptom> = [
  [
    /certificate verify failed/,
    "TlsFailed",
    "The broker's certificate is not trusted, or not for its host name. Check tls.ca, or tls.verifyHostname"
  ],
  [
    /alert (bad certificate|certificate \w+|unknown ca)/,
    "TlsFailed",
    "The broker wants a client certificate that it trusts. Check tls.cert"
  ],
  [
    /SASL authentication error: (?!.*Local: )/,
    "AuthenticationFailed",
    "The broker refused the credentials. Check sasl"
  ],
  [
    /Unsupported SASL mechanism/,
    "AuthenticationFailed",
    "The broker does not offer this mechanism on this port. Check sasl.mechanism"
  ]
]

// These also come from a broker that is starting or stopping, or asked to authenticate again too soon.
const hints: ReadonlyArray<Symptom> = [
  [/state SSL_HANDSHAKE/, "TlsFailed", "The TLS handshake failed. Check that the broker speaks TLS on this port"],
  [
    /not valid in current SASL state/,
    "AuthenticationFailed",
    "The broker takes no credentials on this port. Leave out sasl"
  ],
  [
    /^(?!sasl_).*Disconnected.* in state UP\b/,
    "AuthenticationFailed",
    "The broker hung up, as it does when it wants credentials. Set sasl"
  ]
]

// A line starts with the broker's name: `ssl://host:9093/1`, `[::1]:9092/bootstrap` or `GroupCoordinator: host:9092`.
const address = /(?:^|[ /])\[?([^ /[\]]+?)\]?:(\d+)(?:\/\d+)?: /

/** Reads a `FAIL` line of the log, the only place where the cause of a failed connection is told. */
export const diagnose = (line: LogLine, settings: Settings, hasConnected: boolean): Diagnosis => {
  const text = sentence(line.message.replace(/^\[thrd:.*?\]: /, ""))
  const matches = ([pattern]: Symptom): boolean => pattern.test(text)
  const refusal = refusals.find(matches)
  const [, _tag = "Unreachable", advice = "No broker answers. Check brokers, and that they are running"] =
    refusal ?? (hasConnected ? undefined : hints.find(matches)) ?? []
  const [, host, port] = (_tag === "Unreachable" && !text.includes("/bootstrap: ") && address.exec(text)) || []
  const origin = host === undefined ? "" : Advertised.advice(settings, host, Number(port))
  return { _tag, certain: refusal !== undefined, message: `${advice} (${text}).${origin}` }
}
