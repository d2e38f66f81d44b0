import type { Isolation } from "@effect-sarama/core/Message"
import type * as Duration from "effect/Duration"
import type { OffsetPolicy } from "../partition/fetchSettings.ts"

/** Topic names, as a list or separated by commas, or a pattern that also takes topics created later. */
export type Topics = ReadonlyArray<string> | string | RegExp

/** The options that every protocol has. */
export interface CommonOptions {
  readonly groupId: string
  /** Makes the member static: it can restart within its session timeout without a rebalance. */
  readonly instanceId?: string | undefined
  /** With no committed offset; `"earliest"` by default. */
  readonly initialOffset?: OffsetPolicy | undefined
  /** When unread messages were deleted, the log was cut or the topic was made again; `"fail"` by default. */
  readonly outOfRange?: OffsetPolicy | undefined
  /** How often marks are committed; 1 second by default. They are committed when a session ends in any case. */
  readonly autoCommit?: Duration.Input | false | undefined
  /** How long running work may go on once its session ends; 10 seconds by default. */
  readonly drainTimeout?: Duration.Input | undefined
  /** How long interrupted work, and then `cleanup`, may each take; 10 seconds by default. */
  readonly cleanupTimeout?: Duration.Input | undefined
  /** How long a commit is retried; 20 seconds by default. */
  readonly commitTimeout?: Duration.Input | undefined
  /** How long a handler may go without progress; 5 minutes by default, and may be infinite. */
  readonly stallTimeout?: Duration.Input | undefined
  /** What the member may buffer, the driver's queue included; 64 MiB by default. */
  readonly maxBufferBytes?: number | undefined
  /** The most messages in one of `claim.batches`; 500 by default. */
  readonly maxBatchSize?: number | undefined
  /** How long the broker holds a fetch that finds less than `minBytes`; 500 ms by default. */
  readonly maxWait?: Duration.Input | undefined
  /** 1 by default. */
  readonly minBytes?: number | undefined
  /** The most that one fetch asks of one partition; 1 MiB by default. */
  readonly partitionFetchBytes?: number | undefined
  /** `"read_committed"` by default. */
  readonly isolation?: Isolation | undefined
}

/** The classic protocol, under which `"range"` and `"roundrobin"` are eager. */
export interface ClassicOptions extends CommonOptions {
  readonly protocol?: "classic" | undefined
  /** `"cooperative-sticky"` by default. */
  readonly assignor?: "cooperative-sticky" | "range" | "roundrobin" | undefined
  /** How long the group waits for a silent member; 45 seconds by default. */
  readonly sessionTimeout?: Duration.Input | undefined
  /** A third of `sessionTimeout` by default, and at most 3 seconds. */
  readonly heartbeatInterval?: Duration.Input | undefined
}

/** The protocol of KIP-848, under which the broker assigns partitions and sets the timeouts. */
export interface ConsumerProtocolOptions extends CommonOptions {
  readonly protocol: "consumer"
  /** `"uniform"` by default. */
  readonly assignor?: "uniform" | "range" | undefined
  readonly sessionTimeout?: undefined
  readonly heartbeatInterval?: undefined
}

/** Settings of a member. */
export type Options = ClassicOptions | ConsumerProtocolOptions
