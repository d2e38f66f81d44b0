import { RetryTopics } from "@effect-sarama/consumer"
import { Admin, type Message, Producer } from "@effect-sarama/core"
import { Clock, Effect } from "effect"
import type { World } from "./harness.ts"

export const declined = { _tag: "Declined" } as const

/** `RetryTopics` on the world's topic, whose messages fail on as many attempts as their value says. */
export const retrying = Effect.fnUntraced(function* (
  world: World,
  options: Partial<RetryTopics.Options<unknown, unknown>> & { readonly ensure?: boolean } = {}
) {
  const { ensure = true, ...rest } = options
  const attempts: Array<{ message: Message.Message; attempt: number; at: number }> = []
  const state = { isMended: false }
  const made = RetryTopics.make(
    (message, attempt) =>
      Effect.flatMap(Clock.currentTimeMillis, (at) => {
        attempts.push({ message, attempt, at })
        return attempt > Number(String(message.value)) || state.isMended ? Effect.void : Effect.fail(declined)
      }),
    { groupId: world.groupId, topics: [world.topic], delays: [200, 400], while: () => true, ...rest }
  )
  const withProducer = Effect.provideService(Producer.Producer, world.producer)
  if (ensure) yield* Effect.provideService(made.ensureTopics(), Admin.Admin, world.admin)
  return {
    attempts,
    state,
    made,
    retryTopic: (n: number) => `${world.topic}.${made.subscription.groupId}.retry-${n}`,
    /** Each attempt as "offset:attempt". */
    steps: () => attempts.map(({ attempt, message }) => `${message.offset}:${attempt}`),
    join: (group: Parameters<World["join"]>[1] = {}) =>
      withProducer(world.join(made.handler, { ...made.subscription, ...group })),
    redrive: withProducer(made.redrive()),
    write: (...values: ReadonlyArray<number>) =>
      world.producer.sendAll(values.map((value) => ({ ...world.at(0), value: `${value}` })))
  }
})
