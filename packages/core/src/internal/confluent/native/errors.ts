/** Adds librdkafka's own codes, which are negative, to those of the brokers. */
import type { KafkaError } from "../../../KafkaError.ts"
import * as BrokerErrors from "../../shared/brokerErrors.ts"
import type { Failure, LogLine } from "./binding.ts"

export type { Attempt } from "../../shared/brokerErrors.ts"

const { aborted, corrupt, fenced, noTopic, timedOut, tryAgain, unreachable, unsupported } = BrokerErrors.meanings

const rows = {
  badMessage: [-199, corrupt],
  badCompression: [-198, corrupt],
  destroyed: [-197, { _tag: "InvalidState", advice: "The client is closed" }],
  transport: [-195, unreachable],
  resolve: [-193, unreachable],
  messageTimedOut: [-192, timedOut],
  unknownPartition: [-190, noTopic],
  unknownTopic: [-188, noTopic],
  allBrokersDown: [-187, unreachable],
  invalidArgument: [-186],
  timedOut: [-185, timedOut],
  queueFull: [-184],
  // A connection that failed at these steps. Only the log tells whether the broker refused it or hung up.
  ssl: [-181, unreachable],
  authentication: [-169, unreachable],
  waitingForCoordinator: [-180, unreachable],
  assign: [-175],
  state: [-172],
  notImplemented: [-170, unsupported],
  timedOutInQueue: [-166, timedOut],
  unsupportedFeature: [-165, unsupported],
  noEntry: [-156, tryAgain],
  purged: [-152, aborted],
  purgedInFlight: [-151, aborted],
  fatal: [-150],
  fenced: [-144, fenced],
  autoOffsetReset: [-140],
  brokerDestroyed: [-137, unreachable]
} as const

/** Every code that the driver acts on. */
export const Code: Readonly<
  Record<keyof typeof rows | keyof typeof BrokerErrors.Code | "topicNotAuthorized" | "topicExists", number>
> = {
  ...BrokerErrors.Code,
  ...BrokerErrors.codesOf(rows),
  topicNotAuthorized: 29,
  topicExists: 36
}

const meanings = new Map<number | undefined, BrokerErrors.Meaning | undefined>(
  Object.values<BrokerErrors.Table<string>[string]>(rows).map(([code, meaning]) => [code, meaning])
)

/** librdkafka's text without its prefix and its full stop. */
export const sentence = (text: string): string => text.replace(/^(Local|Broker): /, "").replace(/[.\s]+$/, "")

/** The error for a failed call. */
export const fromFailure = ({ code, message }: Failure, attempt: BrokerErrors.Attempt): KafkaError =>
  BrokerErrors.fromCode(code, attempt, sentence(message), meanings.get(code))

/** The code of an error that reaches JavaScript only as a text, which begins with the code's description. */
export const codeOf = (text: string, describe: (code: number) => string): number | undefined =>
  Object.values(Code).find((code) => `${text}:`.startsWith(`${describe(code)}:`))

/** Reads a `FATAL` line of the log, the only place where the cause of a fatal error is told. */
export const fromFatalLine = (line: LogLine, describe: (code: number) => string): Failure => {
  const message = line.message.replace(/^.*?Fatal error: /, "")
  return { code: codeOf(message, describe), message }
}
