// Mark, commit, then work: a crash may lose the message in hand, but nothing is ever done twice.
import { Handler } from "@effect-sarama/consumer"
import { Console, Effect, Stream } from "effect"
import { consumeToEnd, fill, run, temporaryTopic, unique } from "./support/demo.ts"

const notify = Handler.perPartition({
  consumeClaim: (session, claim) =>
    Stream.runForEach(
      claim.messages,
      Effect.fnUntraced(function* (message) {
        yield* session.markMessage(message)
        // It returns once the broker has the offset, and fails if the partition has become another member's.
        yield* session.commit
        yield* Console.log(`texted ${String(message.value)}`)
      })
    )
})

run(
  Effect.gen(function* () {
    const topic = yield* temporaryTopic(unique("reminders"))
    yield* fill(topic, [{ value: "Ann" }, { value: "Bob" }])
    yield* consumeToEnd(topic, notify)
  })
)
