import { ConsumerGroup, Handler, RetryTopics, TopicReader } from "@effect-sarama/consumer"
import { Admin, Codec, Kafka, type Message, Producer, Topic } from "@effect-sarama/core"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import * as Schema from "effect/Schema"
import type * as Scope from "effect/Scope"
import * as Stream from "effect/Stream"
import { samplesOf } from "../records.ts"
import { cycle, sleepMs } from "../shapes.ts"
import { type Job, type Modes, producerWindow, type Tally, weigh, weighHeader } from "../tally.ts"

interface Calls {
  readonly one: (message: Message.Message) => Effect.Effect<unknown, unknown>
  readonly many: (messages: ReadonlyArray<Message.Message>) => Effect.Effect<unknown, unknown>
}

const callsOf = ({ topic, work }: Job, tally: Tally): Calls => {
  const handle = tally.handler<Message.Message>(({ headers }) => {
    let weight = 0
    for (const [name, value] of headers) weight += weighHeader(name, value)
    return weight
  })
  const oneByOne = (one: Calls["one"]): Calls => ({ one, many: (all) => Effect.forEach(all, one, { discard: true }) })
  const read: Calls["one"] = (message) => Effect.sync(() => handle(message.partition, message))
  if (work === "sleep") return oneByOne((message) => Effect.delay(read(message), sleepMs))
  if (work === "json") {
    const typed = Topic.make(topic, { value: Codec.json(Schema.Struct({ id: Schema.Int, note: Schema.String })) })
    return oneByOne((message) =>
      Effect.map(typed.decode(message), ({ value }) =>
        tally.add(message.partition, weigh(message.key!, message.value!) + value.id)
      )
    )
  }
  return {
    one: read,
    many: (messages) =>
      Effect.sync(() => {
        for (const message of messages) handle(message.partition, message)
      })
  }
}

const run = async (job: Job, program: Effect.Effect<unknown, unknown, Kafka.Kafka | Scope.Scope>): Promise<unknown> => {
  const { layer } = job.config.direct ? (await import("@effect-sarama/fetch")).DirectFetch : Kafka
  return Effect.runPromise(Effect.provide(Effect.scoped(program), layer({ brokers: [job.broker] })))
}

const consuming =
  (handlerOf: (calls: Calls, topic: string) => Handler.Handler<unknown>): Modes[string] =>
  (job, tally) =>
    run(
      job,
      Effect.flatMap(ConsumerGroup.make({ groupId: job.groupId }), (group) =>
        group.consume([job.topic], handlerOf(callsOf(job, tally), job.topic))
      )
    )

const retrying: Modes[string] = (job, tally) => {
  const { groupId, topic } = job
  const options = { groupId, topics: [topic], delays: ["10 seconds"], while: () => true } as const
  const { ensureTopics, handler, subscription } = RetryTopics.make(callsOf(job, tally).one, options)
  return run(
    job,
    Effect.provide(ensureTopics(), Admin.layer).pipe(
      Effect.andThen(ConsumerGroup.make({ groupId })),
      Effect.flatMap((group) => group.consume(subscription.topics, handler)),
      Effect.provide(Producer.layer())
    )
  )
}

const producing =
  (perCall: number): Modes[string] =>
  (job, tally) =>
    run(
      job,
      Effect.flatMap(Producer.make(), (producer) => {
        const records = samplesOf(job.log).map(({ key, value }) => ({ topic: job.topic, key, value }))
        const call = (index: number): Effect.Effect<unknown, unknown> =>
          perCall === 1
            ? Effect.map(producer.send(records[index % cycle]!), ({ partition }) => tally.add(partition, 0))
            : Effect.map(producer.sendAll(records), (places) => {
                for (const { partition } of places) tally.add(partition, 0)
              })
        const callers = Array.from({ length: producerWindow / perCall }, (_, index) =>
          Effect.forever(call(index), { disableYield: true })
        )
        return Effect.all(callers, { concurrency: "unbounded" })
      })
    )

/** Each interface that users call. */
export const modes: Modes = {
  eachMessage: consuming(({ one }) => Handler.eachMessage(one)),
  eachBatch: consuming(({ many }) => Handler.eachBatch(many)),
  byKey: consuming(({ one }) => Handler.eachMessage(one, { ordering: "key", concurrency: 100 })),
  messages: consuming(({ one }) =>
    Handler.make({
      consumeClaim: (session, claim) =>
        Stream.runForEach(claim.messages, (message) => Effect.andThen(one(message), session.markMessage(message)))
    })
  ),
  batches: consuming(({ many }) =>
    Handler.make({
      consumeClaim: (session, claim) =>
        Stream.runForEach(claim.batches, (batch) => Effect.andThen(many(batch), session.markMessage(batch.at(-1)!)))
    })
  ),
  byTopic: consuming(({ one }, topic) => Handler.byTopic({ [topic]: Handler.eachMessage(one) })),
  before: consuming(({ one }) => {
    const isUp = Latch.makeUnsafe(true)
    return Handler.eachMessage(one, { before: () => isUp.await })
  }),
  retryTopics: retrying,
  reader: (job, tally) => run(job, Stream.runForEach(TopicReader.batches(job.topic), callsOf(job, tally).many)),
  send: producing(1),
  sendAll: producing(cycle)
}
