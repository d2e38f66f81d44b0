// One partition, many calls at once: each account's payments keep their order, and a slow account holds up no other.
import { Handler } from "@effect-sarama/consumer"
import { Console, Effect } from "effect"
import { consumeToEnd, fill, run, temporaryTopic, unique } from "./support/demo.ts"

const pay = Handler.eachMessage(
  Effect.fnUntraced(function* (message) {
    const account = String(message.key)
    yield* Effect.sleep(account === "slow" ? "200 millis" : "10 millis")
    yield* Console.log(`${account}: payment ${String(message.value)}`)
  }),
  { ordering: "key", concurrency: 100 }
)

run(
  Effect.gen(function* () {
    const topic = yield* temporaryTopic(unique("payments"))
    yield* fill(
      topic,
      ["1", "2", "3"].flatMap((value) => ["slow", "ann", "bob"].map((key) => ({ key, value })))
    )
    yield* consumeToEnd(topic, pay)
  })
)
