import { Kafka } from "@effect-sarama/core"
import { temporaryFolder } from "@effect-sarama/tools/processes"
import { describe, expect, it } from "@effect/vitest"
import { Effect, Layer } from "effect"
import { execFileSync } from "node:child_process"
import { cpSync, mkdirSync, symlinkSync } from "node:fs"
import { join } from "node:path"
import { reasonOf } from "../../../test/support/clients.ts"

const modules = join(import.meta.dirname, "../../../node_modules")
const confluent = "@confluentinc/kafka-javascript"

const build = (rdkafka: Record<string, string | number | boolean>) =>
  Layer.build(Kafka.layer({ brokers: "127.0.0.1:1", rdkafka }))

describe("Kafka.layer", () => {
  it.effect.each([
    ["enable.auto.commit", true, /autoCommit/],
    ["topic.auto.offset.reset", "latest", /initialOffset/],
    ["request.required.acks", 1, /guarantees/],
    ["enable.ssl.certificate.verification", false, /tls\.verify/],
    ["no.such.property", 1, /No such/],
    ["socket.timeout.ms", "long", /Invalid value/]
  ] as const)("refuses the raw property %s by name", ([name, value, message]) =>
    Effect.map(reasonOf(build({ [name]: value })), (reason) =>
      expect(reason).toMatchObject({ field: `rdkafka.${name}`, message: expect.stringMatching(message) })
    )
  )

  /** Imports a copy of core that has no Confluent package in reach but what `install` puts there. */
  const failureInCopy = Effect.fnUntraced(function* (install: (target: string) => void) {
    const folder = yield* temporaryFolder("core")
    cpSync(join(import.meta.dirname, "../src"), join(folder, "src"), { recursive: true })
    mkdirSync(join(folder, "node_modules"))
    for (const name of ["effect", "bindings"]) symlinkSync(join(modules, name), join(folder, "node_modules", name))
    install(join(folder, "node_modules", confluent))
    const program = `
      import { Effect, Layer } from "effect"
      import { Kafka } from "./src/index.ts"
      const build = Effect.scoped(Layer.build(Kafka.layer({ brokers: "127.0.0.1:1" })))
      console.log(JSON.stringify((await Effect.runPromise(Effect.flip(build))).reason))`
    const args = ["--input-type=module", "--eval", program]
    return JSON.parse(execFileSync(process.execPath, args, { cwd: folder, stdio: "pipe" }).toString()) as unknown
  })

  it.live("can be imported without the Confluent client, and then says how to install it", () =>
    Effect.map(
      failureInCopy(() => {}),
      (reason) =>
        expect(reason).toEqual({ _tag: "DriverMissing", message: expect.stringMatching(/npm install.*external/) })
    )
  )

  it.live("says how to build an addon that is missing", () =>
    Effect.map(
      failureInCopy((target) => {
        for (const file of ["package.json", "librdkafka.js"]) cpSync(join(modules, confluent, file), join(target, file))
      }),
      (reason) => expect(reason).toEqual({ _tag: "DriverMissing", message: expect.stringContaining("npm rebuild") })
    )
  )
})
