import * as Check from "@effect-sarama/core/internal/shared/check"
import { Kafka } from "@effect-sarama/core/Kafka"
import type * as KafkaError from "@effect-sarama/core/KafkaError"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Io } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Scope from "effect/Scope"
import type * as Stream from "effect/Stream"
import type { GroupEvent } from "../../GroupEvent.ts"
import type { MemberState, Status } from "../../Status.ts"
import { stopAll } from "../fibers.ts"
import { buildOf, type Opaque as Handler } from "../handlers/definition.ts"
import { Broadcast } from "./broadcast.ts"
import { consume } from "./consume.ts"
import type { LiveMember } from "./member.ts"
import { makeMeters, type Meters } from "./meters.ts"
import type { Options, Topics } from "./options.ts"
import { Pauses } from "./pauses.ts"
import { settingsOf, topicsOf } from "./settings.ts"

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

export const make = (options: Options): Effect.Effect<ConsumerGroup, KafkaError.KafkaError, Kafka | Scope.Scope> =>
  Effect.gen(function* () {
    const settings = yield* Check.run(() => settingsOf(options))
    const kafka = yield* Kafka
    const { groupId } = settings
    const events = new Broadcast<GroupEvent>()
    const pauses = new Pauses()
    let live: LiveMember | undefined
    let meters: Meters | undefined
    let state: MemberState = "idle"

    yield* Effect.addFinalizer(() => Effect.sync(() => (events.end(), meters?.state("idle"))))
    const scope = yield* Scope.fork(yield* Effect.scope)

    const start = Effect.fnUntraced(function* <E, R>(topics: Topics, handler: Handler<E, R>) {
      const [build, subscription] = yield* Check.run(() => [buildOf(handler), topicsOf(topics)] as const)
      const context = yield* Effect.context()
      if (scope.state._tag === "Closed") {
        return yield* Check.invalidState("The group is closed. Call consume inside the Scope that made it.")
      }
      if (state === "joining") {
        return yield* Check.invalidState("consume is already running. Make another group for a second member.")
      }
      meters ??= makeMeters(groupId, context)
      meters.state((state = "joining"))
      const member = consume({
        kafka,
        settings,
        topics: subscription,
        build,
        meters,
        isPaused: (of) => pauses.has(of),
        publish: (event) => events.publish(event),
        onJoining: (joining) => (live = joining)
      }) as Effect.Effect<never, E | KafkaError.KafkaError, R>
      const fiber = yield* Effect.forkIn(member, scope)
      fiber.addObserver((exit) => {
        live = undefined
        state = Exit.isFailure(exit) && !Cause.hasInterruptsOnly(exit.cause) ? "failed" : "stopped"
        meters?.state(state)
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
