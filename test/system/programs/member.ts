// A member that never calls process.exit, so the process ends only if nothing is left open.
// Usage: member.ts <group> <topic> <options as JSON> <fail | hang | work>
import { ConsumerGroup, Handler } from "@effect-sarama/consumer"
import { Kafka } from "@effect-sarama/core"
import { Console, Effect, Fiber, Stream } from "effect"

const [groupId = "", topic = "", options = "{}", mode] = process.argv.slice(2)

const handler = Handler.eachMessage(
  ({ offset }) => {
    if (offset === 3 && mode === "fail") return Effect.fail("declined")
    if (offset === 3 && mode === "hang") return Effect.andThen(Console.log("hanging"), Effect.never)
    return Effect.delay(Console.log(`handled ${offset}`), 2)
  },
  { ordering: "none", concurrency: 4 }
)

const fiber = Effect.gen(function* () {
  const group = yield* ConsumerGroup.make({ groupId, ...JSON.parse(options) })
  yield* Effect.forkScoped(Stream.runForEach(group.events, (event) => Console.log(event._tag)))
  yield* group.consume(topic, handler)
}).pipe(Effect.scoped, Effect.provide(Kafka.layerConfig()), Effect.runFork)

process.once("SIGTERM", () => fiber.interruptUnsafe())
console.log("started")
console.log(`ended: ${String(await Effect.runPromise(Fiber.await(fiber)))}`)
