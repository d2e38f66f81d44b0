import { ConsumerGroup, Handler, WakeUp } from "@effect-sarama/consumer"
import { Connection, Kafka, KafkaError, Producer } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect, it } from "@effect/vitest"
import { Effect, Layer, type Scope } from "effect"
import { readFileSync } from "node:fs"
import { join } from "node:path"
import { batchingOf } from "../../packages/consumer/src/internal/handlers/batching.ts"
import { poolingOf } from "../../packages/consumer/src/internal/handlers/pooling.ts"
import { settingsOf } from "../../packages/consumer/src/internal/member/settings.ts"
import { settingsOf as wakeUpSettingsOf } from "../../packages/consumer/src/internal/wakeUp/settings.ts"
import { root } from "../system/programs/program.ts"
import { pages } from "./pages.ts"

/** The rows of the table under a heading, with the first cell's backticks removed. */
const tableOf = (heading: string) =>
  pages
    .get("docs/reference.md")!
    .split("\n## ")
    .find((section) => section.startsWith(`\`${heading}\``))!
    .split("\n")
    .filter((line) => line.startsWith("| `"))
    .map((line) =>
      line
        .split("|")
        .slice(1)
        .map((cell, index) => (index === 0 ? cell.replaceAll("`", "") : cell).trim())
    )

const isLiteral = (cell: string) => /^`(".*"|\d+|false|\{\})`$/.test(cell)

type Use = (options: any) => Effect.Effect<unknown, unknown, Kafka.Kafka | Scope.Scope>

const producerSettings: Use = (options) =>
  Effect.gen(function* () {
    const kafka = yield* Kafka.Kafka
    let given: unknown
    const producer: typeof kafka.producer = (settings) => kafka.producer((given = settings))
    yield* Effect.provideService(Producer.make(options), Kafka.Kafka, { ...kafka, producer })
    return given
  })

const consume = (handler: Handler.Handler) =>
  Effect.flatMap(ConsumerGroup.make({ groupId: "g" }), (group) => group.consume(/.*/, handler))

const pure =
  (settings: (options: any) => unknown): Use =>
  (options) =>
    Effect.sync(() => settings(options))

// For each table: the public call, the settings that options come to, and options under which its defaults apply.
const subjects: Record<string, readonly [call: Use, settings: Use, base: object]> = {
  "Kafka.layer": [(options) => Layer.build(Kafka.layer(options)), Connection.resolve, { brokers: "localhost" }],
  "ConsumerGroup.make": [ConsumerGroup.make, pure(settingsOf), { groupId: "g" }],
  "Handler.eachMessage": [(options) => consume(Handler.eachMessage(() => Effect.void, options)), pure(poolingOf), {}],
  "Handler.eachBatch": [(options) => consume(Handler.eachBatch(() => Effect.void, options)), pure(batchingOf), {}],
  "Producer.make": [Producer.make, producerSettings, { transactionalId: "t" }],
  "WakeUp.layer": [(options) => Layer.build(WakeUp.layer(options)), pure(wakeUpSettingsOf), {}]
}

describe.each(Object.entries(subjects))("the reference of %s", (heading, [call, settings, base]) => {
  it.effect("lists the options that the code takes", () =>
    Effect.gen(function* () {
      const error = (yield* Effect.flip(call({ ...base, unheardOf: 1 }))) as Error
      const taken = error.message.match(/Use one of: (.*)\.$/)![1]!.split(", ")
      expect(
        tableOf(heading)
          .map(([name]) => name!)
          .toSorted()
      ).toEqual(taken.toSorted())
    }).pipe(Effect.provide(TestKafka.layer()))
  )

  it.effect("gives the defaults that the code has", () =>
    Effect.gen(function* () {
      const defaults = tableOf(heading).filter(([, text]) => isLiteral(text!))
      expect(defaults).not.toEqual([])
      for (const [name, text] of defaults) {
        // maxAhead has no effect on one message at a time.
        const without = name === "maxAhead" ? { ordering: "key" } : base
        expect(yield* settings({ ...without, [name!]: JSON.parse(text!.slice(1, -1)) }), name).toEqual(
          yield* settings(without)
        )
      }
    }).pipe(Effect.provide(TestKafka.layer()))
  )
})

it("the reference lists every reason of KafkaError, and which are retryable", () => {
  const source = readFileSync(join(root, "packages/core/src/KafkaError.ts"), "utf8")
  const reasons = [...source.matchAll(/^ {2}readonly ([A-Z]\w+):/gm)].map(([, _tag]) => {
    const { isRetryable } = KafkaError.make({ _tag, message: "" } as KafkaError.Reason)
    return [_tag, isRetryable ? "yes" : "no"]
  })
  expect(tableOf("KafkaError").map((row) => row.slice(0, 2))).toEqual(reasons)
})
