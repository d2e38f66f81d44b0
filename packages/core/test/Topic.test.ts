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

describe("an integer in JSON", () => {
  const decode = (schema: Schema.Codec<any, any>, json: string) =>
    Effect.map(topicOf(Codec.json(schema)).decode(message(json)), ({ value }): unknown => value)

  const long = 9_007_199_254_740_993n
  const Id = Schema.Struct({ id: Schema.BigInt })
  class Order extends Schema.Class<Order>("Order")({ id: Schema.BigInt, parent: Schema.optionalKey(Schema.BigInt) }) {}
  const Chain: Schema.Codec<unknown> = Schema.Struct({ ...Id.fields, next: Schema.NullOr(Schema.suspend(() => Chain)) })
  const Either = Schema.Array(Schema.Union([Schema.Number, Schema.BigInt, Schema.String]))
  const Tagged = Schema.Union([Schema.TaggedStruct("n", { id: Schema.Number }), Schema.TaggedStruct("b", Id.fields)])
  const Optional = Schema.Struct({ a: Schema.optional(Schema.BigInt), b: Schema.optionalKey(Schema.Int), ...Id.fields })

  const exact: Record<string, [Schema.Codec<any, any>, string, unknown]> = {
    "of any size": [
      Schema.Array(Schema.BigInt),
      `[0,-7,-9223372036854775808,${10n ** 400n}]`,
      [0n, -7n, -(2n ** 63n), 10n ** 400n]
    ],
    "that is small, alone or in quotes": [Schema.Array(Schema.BigInt), `[5,"6",1e3,"${long}"]`, [5n, 6n, 1000n, long]],
    "after a byte order mark": [Schema.BigInt, `\uFEFF${long}`, long],
    "with a fraction of zero": [Id, `{"id":${long}.0}`, { id: long }],
    "in a class": [Order, `{"id":${long}}`, new Order({ id: long })],
    "beside optional fields": [Optional, `{"id":${long}}`, { id: long }],
    "in an optional field": [Optional, `{"a":1,"b":2,"id":${long}}`, { a: 1n, b: 2, id: long }],
    "under another key": [Id.pipe(Schema.encodeKeys({ id: "order_id" })), `{"order_id":${long}}`, { id: long }],
    "in a recursive schema": [
      Chain,
      `{"id":1,"next":{"id":${long},"next":null}}`,
      { id: 1n, next: { id: long, next: null } }
    ],
    "in a record": [Schema.Record(Schema.String, Schema.BigInt), `{"${long}": ${long}}`, { [`${long}`]: long }],
    "in a Map": [Schema.ReadonlyMap(Schema.BigInt, Id), `[[${long},{"id":2}]]`, new Map([[long, { id: 2n }]])],
    "as a literal": [Schema.Literals([1n, long]), `${long}`, long],
    "in a tagged union": [
      Schema.Array(Tagged),
      `[{"_tag":"n","id":1},{"_tag":"b","id":${long}}]`,
      [
        { _tag: "n", id: 1 },
        { _tag: "b", id: long }
      ]
    ],
    "where a number would do too": [Either, `[5,"5","x",${long}]`, [5, 5n, "x", long]],
    "in a field that the schema leaves out": [Schema.Struct({ a: Schema.Int }), `{"a":1,"b":${long}}`, { a: 1 }],
    "within a text": [Schema.Unknown, `["id: ${long}, and so on"]`, [`id: ${long}, and so on`]],
    "that a double was written as": [
      Schema.Unknown,
      `{"a":[${2 ** 63},${10n ** 22n},1.2345678901234567E19]}`,
      { a: [2 ** 63, 1e22, 1.2345678901234567e19] }
    ]
  }
  for (const [name, [schema, json, expected]] of Object.entries(exact)) {
    it.effect(`is exact ${name}`, () =>
      Effect.map(decode(schema, json), (value) => expect(value).toStrictEqual(expected))
    )
  }

  it.effect("is never rounded, wherever it stands", () =>
    Effect.gen(function* () {
      for (const [schema, open, close] of [
        [Schema.Number, "", ""],
        [Schema.Int, "-", "\n"],
        [Schema.NullOr(Schema.Finite), "", ""],
        [Schema.Unknown, `{"a":["1",`, "]}"],
        [Schema.Json, "[1,", "]"],
        [Schema.Json, "[\r\n\t -", "]"],
        [Schema.Any, `{"__proto__":`, "}"],
        [Schema.Struct({ a: Schema.optional(Schema.Number) }), `{"a":-`, "}"]
      ] as const) {
        for (let spaces = 0; spaces < 33; spaces++) {
          const error = yield* Effect.flip(decode(schema, `${" ".repeat(spaces)}${open}${long}${close}`))
          expect(error.reason).toContain("would lose digits")
          expect(printed(error)).not.toContain("900719")
        }
      }
    })
  )

  it.effect.each([
    [Schema.BigInt, "1.5", "integer"],
    [Schema.BigInt, "9.007199254740993e15", "integer"],
    [Schema.BigInt, `"x"`, "bigint"],
    [Schema.BigInt, "true", "Expected an integer"],
    [Schema.BigInt.check(Schema.isLessThanBigInt(10n)), `${long}`, "less than"],
    [Id, `{"other":${long}}`, "$.id (Missing key)"],
    [Schema.String, `${long}`, "Expected string"]
  ] as const)("is refused where it does not fit (%#)", ([schema, json, reason]) =>
    Effect.map(Effect.flip(decode(schema, json)), (error) => expect(error.reason).toContain(reason))
  )

  it.effect("is written as a text if it is a bigint, which every reader can take exactly", () =>
    Effect.map(topicOf(Codec.json(Id)).encode({ value: { id: long } }), ({ value }) =>
      expect(value).toBe(`{"id":"${long}"}`)
    )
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
    "a registry's prefix": [Codec.json(Lines), `\0\0\0\0\x07{"${secret}":1}`, "five-byte prefix of a schema registry"],
    "a long integer": [Codec.json(Schema.Unknown), `{"${secret}":9007199254740993}`, "Schema.BigInt"],
    "a long integer, deep down": [
      Codec.json(Tree),
      `${"[".repeat(100_000)}9007199254740993${"]".repeat(100_000)}`,
      "too deeply"
    ],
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
