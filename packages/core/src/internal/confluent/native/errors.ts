/** Turns librdkafka's codes into errors that say what to do. */
import * as KafkaError from "../../../KafkaError.ts"
import type { Failure, LogLine } from "./binding.ts"

/** The codes that the adapter acts on; librdkafka's own are negative. */
export const Code = {
  badMessage: -199,
  badCompression: -198,
  destroyed: -197,
  transport: -195,
  resolve: -193,
  messageTimedOut: -192,
  unknownPartition: -190,
  unknownTopic: -188,
  allBrokersDown: -187,
  timedOut: -185,
  queueFull: -184,
  waitingForCoordinator: -180,
  assign: -175,
  state: -172,
  notImplemented: -170,
  timedOutInQueue: -166,
  unsupportedFeature: -165,
  noEntry: -156,
  purged: -152,
  purgedInFlight: -151,
  fatal: -150,
  fenced: -144,
  autoOffsetReset: -140,
  brokerDestroyed: -137,
  corruptMessage: 2,
  unknownTopicOrPartition: 3,
  leaderNotAvailable: 5,
  notLeader: 6,
  requestTimedOut: 7,
  messageTooLarge: 10,
  metadataTooLarge: 12,
  networkException: 13,
  coordinatorLoading: 14,
  coordinatorNotAvailable: 15,
  notCoordinator: 16,
  invalidTopic: 17,
  recordListTooLarge: 18,
  notEnoughReplicas: 19,
  notEnoughReplicasAfterAppend: 20,
  illegalGeneration: 22,
  inconsistentGroupProtocol: 23,
  invalidGroupId: 24,
  unknownMember: 25,
  invalidSessionTimeout: 26,
  rebalanceInProgress: 27,
  topicNotAuthorized: 29,
  groupNotAuthorized: 30,
  clusterNotAuthorized: 31,
  invalidTimestamp: 32,
  unsupportedVersion: 35,
  topicExists: 36,
  invalidPartitions: 37,
  invalidReplicationFactor: 38,
  invalidConfig: 40,
  notController: 41,
  invalidProducerEpoch: 47,
  invalidTransactionTimeout: 50,
  concurrentTransactions: 51,
  transactionalIdNotAuthorized: 53,
  groupNotFound: 69,
  fencedLeaderEpoch: 74,
  unknownLeaderEpoch: 75,
  offsetNotAvailable: 78,
  groupFull: 81,
  fencedInstance: 82,
  invalidRecord: 87,
  unstableOffset: 88,
  producerFenced: 90,
  unknownTopicId: 100,
  fencedMemberEpoch: 110,
  unreleasedInstance: 111,
  unsupportedAssignor: 112,
  staleMemberEpoch: 113
} as const

type Kind = { readonly advice: string; readonly codes: ReadonlyArray<keyof typeof Code> } & (
  | { readonly _tag: "InvalidConfig" | "InvalidRecord"; readonly field: string }
  | {
      readonly _tag: Exclude<
        KafkaError.Tag,
        "InvalidConfig" | "InvalidRecord" | "OutOfRange" | "NoOffset" | "ClaimReturned"
      >
    }
)

