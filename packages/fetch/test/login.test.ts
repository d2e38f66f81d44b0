import { runCommand } from "@effect-sarama/tools/processes"
import { expect, it } from "@effect/vitest"
import { Effect, Redacted } from "effect"
import { fakeBroker, topic } from "./fakeBroker.ts"
import { follow, openReader, until } from "./reading.ts"
import { run } from "./recordBatch.ts"

const password = "password-of-the-test"
const sasl = { mechanism: "plain", username: "app", password: Redacted.make(password) } as const

const reading = Effect.fnUntraced(function* (sessionMs: number) {
  const broker = yield* fakeBroker([run(0, 1)])
  broker.sessionMs = sessionMs
  const reader = yield* openReader({ brokers: broker.address, sasl }, { maxWaitMs: 20 })
  const read = yield* Effect.tap(follow(reader, { topic, partition: 0 }), ({ caughtUp }) => caughtUp)
  return { broker, read }
})

it.live("logs in once for a session of 90 days", () =>
  Effect.gen(function* () {
    const { broker } = yield* reading(90 * 86_400_000)
    const [logins, fetches] = [broker.logins, broker.fetches.length]
    yield* until(() => broker.fetches.length > fetches + 10)
    expect(broker.logins).toBe(logins)
  })
)

it.live("logs in again before a short session ends, and reads on", () =>
  Effect.gen(function* () {
    const { broker, read } = yield* reading(100)
    yield* until(() => broker.logins > 5)
    broker.append(0, run(1, 2))
    expect(yield* Effect.andThen(read.reaches(2), read.offsets)).toEqual([0, 1])
  })
)

it.live("prints no credentials under DEBUG=*, and changes nothing in the process", () =>
  Effect.gen(function* () {
    const broker = yield* fakeBroker([run(0, 1, {}, 40_000_000)])
    const program = `
      import { Effect, Redacted } from "effect"
      import debug from "debug"
      import { cachedDataVersionTag } from "node:v8"
      import { openReader, readAll } from "${new URL("reading.ts", import.meta.url).href}"
      const flags = cachedDataVersionTag()
      const sasl = { mechanism: "plain", username: "app", password: Redacted.make("${password}") }
      const read = Effect.flatMap(openReader({ brokers: "${broker.address}", sasl }), (reader) =>
        readAll(reader, { topic: "${topic}", partition: 0 }))
      const { length } = await Effect.runPromise(Effect.scoped(read))
      console.log("result", length, debug("plt:kafka:protocol").enabled, flags === cachedDataVersionTag())`
    const args = ["-c", 'DEBUG="*" "$0" --input-type module --eval "$1" 2>&1', process.execPath, program]
    const output = yield* runCommand({ name: "The reader", program: "sh", args })
    expect(output).toContain("result 1 true true")
    const hex = Buffer.from(password).toString("hex")
    for (const secret of [password, hex, hex.replaceAll(/..(?!$)/g, "$& ")]) expect(output).not.toContain(secret)
  })
)
