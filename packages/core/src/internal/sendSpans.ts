/** The span of a send, by OpenTelemetry's messaging conventions. */
import * as Effect from "effect/Effect"
import * as HttpTraceContext from "effect/http/HttpTraceContext"
import type { PartitionOffset } from "../Partition.ts"
import type { Io, OutgoingRecord, Producer } from "../Port.ts"

// A record that is passed on, as a dead letter is, keeps the trace in which it was made.
const withTraceparent = (record: OutgoingRecord, traceparent: Buffer): OutgoingRecord =>
  record.headers.some(([name]) => name === "traceparent")
    ? record
    : { ...record, headers: [...record.headers, ["traceparent", traceparent]] }

/** Makes each `send` a span, which its records name in a `traceparent` header. */
export const traced =
  (send: Producer["send"]) =>
  (records: ReadonlyArray<OutgoingRecord>): Io<ReadonlyArray<PartitionOffset>> => {
    const topic = records.every((record) => record.topic === records[0]!.topic) ? records[0]?.topic : undefined
    const attributes = {
      "messaging.system": "kafka",
      "messaging.operation.name": "send",
      "messaging.operation.type": "send",
      ...(topic !== undefined && { "messaging.destination.name": topic }),
      ...(records.length > 1 && { "messaging.batch.message_count": records.length })
    }
    return Effect.useSpan(topic === undefined ? "send" : `send ${topic}`, { kind: "producer", attributes }, (span) => {
      const text = HttpTraceContext.toHeaders(span)["traceparent"]
      const header = text === undefined ? undefined : Buffer.from(text)
      return send(header === undefined ? records : records.map((record) => withTraceparent(record, header))).pipe(
        Effect.tapError((error) => Effect.sync(() => span.attribute("error.type", error.reason._tag))),
        Effect.map((places) => {
          if (places.length === 1) {
            span.attribute("messaging.destination.partition.id", String(places[0]!.partition))
            span.attribute("messaging.kafka.offset", places[0]!.offset)
          }
          return places
        })
      )
    })
  }
