import { Consumer, type Message } from "@platformatic/kafka"
import { type Modes, weighHeader } from "../tally.ts"

/** `data` events, which are quicker than its async iterator. */
export const modes: Modes = {
  events: async ({ broker, config, groupId, topic }, tally) => {
    const handle = tally.handler<Message>(({ headers }) => {
      let weight = 0
      for (const [name, value] of headers) weight += weighHeader(name, value)
      return weight
    })
    const consumer = new Consumer({ clientId: "bench", groupId, bootstrapBrokers: [broker], ...config })
    const stream = await consumer.consume({ topics: [topic], mode: "earliest" })
    stream.on("data", (message) => handle(message.partition, message))
  }
}
