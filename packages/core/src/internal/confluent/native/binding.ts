/**
 * The Confluent package's native binding. Its JavaScript classes are passed over: they hold a pool thread while
 * connecting, emit an event for each message, and rewrite the text of errors.
 */
import * as Effect from "effect/Effect"
import { createRequire } from "node:module"
import * as KafkaError from "../../../KafkaError.ts"
import type { PartitionOffset, TopicPartition } from "../../../Partition.ts"

/** librdkafka's settings. */
export type Properties = Readonly<Record<string, string | number | boolean>>

/** What a native call fails with; only transaction calls have the flags. */
export interface Failure {
  readonly code?: number | undefined
  readonly message: string
  readonly isFatal?: boolean
  readonly isRetriable?: boolean
  readonly isTxnRequiresAbort?: boolean
}

/** The end of a call that runs on libuv's pool. */
export type Done<A = void> = (failure: Failure | null | undefined, value: A) => void

/** A line of librdkafka's log, with a syslog severity. */
export interface LogLine {
  readonly severity: number
  readonly fac: string
  readonly message: string
}

/** Callbacks by librdkafka's names, in the two groups that the binding tells apart. */
export interface Callbacks {
  readonly global: Readonly<Record<string, (...args: Array<never>) => void>>
  readonly event: Readonly<Record<string, (...args: Array<never>) => void>>
}

/** What all three kinds of client have. */
export interface Handle {
  configureCallbacks(add: boolean, callbacks: Callbacks): void
  clusterId(timeoutMs: number, done: Done<string>): void
  getMetadata(
    options: { readonly topic?: string; readonly allTopics: boolean; readonly timeout: number },
    done: Done<{ readonly topics: ReadonlyArray<{ readonly name: string }> }>
  ): void
  setOAuthBearerToken(value: string, expiresAt: number, principal: string, extensions: ReadonlyArray<string>): void
}

/** A header is an object with one key. */
export type RawHeader = Readonly<Record<string, Buffer>>

/** A message as `consume` gives it. */
export interface RawMessage extends PartitionOffset {
  readonly timestamp: number
  readonly key: Buffer | null
  readonly value: Buffer | null
  readonly headers?: ReadonlyArray<RawHeader>
  readonly leaderEpoch?: number
}

/** An offset to commit. */
export interface RawCommit extends PartitionOffset {
  readonly metadata?: string
}

/** A committed offset, as it is looked up. */
export interface RawCommitted extends TopicPartition {
  readonly offset?: number
  readonly metadata?: string | null
}

/** A consumer; the methods that give a number give an error code. */
export interface ConsumerHandle extends Handle {
  connect(done: Done): void
  disconnect(done: Done): void
  consume(
    timeoutMs: number,
    count: number,
    timeoutOnlyForFirst: boolean,
    done: (failure: Failure | null, messages?: Array<RawMessage>, ends?: Array<PartitionOffset>) => void
  ): void
  subscribe(topics: ReadonlyArray<string>): number
  unsubscribe(): number
  unsubscribe(): number
  assign(partitions: ReadonlyArray<PartitionOffset>): void
  unassign(): void
  incrementalAssign(partitions: ReadonlyArray<PartitionOffset>): void
  incrementalUnassign(partitions: ReadonlyArray<TopicPartition>): void
  assignments(): unknown
  assignmentLost(): boolean
  commit(offsets: ReadonlyArray<RawCommit>): number
  committed(
    partitions: ReadonlyArray<TopicPartition>,
    timeoutMs: number,
    done: Done<ReadonlyArray<RawCommitted | Error>>
  ): void
  getWatermarkOffsets(
    topic: string,
    partition: number
  ): { readonly lowOffset: number; readonly highOffset: number } | number
}

/** A producer; `produce` gives an error code. */
export interface ProducerHandle extends Handle {
  connect(done: Done): void
  disconnect(done: Done): void
  setPollInBackground(on: boolean): void
  produce(
    topic: string,
    partition: number | undefined,
    value: Buffer | null,
    key: Buffer | null,
    timestamp: number | undefined,
    opaque: number,
    headers: ReadonlyArray<Readonly<Record<string, Buffer | string>>> | undefined
  ): number
  initTransactions(timeoutMs: number, done: Done): void
  beginTransaction(done: Done): void
  commitTransaction(timeoutMs: number, done: Done): void
  abortTransaction(timeoutMs: number, done: Done): void
  sendOffsetsToTransaction(offsets: ReadonlyArray<RawCommit>, of: ConsumerHandle, timeoutMs: number, done: Done): void
}

/** One partition's part of an answer. */
export interface PartitionResult extends TopicPartition {
  readonly error?: Failure
}

/** A topic as the broker describes it. */
export interface RawTopic {
  readonly name: string
  readonly topicId: { readonly base64: string }
  readonly error?: Failure
  readonly partitions: ReadonlyArray<{
    readonly partition: number
    readonly leader: { readonly id: number } | null
    readonly replicas: ReadonlyArray<{ readonly id: number }>
    readonly isr: ReadonlyArray<{ readonly id: number }>
  }>
  readonly authorizedOperations?: ReadonlyArray<number>
}

