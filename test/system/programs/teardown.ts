// A service on a cluster in memory, which ends as the manual's does.
// Usage: teardown.ts <work | fail | failInCleanup>
import { ConsumerGroup, Consumers, Handler } from "@effect-sarama/consumer"
import { TestKafka } from "@effect-sarama/testing"
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import * as Console from "effect/Console"
import * as Effect from "effect/Effect"

const [mode] = process.argv.slice(2)

const handler = Handler.make({
  consumeClaim: (session) =>
    mode === "fail" ? Effect.fail("declined") : Effect.andThen(Console.log("running"), session.done),
  cleanup: () => (mode === "failInCleanup" ? Effect.fail("declined") : Console.log("cleaned up"))
})

Consumers.launch(ConsumerGroup.serve({ groupId: "billing", topics: ["orders"] }, handler)).pipe(
  Effect.provide(TestKafka.layer({ topics: { orders: 1 } })),
  NodeRuntime.runMain({ teardown: Consumers.teardown })
)
