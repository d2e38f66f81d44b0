import type { Header, Message } from "@effect-sarama/core/Message"
import type { Batch } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"

const copyMessage = (message: Message): Message => ({
  ...message,
  key: message.key && Buffer.from(message.key),
  value: message.value && Buffer.from(message.value),
  headers: message.headers.map(([name, bytes]): Header => [name, Buffer.from(bytes)])
})

/** A batch that copies its messages when they are asked for, so that a handler which changes them changes only its own. */
export const copyOnDemand = (batch: Batch): Batch => ({
  ...batch,
  messages: Effect.map(batch.messages, (originals) => originals.map(copyMessage))
})
