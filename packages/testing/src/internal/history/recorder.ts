import * as ConsumerGroup from "@effect-sarama/consumer/ConsumerGroup"
import type { GroupEvent } from "@effect-sarama/consumer/GroupEvent"
import { Observer } from "@effect-sarama/consumer/internal/shared/observer"
import type { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { PartitionOffset } from "@effect-sarama/core/Partition"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Scheduler from "effect/Scheduler"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import type { MemberFact, Recording } from "./entries.ts"

type Note = (fact: MemberFact) => void

const CurrentNote = Context.Reference<Note | undefined>("@effect-sarama/testing/History/Note", {
  defaultValue: () => undefined
})

export const finished = (messages: PartitionOffset | Iterable<PartitionOffset>): Effect.Effect<void> =>
  Effect.withFiber((fiber) => {
    const note = fiber.getRef(CurrentNote)
    for (const { topic, partition, offset } of Symbol.iterator in messages ? messages : [messages]) {
      note?.({ _tag: "Finished", topic, partition, offset })
    }
    return Effect.void
  })

const factOf = (event: GroupEvent): MemberFact | undefined => {
  switch (event._tag) {
    case "Committed":
    case "Sought":
      return event
    case "OffsetReset":
      return { _tag: event._tag, topic: event.topic, partition: event.partition, offset: event.to, from: event.from }
    case "CommitFailed":
      return { _tag: event._tag, reason: event.error.reason._tag }
    case "SessionEnded": {
      const { _tag, cause, clean, drained, sessionId } = event
      return { _tag, session: sessionId, cause: cause._tag, drained, clean }
    }
    case "Joined":
    case "Lost":
    case "Down":
    case "Up":
    case "Left":
      return { _tag: event._tag }
    default:
      return undefined
  }
}

const monotonicMillis = (): number => Number(process.hrtime.bigint()) / 1e6

export const record = (
  options: ConsumerGroup.Options,
  { member, now = monotonicMillis, write }: Recording
): Effect.Effect<ConsumerGroup.ConsumerGroup, KafkaError, Kafka | Scope.Scope> =>
  Effect.gen(function* () {
    const note: Note = (fact) => write({ at: now(), member, ...fact })
    let listener: Fiber.Fiber<void> | undefined
    // Added before the group's own finalizer, which ends the events, so that it runs after it.
    yield* Effect.addFinalizer(() => (listener === undefined ? Effect.void : Fiber.join(listener)))
    const group = yield* ConsumerGroup.make(options)
    const listen = Stream.runForEachArray(group.events, (events) =>
      Effect.sync(() => {
        for (const fact of events.map(factOf)) if (fact !== undefined) note(fact)
      })
    )
    // Without a yield it has subscribed by the time that the fork returns.
    listener = yield* Effect.forkDetach(Effect.provideService(listen, Scheduler.PreventSchedulerYield, true), {
      startImmediately: true
    })
    return {
      ...group,
      consume: (topics, handler) =>
        group
          .consume(topics, handler)
          .pipe(Effect.provideService(Observer, note), Effect.provideService(CurrentNote, note))
    }
  })
