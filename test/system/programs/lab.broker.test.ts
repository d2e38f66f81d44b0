import { Admin, Kafka } from "@effect-sarama/core"
import { brokers } from "@effect-sarama/tools/testBroker"
import { describe, expect, it } from "@effect/vitest"
import { Effect } from "effect"
import { startProgram } from "./program.ts"

const runLab = Effect.fnUntraced(function* (args: ReadonlyArray<string>, env = {}, signal?: NodeJS.Signals) {
  const lab = yield* startProgram("examples/lab.ts", args, env)
  if (signal !== undefined) yield* Effect.map(lab.prints(" got ", 2), () => lab.signal(signal))
  expect(yield* lab.exited, lab.output()).toBe(0)
  const [, produced] = lab.lines.at(-1)!.match(/^produced (\d+), consumed \1, repeated 0$/)!
  expect(lab.matching(" got ")).toHaveLength(Number(produced))
  expect(lab.matching(" cleanup: ")).toHaveLength(lab.matching(" setup: ").length)
  return { ...lab, produced: Number(produced) }
})

describe.concurrent("the lab", () => {
  it.live("runs five members on three partitions, of which two stand by", () =>
    Effect.map(runLab(["--messages", "4"]), (lab) => {
      expect(lab.produced).toBe(4)
      expect(lab.matching(" setup: lab/")).toHaveLength(3)
      expect(lab.matching("standing by")).toHaveLength(2)
    })
  )

  it.live("takes its other flags", () =>
    Effect.map(runLab(["--duration", "0.5", "--consumers=2", "--partitions", " 4", "--wake-up"]), (lab) =>
      expect(lab.matching(" setup: ").map((line) => line.split("setup: ")[1])).toEqual(["lab/0, lab/2", "lab/1, lab/3"])
    )
  )

  it.live("stops cleanly on SIGINT", () => runLab([], {}, "SIGINT"))

  it.live.each([
    [["--messages", "many"], {}, 2, "--messages must be a whole number"],
    [["--colour"], {}, 2, "Usage"],
    [[], { KAFKA_BROKERS: "127.0.0.1:port" }, 1, "KAFKA_BROKERS must be host:port"]
  ] as const)("refuses %o with %o", ([args, env, code, text]) =>
    Effect.gen(function* () {
      const lab = yield* startProgram("examples/lab.ts", args, env)
      expect(yield* lab.exited).toBe(code)
      expect(lab.stderr()).toContain(text)
    })
  )

  it.live("on a broker, deletes only a topic that it created, and goes on from its commits", () =>
    Effect.gen(function* () {
      const admin = yield* Admin.make
      const env = { KAFKA_BROKERS: ` ${brokers.join(" , ")}, ` }
      yield* runLab(["--messages", "3", "--clean-exit"], env)
      expect(yield* admin.ensureTopic({ name: "lab", partitions: 3 })).toBe(true)
      yield* Effect.addFinalizer(() => Effect.orDie(admin.deleteTopic("lab")))

      const first = yield* runLab(["--clean-exit"], env, "SIGTERM")
      yield* runLab(["--messages", "2", "--consumers", "2"], env)
      const committed = yield* admin.committedOffsets("lab")
      expect(committed.reduce((sum, { offset }) => sum + offset, 0)).toBe(first.produced + 2)
      expect((yield* admin.describeGroup("lab")).members).toEqual([])
    }).pipe(Effect.scoped, Effect.provide(Kafka.layer({ brokers })))
  )
})
