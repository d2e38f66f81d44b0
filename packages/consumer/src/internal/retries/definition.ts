/** The handler of `RetryTopics`: `eachMessage` on each topic, with a failure sent on to the next. */
import { isKafkaError, type KafkaError } from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import * as Partition from "@effect-sarama/core/Partition"
import { Producer } from "@effect-sarama/core/Producer"
import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Metric from "effect/Metric"
import * as DeadLetter from "../../DeadLetter.ts"
import { routed } from "../handlers/byTopic.ts"
import type { Call } from "../handlers/calls.ts"
import type { Definition } from "../handlers/definition.ts"
import { eachMessageWith } from "../handlers/pool.ts"
import type { Pooling } from "../handlers/pooling.ts"
import * as OriginHeaders from "../originHeaders.ts"
import { persist } from "../retry.ts"
import * as Copies from "./copies.ts"
import type { Settings } from "./settings.ts"
import * as Topics from "./topics.ts"

const retried = Metric.counter("kafka_consumer_retries_total", {
  description: "Messages written to a retry topic",
  incremental: true
})

// The due time is by the wall clock, which may be stepped during a sleep.
const sleepUntil = (dueAt: number): Effect.Effect<void> =>
  Effect.flatMap(Clock.currentTimeMillis, (now) =>
    now >= dueAt ? Effect.void : Effect.andThen(Effect.sleep(Math.min(dueAt - now, 60_000)), sleepUntil(dueAt))
  )

// An outage must not stop the consumer. These attempts count towards `stallTimeout`.
const keepSending = <A>(send: Effect.Effect<A, KafkaError, Producer>) =>
  persist("write a message that has failed", send, (error) => !error.isRetryable)

export const definitionOf = <E, E2, R>(
  settings: Settings,
  pooling: Pooling | undefined,
  user: {
    readonly f: (message: Message, attempt: number) => Effect.Effect<unknown, E, R>
    readonly before: Call<Message, E2, R> | undefined
    readonly accepts: (error: E) => boolean | Effect.Effect<boolean>
  }
): Definition<E | E2 | KafkaError, R | Producer> => {
  type Failure = E | E2 | KafkaError
  const { delaysMs, groupId, routes } = settings
  const { accepts, before, f } = user
  const eachMessage = eachMessageWith(pooling)<Failure, R | Producer>

  /** Succeeds once the broker has the copy. */
  const sendOn = Effect.fnUntraced(function* (
    message: Message,
    cause: Cause.Cause<Failure>,
    to: string | undefined,
    delayMs: number
  ) {
    // Calls that a failure has interrupted, as under `Effect.all`, are no failures of their own.
    const reasons = cause.reasons.filter((reason) => reason._tag !== "Interrupt")
    for (const reason of reasons) {
      const answer = reason._tag === "Fail" && accepts(reason.error as E)
      if (!(Effect.isEffect(answer) ? yield* answer : answer)) return yield* Effect.failCause(cause)
    }
    if (reasons.length === 0) return yield* Effect.failCause(cause)
    if (to === undefined) return yield* keepSending(DeadLetter.send(message, cause))
    const why = { groupId, ...OriginHeaders.describe(cause) }
    const copy = Copies.copyOf(message, to, why, Math.ceil(yield* Clock.currentTimeMillis) + delayMs)
    yield* keepSending(Producer.use((producer) => producer.send(copy)))
    yield* Metric.update(Metric.withAttributes(retried, { group: groupId, topic: message.topic }), 1)
    yield* Effect.logDebug(`Offset ${message.offset} of ${Partition.label(message)} (${why.errorTag}) waits in ${to}.`)
  })

  // A copy gets past `before` only if it can be read.
  const originalOf = (copy: Message) => (Copies.read(copy) as { original: Message }).original

  const definitions = new Map<string, Definition<Failure, R | Producer>>()
  for (const { retries, source } of routes) {
    definitions.set(
      source,
      eachMessage({
        before,
        f: (message) => f(message, 1),
        recover: (message, cause) => sendOn(message, cause, retries[0], delaysMs[0]!)
      })
    )
    retries.forEach((topic, index) => {
      const definition = eachMessage({
        before: (copy) => {
          const found = Copies.read(copy)
          if (isKafkaError(found)) return Effect.fail(found)
          return Effect.flatMap(sleepUntil(found.dueAt), () => before?.(found.original) ?? Effect.void)
        },
        f: (copy) => f(originalOf(copy), index + 2),
        recover: (copy, cause) => sendOn(originalOf(copy), cause, retries[index + 1], delaysMs[index + 1]!)
      })
      definitions.set(topic, { ...definition, initialOffset: "earliest" })
    })
  }
  const all = routed(definitions)
  return { ...all, checkMember: (member) => Effect.andThen(Topics.check(settings, member), all.checkMember!(member)) }
}
