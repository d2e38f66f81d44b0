import type { Header, Message } from "@effect-sarama/core/Message"
import type { Batch } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"

const copyMessage = ({ topic, partition, offset, timestamp, key, value, headers }: Message): Message => ({
  topic,
  partition,
  offset,
  timestamp,
  key: key && Buffer.from(key),
  value: value && Buffer.from(value),
  headers: headers.map(([name, bytes]): Header => [name, Buffer.from(bytes)])
})

/** A batch that copies its messages when they are asked for, so that a handler which changes them changes only its own. */
export const copyOnDemand = ({ from, next, caughtUp, highWaterMark, count, bytes, messages }: Batch): Batch => ({
  from,
  next,
  caughtUp,
  highWaterMark,
  count,
  bytes,
  messages: Effect.map(messages, (originals) => originals.map(copyMessage))
})
