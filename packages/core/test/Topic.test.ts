import { Codec, type Message, Topic } from "@effect-sarama/core"
import { describe, expect, expectTypeOf, it } from "@effect/vitest"
import { Cause, Data, Effect, Logger, Schema } from "effect"
import { inspect } from "node:util"

const buffer = (data: string | Uint8Array | null) => (data === null ? null : Buffer.from(data))
const message = (value: string | Uint8Array | null, key: string | Uint8Array | null = null): Message.Message => ({
  topic: "orders",
  partition: 3,
  offset: 42,
  timestamp: 1,
  key: buffer(key),
  value: buffer(value),
  headers: []
})
const topicOf = <V, E>(value: Codec.Codec<V, E>) => Topic.make("orders", { value })

const roundTrip = <V>(codec: Codec.Codec<V>, value: V) =>
  Effect.gen(function* () {
    const record = yield* topicOf(codec).encode({ value })
    return (yield* topicOf(codec).decode(message(record.value))).value
  })

/** Every form in which an error may be printed. */
const printed = (error: unknown) => {
  const forms = [String(error), JSON.stringify(error), inspect(error, { depth: null, showHidden: true })]
  const loggers = [Logger.formatJson, Logger.formatLogFmt].map(Logger.map((line: string) => forms.push(line)))
  Effect.runSync(Effect.provide(Effect.logError(error, Cause.fail(error)), Logger.layer(loggers)))
  return [...forms, Cause.pretty(Cause.fail(error))].join("\n")
}

describe("codecs", () => {
  const Rich = Schema.Struct({ at: Schema.Date, cents: Schema.BigInt, rate: Schema.Number })

  it.effect("give back what they were given", () =>
    Effect.gen(function* () {
      for (const text of ["", "\uFEFFmark", "é😀\0"]) expect(yield* roundTrip(Codec.text, text)).toBe(text)
      expect(yield* roundTrip(Codec.bytes, Buffer.of(0xff, 0))).toEqual(Buffer.of(0xff, 0))
      const rich = { at: new Date(5), cents: 2n ** 70n, rate: NaN }
      expect(yield* roundTrip(Codec.json(Rich), rich)).toEqual(rich)
      expect(yield* roundTrip(Codec.nullable(Codec.text), null)).toBe(null)
      expect(yield* roundTrip(Codec.nullable(Codec.text), "")).toBe("")
    })
  )

  it.effect("read JSON after a byte order mark", () =>
    Effect.map(topicOf(Codec.json(Schema.Int)).decode(message("\uFEFF 7\n")), ({ value }) => expect(value).toBe(7))
  )

  it.effect("pass on a failure that is not the data's fault", () =>
    Effect.gen(function* () {
      class Down extends Data.TaggedError("Down")<Codec.Target> {}
      const fail = (data: Buffer, target: Codec.Target): Effect.Effect<Buffer, Down | Codec.Malformed> =>
        data.length > 0 ? Effect.fail(new Down(target)) : Effect.fail(new Codec.Malformed({ reason: "it is empty" }))
      const topic = topicOf(Codec.makeEffect({ decode: fail, encode: fail }))
      const error = yield* Effect.flip(topic.decode({ ...message("x"), topic: "orders.DLT" }))
      expectTypeOf(error).toEqualTypeOf<Down | Topic.DecodeError>()
      expect(error).toMatchObject({ _tag: "Down", topic: "orders", part: "value" })
      expect(yield* Effect.flip(topic.decode(message("")))).toMatchObject({
        _tag: "DecodeError",
        reason: "it is empty"
      })
    })
  )
})