/** A topic id as Kafka spells it, from librdkafka's plain base64; a broker that has none gives zeros. */
export const toTopicId = (base64: string): string | undefined =>
  /^A+$/.test(base64) ? undefined : base64.replaceAll("+", "-").replaceAll("/", "_")

/** A group as the broker lists it. */
export interface RawGroup {
  readonly groupId: string
  readonly state: number
  readonly type: number
}

/** A group as the broker describes it. */
export interface RawGroupDetails extends RawGroup {
  readonly partitionAssignor: string
  readonly members: ReadonlyArray<{
    readonly memberId: string
    readonly groupInstanceId?: string
    readonly clientId: string
    readonly clientHost: string
    readonly assignment: { readonly topicPartitions: ReadonlyArray<TopicPartition> }
  }>
}

interface Timeout {
  readonly timeout: number
}

/** An admin client; `connect` and `disconnect` run on the calling thread and give an error code. */
export interface AdminHandle extends Handle {
  connect(): number
  disconnect(): number
  createTopic(
    topic: {
      readonly topic: string
      readonly num_partitions: number
      readonly replication_factor: number
      readonly config: Readonly<Record<string, string>>
    },
    timeoutMs: number,
    done: Done
  ): void
  deleteTopic(topic: string, timeoutMs: number, done: Done): void
  createPartitions(topic: string, total: number, timeoutMs: number, done: Done): void
  deleteRecords(
    before: ReadonlyArray<PartitionOffset>,
    options: Timeout & { readonly operationTimeout: number },
    done: Done<ReadonlyArray<PartitionResult>>
  ): void
  describeTopics(
    topics: ReadonlyArray<string>,
    options: Timeout & { readonly includeAuthorizedOperations: boolean },
    done: Done<ReadonlyArray<RawTopic>>
  ): void
  listOffsets(
    partitions: ReadonlyArray<TopicPartition & { readonly offset: { readonly timestamp: number } }>,
    options: Timeout & { readonly isolationLevel: number },
    done: Done<ReadonlyArray<PartitionResult & PartitionOffset & { readonly leaderEpoch?: number }>>
  ): void
  listGroups(
    options: Timeout,
    done: Done<{ readonly groups: ReadonlyArray<RawGroup>; readonly errors: ReadonlyArray<Failure> }>
  ): void
  describeGroups(
    groups: ReadonlyArray<string>,
    options: Timeout,
    done: Done<{ readonly groups: ReadonlyArray<RawGroupDetails> }>
  ): void
  deleteGroups(
    groups: ReadonlyArray<string>,
    options: Timeout,
    done: Done<ReadonlyArray<{ readonly error?: Failure }>>
  ): void
  listConsumerGroupOffsets(
    groups: ReadonlyArray<{ readonly groupId: string; readonly partitions: ReadonlyArray<TopicPartition> | undefined }>,
    options: Timeout & { readonly requireStableOffsets: boolean },
    done: Done<
      ReadonlyArray<{
        readonly error?: Failure
        readonly partitions: ReadonlyArray<PartitionResult & RawCommitted>
      }>
    >
  ): void
}

/** What an admin call answers with. */
export type Answer<Call extends keyof AdminHandle> =
  Parameters<AdminHandle[Call]> extends [...Array<unknown>, Done<infer A>] ? A : never

/** The addon's exports. */
export interface Binding {
  readonly KafkaConsumer: new (properties: Properties, topicProperties: undefined) => ConsumerHandle
  readonly Producer: new (properties: Properties, topicProperties: undefined) => ProducerHandle
  /** Given a consumer, it works through that one's connections, and needs no connecting or disconnecting. */
  readonly AdminClient: new (
    properties: Properties,
    topicProperties?: undefined,
    through?: ConsumerHandle
  ) => AdminHandle
  readonly err2str: (code: number) => string
}

const name = "@confluentinc/kafka-javascript"

const missing = (cause: unknown): KafkaError.KafkaError =>
  KafkaError.make(
    {
      _tag: "DriverMissing",
      message:
        (cause as NodeJS.ErrnoException).code === "MODULE_NOT_FOUND"
          ? `Kafka.layer needs the Confluent client. Run \`npm install --save-exact ${name}@1.11.1\`. Its native addon ` +
            "cannot be bundled: leave the package external, and install it beside the bundle."
          : `The native addon of ${name} cannot be loaded. Allow its install script and run \`npm rebuild ${name}\` ` +
            "with this version of Node. It does not load in worker threads."
    },
    // Its other lines list every path that was tried, which would bury the advice.
    String(cause).split("\n")[0]
  )

/** The file that loads the addon. */
export const addonPath = (): string => createRequire(import.meta.url).resolve(`${name}/librdkafka.js`)

/** Loads the addon. */
export const load: Effect.Effect<Binding, KafkaError.KafkaError> = Effect.try({
  // A CommonJS bundle has no import.meta.url.
  try: () => createRequire(import.meta.url ?? __filename)(`${name}/librdkafka.js`) as Binding,
  catch: missing
})
