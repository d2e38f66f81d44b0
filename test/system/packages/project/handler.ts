import { Handler } from "@effect-sarama/consumer"
import type { Message } from "@effect-sarama/core"
import { Console } from "effect"

export const handler = Handler.eachMessage((message: Message.Message) =>
  Console.log(`handled ${String(message.value)}`)
)
