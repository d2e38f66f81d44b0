/** Failures of connections and error codes of brokers, as `KafkaError`s. No cause is kept: it may hold a secret. */
import * as KafkaError from "@effect-sarama/core/KafkaError"
import { label, type TopicPartition } from "@effect-sarama/core/Partition"
import { protocolErrors, protocolErrorsCodesById } from "@platformatic/kafka"
import { NoToken } from "./security.ts"

/** Why a request got no answer. */
export interface Failure {
  readonly error: KafkaError.KafkaError
  /** Whether it will stay so until someone changes something; otherwise it counts as an outage. */
  readonly lasting: boolean
}

interface Cause extends Error {
  readonly code?: unknown
  readonly apiId?: string
  readonly errors?: ReadonlyArray<unknown>
  readonly response?: { readonly mechanisms?: ReadonlyArray<string> }
}

const causes = (error: unknown): Array<Cause> =>
  error instanceof Error ? [error, ...[...((error as Cause).errors ?? []), error.cause].flatMap(causes)] : []

const failure = (
  _tag: "Unreachable" | "TlsFailed" | "AuthenticationFailed" | "Unsupported",
  message: string,
  lasting: boolean
): Failure => ({ error: KafkaError.make({ _tag, message }), lasting })

/** The failure for a broker that lacks the versions of Fetch and Metadata in use. */
export const tooOld = (address: string): Failure =>
  failure(
    "Unsupported",
    `${address} does not offer Fetch version 13, as Kafka does from 3.1 on. Use Kafka.layer.`,
    true
  )

/** The failure for a broker that hangs up on a client that has not authenticated. */
export const wantsSasl = (address: string): Failure =>
  failure("AuthenticationFailed", `${address} closed the connection as if it needs SASL. Set the sasl option.`, false)

const certificateCode = /CERT|SELF_SIGNED|^UNABLE_TO_|^INVALID_(CA|PURPOSE)$|^HOSTNAME_MISMATCH$|^ERR_SSL_.*HANDSHAKE/

/** Sorts what a connection reported. */
export const classify = (address: string, ...reported: ReadonlyArray<unknown>): Failure => {
  const all = reported.flatMap(causes)
  const coded = (pattern: RegExp) => all.find(({ code }) => typeof code === "string" && pattern.test(code))
  const says = (start: string) => all.some(({ message }) => message.startsWith(start))
  const answered = (id: string) => all.some(({ apiId }) => apiId === id)

  for (const cause of all) {
    if (cause instanceof NoToken) return { error: cause.error, lasting: false }
    if (KafkaError.isKafkaError(cause)) return { error: cause, lasting: true }
  }
  if (says("Broker requires TLS")) return failure("TlsFailed", `${address} speaks TLS. Set the tls option.`, true)
  // A proxy whose broker is down hangs up in the same way.
  if (says("TLS handshake failed")) {
    return failure("TlsFailed", `${address} hung up during the TLS handshake. Check that it speaks TLS.`, false)
  }
  const tls = coded(certificateCode) ?? coded(/^ERR_(SSL|TLS)_/)
  if (tls !== undefined) {
    const message = `TLS with ${address} failed: ${String(tls.code)}. Check tls.ca, tls.cert and the broker's certificate.`
    return failure("TlsFailed", message, coded(certificateCode) !== undefined)
  }
  if (answered("UNSUPPORTED_SASL_MECHANISM") || answered("ILLEGAL_SASL_STATE")) {
    const offered = all.flatMap(({ response }) => response?.mechanisms ?? []).join(", ") || "no SASL"
    return failure("AuthenticationFailed", `${address} offers ${offered}. Change the sasl option.`, true)
  }
  if (answered("UNSUPPORTED_VERSION")) return tooOld(address)
  const root = all.findLast(({ code }) => typeof code === "string" && /^E[A-Z_]+$/.test(code)) ?? all.at(-1)
  // A connection that breaks during the exchange is reported as a failure to authenticate, too.
  if (answered("SASL_AUTHENTICATION_FAILED") || root?.code === "PLT_KFK_AUTHENTICATION") {
    return failure("AuthenticationFailed", `${address} refused the credentials. Check the sasl option.`, true)
  }
  return failure("Unreachable", `No answer from ${address}: ${root?.message.replace(/\.$/, "")}.`, false)
}

/** The broker's name for an error code. */
export const codeName = (code: number): string => protocolErrorsCodesById[code] ?? `error ${code}`

/** The error for an offset that cannot be read from; `why` ends the sentence. */
export const outOfRange = (
  of: TopicPartition,
  offset: number,
  why: string,
  unconfirmed: boolean = false
): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "OutOfRange",
    ...(unconfirmed && { unconfirmed }),
    topic: of.topic,
    partition: of.partition,
    offset,
    message: `Cannot read ${label(of)} from offset ${offset}: ${why}.`
  })

/** The error for a partition that the cluster does not have. */
export const unknownTopic = (of: TopicPartition): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "UnknownTopic",
    topic: of.topic,
    message: `${label(of)} does not exist. Create the topic, or check its name.`
  })

/** What an error code means for a read: an error that ends it, or nothing if asking again may help. */
export const refusal = (of: TopicPartition, offset: number, code: number): KafkaError.KafkaError | undefined => {
  const name = codeName(code)
  const message = `The broker answered ${name} for ${label(of)} at offset ${offset}.`
  switch (name) {
    case "OFFSET_OUT_OF_RANGE":
      return outOfRange(of, offset, "it is not in the log", true)
    case "INVALID_TOPIC_EXCEPTION":
      return unknownTopic(of)
    case "TOPIC_AUTHORIZATION_FAILED":
    case "CLUSTER_AUTHORIZATION_FAILED":
      return KafkaError.make({ _tag: "NotAuthorized", message: `${message} Grant Read on the topic ${of.topic}.` })
    case "CORRUPT_MESSAGE":
      return KafkaError.make({ _tag: "Corrupt", message: `${message} Look at the broker's log.` })
    case "UNSUPPORTED_VERSION":
    case "UNSUPPORTED_COMPRESSION_TYPE":
    case "UNSUPPORTED_FOR_MESSAGE_FORMAT":
      return KafkaError.make({ _tag: "Unsupported", message: `${message} Use Kafka.layer.` })
    case "UNKNOWN_SERVER_ERROR":
    case "BROKER_NOT_AVAILABLE":
      return undefined
    default:
      return protocolErrors[name]?.canRetry ? undefined : KafkaError.make({ _tag: "Unknown", code, message })
  }
}
