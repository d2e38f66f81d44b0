/** Each kind of handler, with the means to see which messages took effect. */
import { Handler, RetryTopics, SqlOffsets } from "@effect-sarama/consumer"
import type { Kafka, Message, Producer } from "@effect-sarama/core"
import { SqliteClient } from "@effect/sql-sqlite-node"
import { Context, Effect, Layer, type Scope } from "effect"
import { SqlClient } from "effect/sql"
import type { Promises } from "./checks.ts"
import type { Topic } from "./topic.ts"

interface Subject {
  readonly topic: Topic
  readonly groupId: string
  readonly outputPartition: number
  /** Notes a call, and gives the message's id. */
  readonly called: (message: Message.Message) => number
}

interface Work {
  readonly handler: Handler.Handler<unknown, Kafka.Kafka | Producer.Producer | SqlClient.SqlClient>
  readonly needsProducer?: boolean
  readonly services?: Context.Context<SqlClient.SqlClient>
  /** By default the fault's topic alone. */
  readonly topics?: ReadonlyArray<string>
  /** The ids that have taken effect, in order. */
  readonly effects: Effect.Effect<ReadonlyArray<number>>
}

type Make = (subject: Subject) => Effect.Effect<Work, unknown, Scope.Scope>

export interface HandlerKind extends Promises {
  readonly make: Make
}

const plain =
  (make: (record: (message: Message.Message) => Effect.Effect<unknown>) => Work["handler"]): Make =>
  ({ called }) =>
    Effect.sync(() => {
      const ids: Array<number> = []
      return { handler: make((message) => Effect.sync(() => ids.push(called(message)))), effects: Effect.succeed(ids) }
    })

const transactional: Make = ({ called, groupId, outputPartition: partition, topic }) =>
  Effect.succeed({
    handler: Handler.transactional(
      (messages, producer) =>
        producer.sendAll(messages.map((message) => ({ topic: topic.output, partition, value: `${called(message)}` }))),
      { transactionalId: groupId }
    ),
    effects: Effect.sync(() => topic.outputIds(partition))
  })

const inDatabase = (
  make: (insert: (messages: ReadonlyArray<Message.Message>) => Effect.Effect<unknown, unknown>) => Work["handler"]
): Make =>
  Effect.fnUntraced(function* ({ called }) {
    const services = yield* Layer.build(SqliteClient.layer({ filename: ":memory:" }))
    const sql = Context.get(services, SqlClient.SqlClient)
    yield* sql`CREATE TABLE effects (id INTEGER, part INTEGER)`
    yield* Effect.provide(SqlOffsets.migrate(), services)
    return {
      services,
      handler: make((messages) =>
        Effect.forEach(
          messages,
          (message) => sql`INSERT INTO effects VALUES (${called(message)}, ${message.partition})`
        )
      ),
      effects: sql<{ id: number }>`SELECT id FROM effects ORDER BY rowid`.pipe(
        Effect.map((rows) => rows.map(({ id }) => id)),
        Effect.orDie
      )
    }
  })

const delayMs = 300

/** Every third message fails its first attempt. */
const retried: Make = Effect.fnUntraced(function* ({ called, groupId, topic }) {
  const ids: Array<number> = []
  const failedAt = new Map<number, number>()
  const { handler, subscription } = RetryTopics.make(
    (message, attempt) =>
      Effect.suspend(() => {
        const id = called(message)
        if (attempt === 1 && id % 3 === 0) return Effect.fail(failedAt.getOrInsert(id, Date.now()))
        if (attempt > 1 && Date.now() < failedAt.get(id)! + delayMs) return Effect.die(`Message ${id} came early.`)
        return Effect.succeed(ids.push(id))
      }),
    { groupId, topics: [topic.name], delays: [delayMs], while: () => true }
  )
  yield* Effect.forEach([subscription.topics[1]!, `${topic.name}.DLT`], topic.createBeside)
  return { handler, needsProducer: true, topics: subscription.topics, effects: Effect.succeed(ids) }
})

const sumOf = (partition: number) =>
  SqlClient.SqlClient.use(
    (sql) => sql<{ sum: number }>`SELECT total(id) AS sum FROM effects WHERE part = ${partition}`
  ).pipe(Effect.map(([row]) => row!.sum))

/** Its running sum must be that of the ids in the database, at every batch. */
const folded = inDatabase((insert) =>
  SqlOffsets.fold({
    load: ({ partition }) => sumOf(partition),
    apply: (sum, messages) =>
      Effect.gen(function* () {
        if (sum !== (yield* sumOf(messages[0].partition))) return yield* Effect.die(`The sum ${sum} is wrong.`)
        yield* insert(messages)
        return messages.reduce((total, { value }) => total + Number(String(value)), sum)
      })
  })
)

/** An entry here is all that a kind of handler needs to meet every fault. */
export const handlers: Readonly<Record<string, HandlerKind>> = {
  sequential: { order: "partition", make: plain((record) => Handler.eachMessage(record)) },
  "key-ordered": {
    order: "key",
    // Calls of uneven length overtake each other wherever the handler lets them.
    make: plain((record) =>
      Handler.eachMessage((message) => Effect.delay(record(message), (message.offset * 7) % 11), { ordering: "key" })
    )
  },
  batch: {
    order: "partition",
    make: plain((record) => Handler.eachBatch((messages) => Effect.forEach(messages, record)))
  },
  transactional: { order: "partition", exactlyOnce: "transaction", make: transactional },
  sql: { order: "partition", exactlyOnce: "database", make: inDatabase((insert) => SqlOffsets.eachBatch(insert)) },
  fold: { order: "partition", exactlyOnce: "database", make: folded },
  retries: { order: "none", make: retried }
}