const kinds: ReadonlyArray<Kind> = [
  {
    _tag: "Unreachable",
    advice: "Check that the brokers are running",
    codes: ["transport", "resolve", "allBrokersDown", "waitingForCoordinator", "networkException", "brokerDestroyed"]
  },
  {
    _tag: "TimedOut",
    advice: "It may still have taken effect",
    codes: [
      "timedOut",
      "timedOutInQueue",
      "messageTimedOut",
      "requestTimedOut",
      "notEnoughReplicas",
      "notEnoughReplicasAfterAppend"
    ]
  },
  {
    _tag: "Rebalancing",
    advice: "Try again",
    codes: [
      "illegalGeneration",
      "rebalanceInProgress",
      "staleMemberEpoch",
      "coordinatorLoading",
      "coordinatorNotAvailable",
      "notCoordinator",
      "notController",
      "leaderNotAvailable",
      "notLeader",
      "fencedLeaderEpoch",
      "unknownLeaderEpoch",
      "offsetNotAvailable",
      "noEntry",
      "unstableOffset",
      "concurrentTransactions"
    ]
  },
  { _tag: "TransactionAborted", advice: "Try again in a new transaction", codes: ["purged", "purgedInFlight"] },
  {
    _tag: "UnknownTopic",
    advice: "Check the name and the partition, or create the topic",
    codes: ["unknownTopic", "unknownPartition", "unknownTopicOrPartition", "unknownTopicId"]
  },
  {
    _tag: "NotAuthorized",
    advice: "Grant this principal the ACL",
    codes: ["topicNotAuthorized", "groupNotAuthorized", "clusterNotAuthorized", "transactionalIdNotAuthorized"]
  },
  { _tag: "NotOwner", advice: "The group has evicted this member", codes: ["unknownMember", "fencedMemberEpoch"] },
  {
    _tag: "Fenced",
    advice: "Give each running member its own instanceId",
    codes: ["fencedInstance", "unreleasedInstance"]
  },
  {
    _tag: "Fenced",
    advice: "Another producer has this transactionalId, or a transaction outlasted transactionTimeout",
    codes: ["fenced", "producerFenced", "invalidProducerEpoch"]
  },
  {
    _tag: "AssignorMismatch",
    advice: "Give every member of the group the same protocol and assignor",
    codes: ["inconsistentGroupProtocol", "unsupportedAssignor"]
  },
  {
    _tag: "Unsupported",
    advice: "The broker and this client have no version of the feature in common",
    codes: ["unsupportedVersion", "unsupportedFeature", "notImplemented"]
  },
  { _tag: "Corrupt", advice: "Check the log on the broker", codes: ["badMessage", "badCompression", "corruptMessage"] },
  { _tag: "InvalidState", advice: "The client is closed", codes: ["destroyed"] },
  { _tag: "InvalidState", advice: "Raise the broker's group.max.size", codes: ["groupFull"] },
  {
    _tag: "InvalidRecord",
    field: "value",
    advice: "Send less, or raise the topic's max.message.bytes",
    codes: ["messageTooLarge", "recordListTooLarge"]
  },
  { _tag: "InvalidRecord", field: "key", advice: "A compacted topic needs a key", codes: ["invalidRecord"] },
  {
    _tag: "InvalidRecord",
    field: "timestamp",
    advice: "See the topic's message.timestamp.before.max.ms and after.max.ms",
    codes: ["invalidTimestamp"]
  },
  ...(
    [
      ["metadata", "metadataTooLarge", "Keep it within the broker's offset.metadata.max.bytes"],
      ["topic", "invalidTopic", "Use another topic name"],
      ["groupId", "invalidGroupId", "Use another groupId"],
      ["sessionTimeout", "invalidSessionTimeout", "Keep sessionTimeout within the broker's group.*.session.timeout.ms"],
      ["partitions", "invalidPartitions", "Change partitions"],
      ["replicationFactor", "invalidReplicationFactor", "Keep replicationFactor within the number of brokers"],
      ["config", "invalidConfig", "Change config"],
      ["transactionTimeout", "invalidTransactionTimeout", "Lower transactionTimeout"]
    ] as const
  ).map(([field, code, advice]): Kind => ({ _tag: "InvalidConfig", field, advice, codes: [code] }))
]

const kindOf = new Map<number | undefined, Kind>(
  kinds.flatMap((kind) => kind.codes.map((name) => [Code[name], kind] as const))
)

/** What a call was for: `action` follows "Could not". */
export interface Attempt {
  readonly action: string
  readonly topic?: string | undefined
}

/** librdkafka's text without its prefix and its full stop. */
export const sentence = (text: string): string => text.replace(/^(Local|Broker): /, "").replace(/[.\s]+$/, "")

/** The error for a failed call. */
export const fromFailure = ({ code, message: text }: Failure, attempt: Attempt): KafkaError.KafkaError => {
  const kind = kindOf.get(code)
  const message = `Could not ${attempt.action}: ${sentence(text)}.${kind === undefined ? "" : ` ${kind.advice}.`}`
  if (kind === undefined) return KafkaError.make({ _tag: "Unknown", code, message })
  if ("field" in kind) return KafkaError.make({ _tag: kind._tag, field: kind.field, message })
  if (kind._tag === "UnknownTopic") return KafkaError.make({ _tag: kind._tag, topic: attempt.topic ?? "", message })
  return KafkaError.make({ _tag: kind._tag, message })
}

/** The code of an error that reaches JavaScript only as a text, which begins with the code's description. */
export const codeOf = (text: string, describe: (code: number) => string): number | undefined =>
  Object.values(Code).find((code) => `${text}:`.startsWith(`${describe(code)}:`))

/** Reads a `FATAL` line of the log, the only place where the cause of a fatal error is told. */
export const fromFatalLine = (line: LogLine, describe: (code: number) => string): Failure => {
  const message = line.message.replace(/^.*?Fatal error: /, "")
  return { code: codeOf(message, describe), message }
}
