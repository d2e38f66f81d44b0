// One member in a process of its own. Each line on stdin makes it signal itself when it next passes a given point.
import * as ConsumerGroup from "@effect-sarama/consumer/ConsumerGroup"
import * as Handler from "@effect-sarama/consumer/Handler"
import * as RetryTopics from "@effect-sarama/consumer/RetryTopics"
import * as SqlOffsets from "@effect-sarama/consumer/SqlOffsets"
import * as Kafka from "@effect-sarama/core/Kafka"
import type * as Message from "@effect-sarama/core/Message"
import type * as Port from "@effect-sarama/core/Port"
import * as Producer from "@effect-sarama/core/Producer"
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import * as PgClient from "@effect/sql-pg/PgClient"
import * as Array from "effect/Array"
import * as Effect from "effect/Effect"
import * as Redacted from "effect/Redacted"
import { SqlClient } from "effect/sql/SqlClient"
import { writeSync } from "node:fs"
import { flushCompileCache } from "node:module"
import { createInterface } from "node:readline"

/** In a batch: its output is written; its offsets are too, if that is a step of its own; all is committed, unmarked. */
export type Point = "written" | "offsetsSent" | "committed"

export interface Fault {
  readonly signal: "SIGKILL" | "SIGSTOP"
  readonly at: Point
}

export interface Job {
  readonly brokers: ReadonlyArray<string>
  readonly group: ConsumerGroup.Options
  readonly topic: string
  readonly output: string
  /** How long a frozen member's transaction stays open, in milliseconds. */
  readonly patience: number
  readonly via: { readonly postgres: string } | { readonly transactionalId: string } | { readonly retryDelay: number }
}

const { brokers, group, output, patience, topic, via } = JSON.parse(process.argv[2]!) as Job

// Node would write it on exit, which never comes; with it, a restart is much quicker.
flushCompileCache()

let armed: Fault | undefined
createInterface({ input: process.stdin })
  .on("line", (line) => (armed = JSON.parse(line) as Fault))
  .on("close", () => process.kill(process.pid, "SIGKILL"))

const pass = (point: Point) =>
  Effect.sync(() => {
    writeSync(3, `${point}\n`)
    if (armed?.at !== point) return
    const { signal } = armed
    armed = undefined
    writeSync(3, `${signal}\n`)
    process.kill(process.pid, signal)
  })

const idOf = (message: Message.Message) => String(message.value)
const batches = { maxSize: 20 }

/** Copies each id, and keeps each partition's running sum of them. */
const toTable = SqlOffsets.fold({
  load: ({ partition }) =>
    SqlClient.use((sql) => sql<{ total: number }>`SELECT total FROM sums WHERE part = ${partition}`).pipe(
      Effect.map(([row]) => row?.total ?? 0)
    ),
  apply: (sum, messages) =>
    Effect.gen(function* () {
      const sql = yield* SqlClient
      const total = messages.reduce((all, message) => all + Number(idOf(message)), sum)
      yield* sql`INSERT INTO ${sql(output)} ${sql.insert(Array.map(messages, (message) => ({ id: idOf(message) })))}`
      yield* sql`INSERT INTO sums VALUES (${messages[0].partition}, ${total})
      ON CONFLICT (part) DO UPDATE SET total = ${total}`
      yield* pass("written")
      yield* sql.afterCommit(pass("committed"))
      return total
    }),
  ...batches,
  idleTimeout: patience
})

const toTopic = (transactionalId: string) =>
  Handler.transactional(
    (messages, producer) =>
      Effect.andThen(
        producer.sendAll(messages.map((message) => ({ topic: output, value: idOf(message) }))),
        pass("written")
      ),
    { ...batches, transactionalId, transactionTimeout: patience }
  )

/** Every third id fails its first attempt. An attempt that comes early writes an id that was never sent. */
const retrying = (delay: number) =>
  RetryTopics.make(
    Effect.fnUntraced(function* (message, attempt) {
      if (attempt === 1 && Number(idOf(message)) % 3 === 0)
        return yield* Effect.andThen(pass("written"), Effect.fail("no"))
      const value = attempt > 1 && Date.now() < message.timestamp + delay ? "early" : idOf(message)
      yield* Producer.Producer.use((producer) => producer.send({ topic: output, value }))
      yield* pass("committed")
    }),
    { groupId: group.groupId, topics: [topic], delays: [delay], while: (error) => error === "no" }
  )

const withPoints = (port: Port.Port): Port.Port => ({
  ...port,
  producer: (options) =>
    Effect.map(port.producer(options), (producer) => ({
      ...producer,
      sendOffsets: (membership, offsets) => Effect.tap(producer.sendOffsets(membership, offsets), pass("offsetsSent")),
      commit: Effect.tap(producer.commit, pass("committed"))
    }))
})

Effect.gen(function* () {
  const member = yield* ConsumerGroup.make(group)
  if ("retryDelay" in via) {
    const { handler, subscription } = retrying(via.retryDelay)
    return yield* Effect.provide(member.consume(subscription.topics, handler), Producer.layer())
  }
  if ("transactionalId" in via) return yield* member.consume([topic], toTopic(via.transactionalId))
  return yield* Effect.provide(member.consume([topic], toTable), PgClient.layer({ url: Redacted.make(via.postgres) }))
}).pipe(
  Effect.scoped,
  Effect.updateService(Kafka.Kafka, withPoints),
  Effect.provide(Kafka.layer({ brokers })),
  NodeRuntime.runMain
)
