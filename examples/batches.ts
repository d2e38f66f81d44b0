// Messages in batches of up to 100, each of which waits at most 200 ms to fill.
import { Handler } from "@effect-sarama/consumer"
import { Array, Console, Effect } from "effect"
import { consumeToEnd, fill, run, temporaryTopic, unique } from "./support/demo.ts"

const index = Handler.eachBatch(
  (messages) => Console.log(`indexed ${messages.length} clicks from offset ${messages[0].offset}`),
  { maxSize: 100, maxWait: "200 millis" }
)

run(
  Effect.gen(function* () {
    const topic = yield* temporaryTopic(unique("clicks"))
    yield* fill(topic, Array.replicate({ value: "click" }, 250))
    yield* consumeToEnd(topic, index)
  })
)
