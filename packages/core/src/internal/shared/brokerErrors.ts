/** The error codes of Kafka's brokers, and the `KafkaError` for each. */
import * as Record from "effect/Record"
import * as KafkaError from "../../KafkaError.ts"

/** What a code means to the caller. */
export type Meaning = { readonly advice: string } & (
  | { readonly _tag: "InvalidConfig" | "InvalidRecord"; readonly field: string }
  | {
      readonly _tag: Exclude<
        KafkaError.Tag,
        "InvalidConfig" | "InvalidRecord" | "OutOfRange" | "NoOffset" | "ClaimReturned"
      >
    }
)

/** Codes by name, each with its meaning unless only its caller can know that. */
export type Table<Name extends string> = Readonly<Record<Name, readonly [code: number, meaning?: Meaning]>>

const means = (_tag: Exclude<Meaning, { field: string }>["_tag"], advice: string): Meaning => ({ _tag, advice })
const option = (field: string, advice: string): Meaning => ({ _tag: "InvalidConfig", field, advice })
const record = (field: string, advice: string): Meaning => ({ _tag: "InvalidRecord", field, advice })

const unreachable = means("Unreachable", "Check that the brokers are running")
const timedOut = means("TimedOut", "It may still have taken effect")
const tryAgain = means("Rebalancing", "Try again")
const aborted = means("TransactionAborted", "Try again in a new transaction")
const noTopic = means("UnknownTopic", "Check the name and the partition, or create the topic")
const noAcl = means("NotAuthorized", "Grant this principal the ACL")
const noLogin = means("AuthenticationFailed", "Check sasl")
const evicted = means("NotOwner", "The group has evicted this member")
const sameInstance = means("Fenced", "Give each running member its own instanceId")
const fenced = means(
  "Fenced",
  "Another producer has this transactionalId, or a transaction outlasted transactionTimeout"
)
const mismatch = means("AssignorMismatch", "Give every member of the group the same protocol and assignor")
const unsupported = means("Unsupported", "The broker and this client have no version of the feature in common")
const corrupt = means("Corrupt", "Check the log on the broker")
const tooLarge = record("value", "Send less, or raise the topic's max.message.bytes")

/** The meanings that a driver's own codes can have too. */
export const meanings: Readonly<
  Record<
    "unreachable" | "timedOut" | "tryAgain" | "aborted" | "noTopic" | "fenced" | "unsupported" | "corrupt",
    Meaning
  >
> = { unreachable, timedOut, tryAgain, aborted, noTopic, fenced, unsupported, corrupt }

