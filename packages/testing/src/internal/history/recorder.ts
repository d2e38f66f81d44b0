import type { Claim } from "@effect-sarama/consumer/Claim"
import * as ConsumerGroup from "@effect-sarama/consumer/ConsumerGroup"
import type { GroupEvent } from "@effect-sarama/consumer/GroupEvent"
import type { Handler, Lifecycle } from "@effect-sarama/consumer/Handler"
import type { Session } from "@effect-sarama/consumer/Session"
import type { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import type { PartitionOffset, TopicPartition } from "@effect-sarama/core/Partition"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Scheduler from "effect/Scheduler"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import type { MemberFact, Recording } from "../../History.ts"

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

const watchSession = (session: Session, note: Note): Session => {
  // Noted first: the process may die at any point after the call has taken effect.
  const before = <A, E>(_tag: "Marked" | "Seeking", of: TopicPartition, offset: number, call: Effect.Effect<A, E>) =>
    Effect.suspend(() => {
      note({ _tag, topic: of.topic, partition: of.partition, offset })
      return call
    })
  const markMessage = (message: Message, metadata?: string) =>
    before("Marked", message, message.offset + 1, session.markMessage(message, metadata))
  return {
    ...session,
    markMessage: markMessage as Session["markMessage"],
    markOffset: (of, next, metadata) => before("Marked", of, next, session.markOffset(of, next, metadata)),
    seek: (of, to) => before("Seeking", of, typeof to === "number" ? to : 0, session.seek(of, to)),
    addToTransaction: (producer, message) =>
      before("Marked", message, message.offset + 1, session.addToTransaction(producer, message))
  }
}

const watchClaim = (claim: Claim, note: Note): Claim => {
  const { topic, partition } = claim
  const watch = <A>(stream: Stream.Stream<A>, offsetsOf: (element: A) => ReadonlyArray<number>): Stream.Stream<A> =>
    Stream.suspend(() => {
      note({ _tag: "Reading", topic, partition })
      return Stream.map(stream, (element) => {
        note({ _tag: "Delivered", topic, partition, offsets: offsetsOf(element) })
        return element
      })
    })
  const watchBatches = (stream: Claim["batches"]) => watch(stream, (batch) => batch.map(({ offset }) => offset))
  return {
    ...claim,
    get highWaterMark() {
      return claim.highWaterMark
    },
    messages: watch(claim.messages, ({ offset }) => [offset]),
    batches: watchBatches(claim.batches),
    batchesOf: (options) => watchBatches(claim.batchesOf(options))
  }
}

interface Watched {
  readonly session: Session
  readonly state: unknown
}

const watchLifecycle = <E, R>(lifecycle: Lifecycle<unknown, E, R>, note: Note): Lifecycle<Watched, E, R> => ({
  setup: Effect.fnUntraced(function* (bare) {
    const { claims, id } = bare
    const session = watchSession(bare, note)
    yield* bracket(note, { _tag: "Opened", session: id, claims }, { _tag: "Closed", session: id })
    const state = lifecycle.setup === undefined ? undefined : yield* lifecycle.setup(session)
    note({ _tag: "SetUp", session: id })
    return { session, state }
  }),
  consumeClaim: (_, claim, { session, state }) => {
    const place = { session: session.id, topic: claim.topic, partition: claim.partition }
    return Effect.flatMap(
      bracket(note, { _tag: "ClaimStarted", ...place, offset: claim.initialOffset }, { _tag: "ClaimEnded", ...place }),
      () => lifecycle.consumeClaim(session, watchClaim(claim, note), state)
    )
  },
  cleanup: (_, { session, state }) => {
    note({ _tag: "CleaningUp", session: session.id })
    return lifecycle.cleanup === undefined ? Effect.void : lifecycle.cleanup(session, state)
  }
})

const bracket = (note: Note, first: MemberFact, last: MemberFact): Effect.Effect<void, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.sync(() => note(first)),
    () => Effect.sync(() => note(last))
  )

// What is no handler goes through as it is, for `consume` to refuse.
const watchHandler = <E, R>(handler: Handler<E, R>, note: Note): Handler<E, R> =>
  Effect.isEffect(handler?.build)
    ? { build: Effect.map(handler.build, (built) => ({ ...built, lifecycle: watchLifecycle(built.lifecycle, note) })) }
    : handler

const factOf = (event: GroupEvent): MemberFact | undefined => {
  switch (event._tag) {
    case "Committed":
    case "Sought":
      return event
    case "OffsetReset":
      return { _tag: event._tag, topic: event.topic, partition: event.partition, offset: event.to }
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
        Effect.provideService(group.consume(topics, watchHandler(handler, note)), CurrentNote, note)
    }
  })
