import type { Isolation } from "@effect-sarama/core/Message"
import * as Check from "@effect-sarama/core/internal/shared/check"
import { Kafka } from "@effect-sarama/core/Kafka"
import type * as KafkaError from "@effect-sarama/core/KafkaError"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Io } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import * as Scope from "effect/Scope"
import type * as Stream from "effect/Stream"
import { Consumers } from "./Consumers.ts"
import type { GroupEvent } from "./GroupEvent.ts"
import type { Handler } from "./Handler.ts"
import { Broadcast } from "./internal/broadcast.ts"
import { consume } from "./internal/consume.ts"
import { stopAll } from "./internal/fibers.ts"
import type { LiveMember } from "./internal/member.ts"
import { Pauses } from "./internal/pauses.ts"
import { settingsOf, topicsOf } from "./internal/settings.ts"
import type { MemberState, Status } from "./Status.ts"

/** Topic names, as a list or separated by commas, or a pattern that also takes topics created later. */
export type Topics = ReadonlyArray<string> | string | RegExp

/** One member of a consumer group. */
export interface ConsumerGroup {
  readonly groupId: string
  /**
   * Joins the group and runs the handler until interrupted or failed, through any number of rebalances and outages.
   * Each session goes:
   *
   * 1. `setup`;
   * 2. one `consumeClaim` for each claim, concurrently, until the session ends;
   * 3. `cleanup`, after all of them and their finalizers;
   * 4. the commit of the marks;
   * 5. the release of the partitions.
   */
  readonly consume: <E, R>(topics: Topics, handler: Handler<E, R>) => Effect.Effect<never, E | KafkaError.KafkaError, R>
  /** Holds back these partitions' messages, now and whenever the member owns them. */
  readonly pause: (partitions: Iterable<TopicPartition>) => Io<void>
  readonly resume: (partitions: Iterable<TopicPartition>) => Io<void>
  /** Holds back every partition, including those gained later. */
  readonly pauseAll: Effect.Effect<void>
  readonly resumeAll: Effect.Effect<void>
  readonly status: Effect.Effect<Status>
  /** Events from the moment that the stream runs; a subscriber 4,096 behind loses the oldest. */
  readonly events: Stream.Stream<GroupEvent>
}

/** Where to read when there is no usable offset. */
export type OffsetPolicy = "earliest" | "latest" | "fail"

/** The options that every protocol has. */
export interface CommonOptions {
  readonly groupId: string
  /** Makes the member static: it can restart within its session timeout without a rebalance. */
  readonly instanceId?: string | undefined
  /** With no committed offset; `"earliest"` by default. */
  readonly initialOffset?: OffsetPolicy | undefined
  /** When unread messages were deleted or the log was cut; `"fail"` by default. */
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
  /** How long the group waits for a silent member; 10 seconds by default. */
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

const checkHandler = (handler: Handler<unknown, unknown>): void => {
  if (!Effect.isEffect(handler?.build)) {
    throw Check.invalid("handler", "must come from Handler.make, Handler.perPartition, Handler.eachMessage or the like")
  }
}

/** Makes a member, which joins when `consume` is called; closing its Scope stops it cleanly. */
export const make = (options: Options): Effect.Effect<ConsumerGroup, KafkaError.KafkaError, Kafka | Scope.Scope> =>
  Effect.gen(function* () {
    const settings = yield* Check.run(() => settingsOf(options))
    const kafka = yield* Kafka
    const { groupId } = settings
    const events = new Broadcast<GroupEvent>()
    const pauses = new Pauses()
    let live: LiveMember | undefined
    let state: MemberState = "idle"

    yield* Effect.addFinalizer(() => Effect.sync(() => events.end()))
    const scope = yield* Scope.fork(yield* Effect.scope)

    const start = Effect.fnUntraced(function* <E, R>(topics: Topics, handler: Handler<E, R>) {
      const subscription = yield* Check.run(() => (checkHandler(handler), topicsOf(topics)))
      if (scope.state._tag === "Closed") {
        return yield* Check.invalidState("The group is closed. Call consume inside the Scope that made it.")
      }
      if (state === "joining") {
        return yield* Check.invalidState("consume is already running. Make another group for a second member.")
      }
      state = "joining"
      const member = consume({
        kafka,
        settings,
        topics: subscription,
        handler,
        isPaused: (of) => pauses.has(of),
        publish: (event) => events.publish(event),
        onJoining: (joining) => (live = joining)
      }) as Effect.Effect<never, E | KafkaError.KafkaError, R>
      const fiber = yield* Effect.forkIn(member, scope)
      fiber.addObserver((exit) => {
        live = undefined
        state = Exit.isFailure(exit) && !Cause.hasInterruptsOnly(exit.cause) ? "failed" : "stopped"
      })
      return fiber
    })

    const changePauses = (change: () => void): void => {
      change()
      live?.followPause()
    }
    const setPaused = (paused: boolean) => (partitions: Iterable<TopicPartition>) =>
      Check.run(() => changePauses(() => pauses.set(partitionsOf(partitions), paused)))

    return {
      groupId,
      consume: (topics, handler) =>
        Effect.acquireUseRelease(start(topics, handler), Fiber.join, (fiber, exit) =>
          Exit.hasFails(exit) || Exit.hasDies(exit) ? Effect.void : stopAll([fiber])
        ),
      pause: setPaused(true),
      resume: setPaused(false),
      pauseAll: Effect.sync(() => changePauses(() => pauses.setAll(true))),
      resumeAll: Effect.sync(() => changePauses(() => pauses.setAll(false))),
      status: Effect.sync(() => ({ groupId, state: live?.state ?? state, claims: live?.claims ?? [] })),
      events: events.stream
    }
  })

const partitionsOf = (partitions: Iterable<TopicPartition>): ReadonlyArray<TopicPartition> =>
  Check.list("partitions", partitions).map((of, index) => Check.topicPartition(`partitions[${index}]`, of))

/** A Layer that runs one member under `Consumers.launch`, which fails when the member does. */
export const serve = <E, R>(
  options: Options & { readonly topics: Topics },
  handler: Handler<E, R>
): Layer.Layer<never, E | KafkaError.KafkaError, Consumers | Kafka | R> =>
  Layer.effectDiscard(
    Effect.gen(function* () {
      const { topics, ...groupOptions } = options
      const consumers = yield* Consumers
      const group = yield* make(groupOptions)
      yield* consumers.run(group, group.consume(topics, handler))
    })
  )
