/** Spans for handlers, by OpenTelemetry's messaging conventions. They hold no key, value or header. */
import * as Message from "@effect-sarama/core/Message"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Headers from "effect/http/Headers"
import * as HttpTraceContext from "effect/http/HttpTraceContext"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import type * as Tracer from "effect/Tracer"
import { CurrentGroup } from "./internal/currentGroup.ts"

type Input = Message.Message | ReadonlyArray<Message.Message>

const isBatch = (input: Input): input is ReadonlyArray<Message.Message> => Array.isArray(input)

const sendersOf = (messages: ReadonlyArray<Message.Message>): ReadonlyArray<Tracer.ExternalSpan> =>
  [...new Set(messages.map((message) => Message.header(message, "traceparent")?.toString()))].flatMap((traceparent) =>
    traceparent === undefined ? [] : Option.toArray(HttpTraceContext.w3c(Headers.fromRecordUnsafe({ traceparent })))
  )

const optionsOf = (input: Input, groupId: string | undefined): Tracer.SpanOptions => {
  const messages = isBatch(input) ? input : [input]
  const senders = sendersOf(messages)
  const parent = isBatch(input) ? undefined : senders[0]
  return {
    kind: "consumer",
    parent,
    // Otherwise every message would join the trace in which `consume` was called.
    root: parent === undefined,
    links: senders.map((span) => ({ span, attributes: {} })),
    captureStackTrace: false,
    attributes: {
      "messaging.system": "kafka",
      "messaging.operation.name": "process",
      "messaging.operation.type": "process",
      "messaging.destination.name": messages[0]?.topic,
      "messaging.destination.partition.id": String(messages[0]?.partition),
      ...(groupId !== undefined && { "messaging.consumer.group.name": groupId }),
      ...(isBatch(input)
        ? { "messaging.batch.message_count": input.length }
        : {
            "messaging.kafka.offset": input.offset,
            ...(input.value === null && { "messaging.kafka.message.tombstone": true })
          })
    }
  }
}

const annotateError = (cause: Cause.Cause<unknown>): Effect.Effect<void> => {
  if (Cause.hasInterruptsOnly(cause)) return Effect.void
  const error = Cause.squash(cause)
  const type = Predicate.hasProperty(error, "_tag") ? error._tag : error instanceof Error ? error.name : "_OTHER"
  return Effect.annotateCurrentSpan("error.type", type)
}

/** Runs each call of `f` in a `process` span: a child of its message's `traceparent`, or linked to those of its batch. */
export const traced =
  <In extends Input, Rest extends Array<unknown>, A, E, R>(f: (input: In, ...rest: Rest) => Effect.Effect<A, E, R>) =>
  (input: In, ...rest: Rest): Effect.Effect<A, E, Exclude<R, Tracer.ParentSpan>> =>
    CurrentGroup.use((groupId) => {
      const options = optionsOf(input, groupId)
      const name = `process ${String(options.attributes?.["messaging.destination.name"])}`
      return Effect.withSpan(
        Effect.onError(
          Effect.suspend(() => f(input, ...rest)),
          annotateError
        ),
        name,
        options
      )
    })
