import * as Data from "effect/Data"
import * as Predicate from "effect/Predicate"

const TypeId = "~effect-sarama/KafkaError"

interface Details {
  /** No broker answered. */
  readonly Unreachable: object
  /** A request was not answered in time; it may still have taken effect. */
  readonly TimedOut: object
  /** The group is changing generation, or a coordinator or leader is moving. */
  readonly Rebalancing: object
  /** The open transaction cannot commit; its work may be tried again in a new one. */
  readonly TransactionAborted: object
  /** The topic, or the partition of it, does not exist. */
  readonly UnknownTopic: { readonly topic: string }
  /** The broker refused the credentials, or none could be had. */
  readonly AuthenticationFailed: object
  /** The TLS handshake failed, or only one side speaks TLS. */
  readonly TlsFailed: object
  /** The principal lacks a permission. */
  readonly NotAuthorized: object
  /** An option or argument is wrong. */
  readonly InvalidConfig: { readonly field: string }
  /** A record cannot be sent as it is; `refused` has the index in the call of each record that the broker refused. */
  readonly InvalidRecord: { readonly field: string; readonly refused?: ReadonlyArray<number> | undefined }
  /** A sound record was not written: its batch was refused, and a later record reached its partition first. */
  readonly Overtaken: object
  /** The offset is not in the log, or belongs to a log that was cut or deleted. */
  readonly OutOfRange: { readonly topic: string; readonly partition: number; readonly offset: number }
  /** Nothing is committed, and `initialOffset` is `"fail"`. */
  readonly NoOffset: { readonly topic: string; readonly partition: number }
  /** The group's members use another assignor or protocol. */
  readonly AssignorMismatch: object
  /** Another client has this `instanceId` or `transactionalId`. */
  readonly Fenced: object
  /** The session has ended, or the partition is not one of its claims. */
  readonly NotOwner: object
  /** A handler made no progress in time. */
  readonly Stalled: {
    readonly topic?: string | undefined
    readonly partition?: number | undefined
    readonly offset?: number | undefined
  }
  /** A `consumeClaim` returned while its session was still running. */
  readonly ClaimReturned: { readonly topic: string; readonly partition: number }
  /** The call is not allowed now, such as a second `consume` or a `send` on a closed producer. */
  readonly InvalidState: object
  /** Offsets cannot be reset while the group has members. */
  readonly GroupNotEmpty: object
  /** Bytes from the broker do not decode. */
  readonly Corrupt: object
  /** The broker, a setting or a record format is beyond what this client can do. */
  readonly Unsupported: object
  /** The Confluent client or its native addon cannot be loaded. */
  readonly DriverMissing: object
  /** Anything else; `code` is librdkafka's or the broker's. */
  readonly Unknown: { readonly code?: number | undefined }
}

/** The name of a reason. */
export type Tag = keyof Details

/** Why an operation failed; `message` names the cause and the fix. */
export type Reason<T extends Tag = Tag> = {
  [K in T]: { readonly _tag: K; readonly message: string } & Details[K]
}[T]

const retryable: ReadonlySet<Tag> = new Set<Tag>([
  "Unreachable",
  "TimedOut",
  "Rebalancing",
  "TransactionAborted",
  "Overtaken"
])

/** The one error of this SDK; tell cases apart by `reason._tag`, or with `Effect.catchReason`. */
export class KafkaError extends Data.TaggedError("KafkaError")<{ readonly reason: Reason; readonly cause?: unknown }> {
  readonly [TypeId] = TypeId

  override get message(): string {
    return this.reason.message
  }

  /** Whether the same call may succeed later, with nothing changed. */
  get isRetryable(): boolean {
    return retryable.has(this.reason._tag)
  }
}

/** Makes an error from its reason, and from what caused it if that helps. */
export const make = (reason: Reason, cause?: unknown): KafkaError =>
  new KafkaError(cause === undefined ? { reason } : { reason, cause })

/** Whether a value is a `KafkaError`. */
export const isKafkaError = (value: unknown): value is KafkaError => Predicate.hasProperty(value, TypeId)