// The names are those of Kafka's `Errors` class.
const rows = {
  unknownServerError: [-1],
  offsetOutOfRange: [1],
  corruptMessage: [2, corrupt],
  unknownTopicOrPartition: [3, noTopic],
  leaderNotAvailable: [5, tryAgain],
  notLeaderOrFollower: [6, tryAgain],
  requestTimedOut: [7, timedOut],
  brokerNotAvailable: [8, unreachable],
  replicaNotAvailable: [9, tryAgain],
  messageTooLarge: [10, tooLarge],
  offsetMetadataTooLarge: [12, option("metadata", "Keep it within the broker's offset.metadata.max.bytes")],
  networkException: [13, unreachable],
  coordinatorLoadInProgress: [14, tryAgain],
  coordinatorNotAvailable: [15, tryAgain],
  notCoordinator: [16, tryAgain],
  invalidTopicException: [17, option("topic", "Use another topic name")],
  recordListTooLarge: [18, tooLarge],
  notEnoughReplicas: [19, timedOut],
  notEnoughReplicasAfterAppend: [20, timedOut],
  illegalGeneration: [22, tryAgain],
  inconsistentGroupProtocol: [23, mismatch],
  invalidGroupId: [24, option("groupId", "Use another groupId")],
  unknownMemberId: [25, evicted],
  invalidSessionTimeout: [
    26,
    option("sessionTimeout", "Keep sessionTimeout within the broker's group.*.session.timeout.ms")
  ],
  rebalanceInProgress: [27, tryAgain],
  invalidCommitOffsetSize: [
    28,
    option("metadata", "Keep one commit within the max.message.bytes of __consumer_offsets")
  ],
  topicAuthorizationFailed: [29, noAcl],
  groupAuthorizationFailed: [30, noAcl],
  clusterAuthorizationFailed: [31, noAcl],
  invalidTimestamp: [32, record("timestamp", "See the topic's message.timestamp.before.max.ms and after.max.ms")],
  unsupportedSaslMechanism: [33, noLogin],
  illegalSaslState: [34, noLogin],
  unsupportedVersion: [35, unsupported],
  topicAlreadyExists: [36],
  invalidPartitions: [37, option("partitions", "Change partitions")],
  invalidReplicationFactor: [38, option("replicationFactor", "Keep replicationFactor within the number of brokers")],
  invalidConfig: [40, option("config", "Change config")],
  notController: [41, tryAgain],
  unsupportedForMessageFormat: [43, unsupported],
  policyViolation: [44, means("InvalidState", "See the topic's cleanup.policy, and the broker's policies")],
  invalidProducerEpoch: [47, fenced],
  invalidTransactionTimeout: [50, option("transactionTimeout", "Lower transactionTimeout")],
  concurrentTransactions: [51, tryAgain],
  transactionalIdAuthorizationFailed: [53, noAcl],
  kafkaStorageError: [56, means("Rebalancing", "Try again, and check the broker's disks")],
  saslAuthenticationFailed: [58, noLogin],
  nonEmptyGroup: [68, means("GroupNotEmpty", "Stop its members first")],
  groupIdNotFound: [69],
  fetchSessionIdNotFound: [70, tryAgain],
  invalidFetchSessionEpoch: [71, tryAgain],
  listenerNotFound: [72, tryAgain],
  fencedLeaderEpoch: [74, tryAgain],
  unknownLeaderEpoch: [75, tryAgain],
  unsupportedCompressionType: [76, unsupported],
  offsetNotAvailable: [78, tryAgain],
  preferredLeaderNotAvailable: [80, tryAgain],
  groupMaxSizeReached: [81, means("InvalidState", "Raise the broker's group.max.size")],
  fencedInstanceId: [82, sameInstance],
  eligibleLeadersNotAvailable: [83, tryAgain],
  electionNotNeeded: [84, tryAgain],
  invalidRecord: [87, record("key", "A compacted topic needs a key")],
  unstableOffsetCommit: [88, tryAgain],
  throttlingQuotaExceeded: [89, means("Rebalancing", "Try again later, or raise this client's quota")],
  producerFenced: [90, fenced],
  unknownTopicId: [100, noTopic],
  inconsistentTopicId: [103, tryAgain],
  fetchSessionTopicIdError: [106, tryAgain],
  fencedMemberEpoch: [110, evicted],
  unreleasedInstanceId: [111, sameInstance],
  unsupportedAssignor: [112, mismatch],
  staleMemberEpoch: [113, tryAgain],
  transactionAbortable: [120, aborted],
  shareSessionNotFound: [122, tryAgain],
  invalidShareSessionEpoch: [123, tryAgain],
  rebootstrapRequired: [129, tryAgain],
  shareSessionLimitReached: [133, tryAgain]
} as const

/** The codes of a table, by name. */
export const codesOf = <Name extends string>(table: Table<Name>): Readonly<Record<Name, number>> =>
  Record.map(table, ([code]) => code)

/** The brokers' codes. */
export const Code: Readonly<Record<keyof typeof rows, number>> = codesOf(rows)

const byCode = new Map(
  Object.entries<Table<string>[string]>(rows).map(([name, [code, meaning]]) => [code, { name, meaning }])
)

/** A code as Kafka's logs and documentation spell it, such as `NOT_COORDINATOR`. */
export const nameOf = (code: number): string =>
  byCode.get(code)?.name.replace(/[A-Z]/g, "_$&").toUpperCase() ?? `error ${code}`

/** What a call was for: `action` follows "Could not". */
export interface Attempt {
  readonly action: string
  readonly topic?: string | undefined
}

/** The error for a code, which is `Unknown` if it has no meaning. A driver gives the meaning of a code of its own. */
export const fromCode = (
  code: number | undefined,
  attempt: Attempt,
  text: string = `the broker answered ${nameOf(code ?? -1)}`,
  meaning: Meaning | undefined = byCode.get(code ?? -1)?.meaning
): KafkaError.KafkaError => {
  const message = `Could not ${attempt.action}: ${text}.${meaning === undefined ? "" : ` ${meaning.advice}.`}`
  if (meaning === undefined) return KafkaError.make({ _tag: "Unknown", code, message })
  if ("field" in meaning) return KafkaError.make({ _tag: meaning._tag, field: meaning.field, message })
  const { _tag } = meaning
  return KafkaError.make(_tag === "UnknownTopic" ? { _tag, topic: attempt.topic ?? "", message } : { _tag, message })
}