describe("a decode error", () => {
  const secret = "s3cret"
  const quoting = Schema.makeFilter((text: string) => `${text} is wrong`)
  const refuse = (data: unknown): never => {
    throw new Error(String(data))
  }
  const Lines = Schema.Struct({ lines: Schema.Array(Schema.Struct({ cents: Schema.Int })) })
  const Tree: Schema.Codec<unknown> = Schema.Array(Schema.suspend(() => Tree))
  const cases: Record<string, [Codec.Codec<any>, string | Uint8Array | null, string]> = {
    "invalid UTF-8": [Codec.text, Buffer.from(`${secret}\xff`, "latin1"), "not valid UTF-8"],
    "invalid UTF-8 in JSON": [Codec.json(Schema.String), Buffer.from(`"${secret}\xff"`, "latin1"), "not valid JSON"],
    "broken JSON": [Codec.json(Lines), `{"lines": ${secret}}`, "not valid JSON"],
    "no bytes": [Codec.json(Lines), "", "not valid JSON"],
    "a tombstone": [Codec.json(Lines), null, "Codec.nullable"],
    "a wrong type": [Codec.json(Lines), `{"lines":[{"cents":1},{"cents":"${secret}"}]}`, "$.lines[1].cents (Expected"],
    "a missing field": [Codec.json(Lines), `{"${secret}":1}`, "$.lines (Missing key)"],
    "a record's key": [Codec.json(Schema.Record(Schema.String, Lines)), `{"${secret}":{}}`, "$.*.lines"],
    "a check that quotes": [Codec.json(Schema.String.check(quoting)), `"${secret}"`, "A check failed"],
    "no member of a union": [Codec.json(Schema.Literals(["a", "b"])), `"${secret}"`, `Expected "a" | "b"`],
    "a failed conversion": [Codec.json(Schema.Struct({ at: Schema.Date })), `{"at":"${secret}"}`, "$.at"],
    "endless nesting": [Codec.json(Tree), `${"[".repeat(100_000)}"${secret}"${"]".repeat(100_000)}`, "too deeply"],
    "a codec that throws": [Codec.make({ decode: refuse, encode: refuse }), secret, "its codec refused it"]
  }
  for (const [name, [codec, payload, reason]] of Object.entries(cases)) {
    it.effect(`names the place, and not the payload, of ${name}`, () =>
      Effect.map(Effect.flip(topicOf(codec).decode(message(payload, secret))), (error) => {
        expect(error).toMatchObject({ _tag: "DecodeError", topic: "orders", partition: 3, offset: 42, part: "value" })
        expect(error.message).toMatch(/^The value at offset 42 of orders\/3 cannot be decoded: /)
        expect(error.message).toContain(reason)
        expect(printed(error)).not.toContain(secret)
      })
    )
  }

  it.effect("tells a key from a value", () =>
    Effect.map(
      Effect.flip(Topic.make("orders", { key: Codec.text, value: Codec.text }).decode(message("x"))),
      (error) => expect(error.part).toBe("key")
    )
  )
})

describe("Topic", () => {
  it.effect("never writes a tombstone or a replacement character by accident", () =>
    Effect.gen(function* () {
      const forgetful = Codec.make({ decode: String, encode: () => null as never })
      for (const codec of [Codec.text, Codec.bytes, Codec.json(Schema.Int), forgetful] as Array<Codec.Codec<any>>) {
        for (const value of [null, undefined, { s3cret: "s3cret" }]) {
          const error = yield* Effect.flip(topicOf(codec).encode({ value }))
          expect(error).toMatchObject({ _tag: "EncodeError", topic: "orders", part: "value" })
          expect(printed(error)).not.toContain("s3cret")
        }
      }
      const tombstones = topicOf(Codec.nullable(Codec.text))
      for (const value of ["\uD800", undefined as never]) {
        expect((yield* Effect.flip(tombstones.encode({ value })))._tag).toBe("EncodeError")
      }
    })
  )

  it("has null in its types only where a codec is nullable", () => {
    const strict = Topic.make("a", { key: Codec.text, value: Codec.nullable(Codec.json(Schema.Int)) })
    expectTypeOf(strict).toEqualTypeOf<Topic.Topic<string, number | null>>()
    expectTypeOf(Topic.make("a", { value: Codec.text })).toEqualTypeOf<Topic.Topic<Buffer | null, string>>()
    expectTypeOf({ value: 1 }).not.toExtend<Parameters<typeof strict.encode>[0]>()
  })

  it("trims its name, and refuses bad arguments by name", () => {
    expect(Topic.make(" orders ", { value: Codec.text }).name).toBe("orders")
    expect(() => Topic.make("my orders", { value: Codec.text })).toThrow(/^name must be a topic name/)
    expect(() => Topic.make("a", { value: Schema.String as never })).toThrow(/^value must be a codec/)
    expect(() => Topic.make("a", { keys: Codec.text, value: Codec.text } as never)).toThrow(/^keys is not among/)
  })
})
