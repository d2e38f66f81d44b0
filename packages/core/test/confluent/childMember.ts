import { Kafka } from "@effect-sarama/core"
import type * as Port from "@effect-sarama/core/Port"
import { Effect, Logger } from "effect"

const { brokers, ...options } = JSON.parse(process.argv[2]!) as Port.MemberOptions & { brokers: Array<string> }
const offsets = [{ topic: (options.topics as Array<string>)[0]!, partition: 0, offset: 0, metadata: "" }]

await Effect.gen(function* () {
  const member = yield* (yield* Kafka.Kafka).member({ ...options, rebalanceTimeoutMs: 30_000 })
  for (;;) {
    const { _tag } = yield* member.next
    if (_tag === "Down" || _tag === "Up") continue
    const outcome = yield* member
      .commit(offsets)
      .pipe(
        Effect.retry({ while: (error) => error.isRetryable }),
        Effect.match({ onSuccess: () => "committed", onFailure: (error) => error.reason._tag })
      )
    console.log(_tag, outcome)
  }
}).pipe(Effect.scoped, Effect.provide(Kafka.layer({ brokers })), Effect.provide(Logger.layer([])), Effect.runPromise)
