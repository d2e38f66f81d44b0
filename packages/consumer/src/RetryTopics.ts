/** Retries that hold up no partition: a failed message waits on a topic of its own, and so gives up its order. */
import type { Admin } from "@effect-sarama/core/Admin"
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import type { Producer } from "@effect-sarama/core/Producer"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { EachMessageOptions, Handler } from "./Handler.ts"
import { beforeOf } from "./internal/handlers/calls.ts"
import { checkFunction } from "./internal/handlers/checks.ts"
import { type Build, handlerOf } from "./internal/handlers/definition.ts"
import { poolingOf, poolOptionNames } from "./internal/handlers/pooling.ts"
import * as OriginHeaders from "./internal/originHeaders.ts"
import { type Counts, redrive } from "./internal/reading/redrive.ts"
import { copyOf } from "./internal/retries/copies.ts"
import { definitionOf } from "./internal/retries/definition.ts"
import { settingsOf } from "./internal/retries/settings.ts"
import * as Topics from "./internal/retries/topics.ts"

/** The shape of the topics that `ensureTopics` makes. */
export type { TopicOptions } from "./internal/retries/topics.ts"

/** Settings of `make`, with those of `Handler.eachMessage`. */
export interface Options<E, E2 = never, R2 = never> extends EachMessageOptions<E2, R2> {
  readonly groupId: string
  /** Names, as a list or separated by commas. */
  readonly topics: ReadonlyArray<string> | string
  /** The wait before each further attempt. A message that fails after the last is dead-lettered. */
  readonly delays: ReadonlyArray<Duration.Input>
  /** Which failures are tried again. Any other stops the consumer. */
  readonly while: (error: E) => boolean | Effect.Effect<boolean>
}

/** A handler with its retry topics. Bad options fail each of its parts with `InvalidConfig`. */
export interface RetryTopics<E = never, R = never> {
  /** The group, with the source topics and their retry topics. */
  readonly subscription: { readonly groupId: string; readonly topics: ReadonlyArray<string> }
  readonly handler: Handler<E | KafkaError, R | Producer>
  /** Makes the retry and dead-letter topics that do not exist yet. */
  readonly ensureTopics: (options?: Topics.TopicOptions) => Effect.Effect<void, KafkaError, Admin>
  /** Sends this group's dead letters, each once, to its first retry topic, due now. */
  readonly redrive: () => Effect.Effect<Counts, KafkaError, Kafka | Producer>
}

/** `f` gets the original message on every attempt, which counts from 1. */
export const make = <E, R, E2 = never, R2 = never>(
  f: (message: Message, attempt: number) => Effect.Effect<any, E, R>,
  options: Options<NoInfer<E>, E2, R2>
): RetryTopics<E | E2, Exclude<R | R2, Scope.Scope>> => {
  const checked = Effect.runSyncExit(
    Check.run(() => {
      const names = ["groupId", "topics", "delays", "while", ...poolOptionNames, "before"]
      Check.options("RetryTopics options", options, names)
      if (typeof options.while !== "function") {
        throw Check.expected("while", "a function that says which errors are tried again", options.while)
      }
      const calls = { f: checkFunction("f", f), before: beforeOf(options.before), accepts: options.while }
      return { ...settingsOf(options), calls, pooling: poolingOf(options) }
    })
  )
  const topics =
    checked._tag === "Success"
      ? checked.value.routes.flatMap(({ retries, source }) => [source, ...retries])
      : (options?.topics as ReadonlyArray<string>)
  return {
    subscription: { groupId: options?.groupId, topics },
    handler: handlerOf(
      Effect.map(checked, (it) => definitionOf<E, E2, R | R2>(it, it.pooling, it.calls)) as Build<
        E | E2,
        Exclude<R | R2, Scope.Scope> | Producer
      >
    ),
    ensureTopics: (shape = {}) => Effect.flatMap(checked, (settings) => Topics.ensure(settings, shape)),
    redrive: Effect.fnUntraced(function* () {
      const { groupId, routes } = yield* checked
      const total = { copied: 0, skipped: 0 }
      for (const { deadLetters, retries, source } of routes) {
        const { copied, skipped } = yield* redrive(deadLetters, `${groupId}.redrive.${source}`, (letter, now) => {
          const { origin, original } = OriginHeaders.restore(OriginHeaders.deadLetterNames, letter) ?? {}
          const isOurs = origin?.groupId === groupId && origin.topic === source
          return isOurs ? copyOf(original!, retries[0]!, origin, now) : undefined
        })
        total.copied += copied
        total.skipped += skipped
      }
      return total
    })
  }
}
