/** How a key or a value turns into bytes and back; `Topic.make` puts two codecs together. */
import * as Cause from "effect/Cause"
import * as Data from "effect/Data"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Schema from "effect/Schema"
import type { Issue } from "effect/SchemaIssue"
import * as SchemaParser from "effect/SchemaParser"
import * as LongIntegers from "./internal/longIntegers.ts"
import { describeIssue } from "./internal/schemaIssues.ts"
import type * as Producer from "./Producer.ts"

/** What a codec is working on, from which a schema registry derives its subject. */
export interface Target {
  readonly topic: string
  readonly part: "key" | "value"
}

/** The data is at fault, so trying again cannot help; `reason` ends up in logs, and must not quote it. */
export class Malformed extends Data.TaggedError("Malformed")<{ readonly reason: string }> {
  override get message(): string {
    return this.reason
  }
}

/** Reads and writes an `A`; `E` is for failures that are not the data's fault, such as a registry that is down. */
export interface Codec<A, E = never, R = never> {
  readonly decode: (bytes: Buffer | null, target: Target) => Effect.Effect<A, Malformed | E, R>
  readonly encode: (value: A, target: Target) => Effect.Effect<Producer.Data | null, Malformed | E, R>
  /** True if what `decode` gives shares no memory with the bytes, so that a table need not copy them. */
  readonly copies?: boolean | undefined
}

const malformed = (reason: string): Effect.Effect<never, Malformed> => Effect.fail(new Malformed({ reason }))

const orMalformed = <A>(reason: string, convert: () => A): Effect.Effect<A, Malformed> => {
  try {
    return Effect.succeed(convert())
  } catch (thrown) {
    // Parsers quote their input, so what they throw is dropped.
    return thrown instanceof Malformed ? Effect.fail(thrown) : malformed(reason)
  }
}

/** A codec from effects, which fail with `Malformed` for bad data; it refuses a null in the log. */
export const makeEffect = <A, E1 = never, R1 = never, E2 = never, R2 = never>(codec: {
  readonly decode: (bytes: Buffer, target: Target) => Effect.Effect<A, E1, R1>
  readonly encode: (value: A, target: Target) => Effect.Effect<Producer.Data, E2, R2>
}): Codec<A, Exclude<E1 | E2, Malformed>, R1 | R2> =>
  ({
    decode: (bytes, target) =>
      bytes === null ? malformed("it is null, which only Codec.nullable allows") : codec.decode(bytes, target),
    encode: (value, target) =>
      // A null that slipped through would delete its key from a compacted topic.
      Effect.flatMapEager(codec.encode(value, target), (data) =>
        typeof data === "string" || data instanceof Uint8Array
          ? Effect.succeed(data)
          : malformed("its codec gave neither a text nor bytes")
      )
  }) as Codec<A, Exclude<E1 | E2, Malformed>, R1 | R2>

/** A codec from plain functions, which throw for bad data; only a `Malformed` keeps its text. */
export const make = <A>(codec: {
  readonly decode: (bytes: Buffer, target: Target) => A
  readonly encode: (value: A, target: Target) => Producer.Data
}): Codec<A> =>
  makeEffect({
    decode: (bytes, target) => orMalformed("its codec refused it", () => codec.decode(bytes, target)),
    encode: (value: A, target) => orMalformed("its codec refused it", () => codec.encode(value, target))
  })

const nothing = Effect.succeed(null)

/** Also takes null: a tombstone as a value, and no key as a key. */
export const nullable = <A, E, R>(codec: Codec<A, E, R>): Codec<A | null, E, R> => ({
  decode: (bytes, target) => (bytes === null ? nothing : codec.decode(bytes, target)),
  encode: (value, target) => (value === null ? nothing : codec.encode(value, target)),
  copies: codec.copies
})

/** The bytes as they are. */
export const bytes: Codec<Buffer> = makeEffect({ decode: Effect.succeed<Buffer>, encode: Effect.succeed<Buffer> })

const copying: typeof makeEffect = (codec) => ({ ...makeEffect(codec), copies: true })

const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true })
const utf8WithoutMark = new TextDecoder("utf-8", { fatal: true })

/** UTF-8 text; what is not valid is refused, never replaced. */
export const text: Codec<string> = copying({
  decode: (bytes) => orMalformed("it is not valid UTF-8", () => utf8.decode(bytes)),
  encode: (value: string) =>
    typeof value === "string" && value.isWellFormed() ? Effect.succeed(value) : malformed("it is not well-formed text")
})

const tooDeep = "it is nested too deeply"
const isOverflow = (defect: unknown): boolean => defect instanceof RangeError && defect.message.includes("call stack")

// As a defect, one deeply nested message would stop its consumer with no way to set it aside.
const explain = (cause: Cause.Cause<Issue>): Effect.Effect<never, Malformed> =>
  isOverflow(Cause.squash(cause))
    ? malformed(tooDeep)
    : Effect.failCause(Cause.map(cause, (issue) => new Malformed({ reason: describeIssue(issue) })))

// Most schemas give their result at once, and then no step is left for the fiber to run.
const conforming =
  <A, R>(parse: (input: unknown) => Effect.Effect<A, Issue, R>) =>
  (input: unknown): Effect.Effect<A, Malformed, R> => {
    try {
      const parsed = parse(input)
      const isDone = Exit.isExit(parsed) && Exit.isSuccess(parsed)
      return isDone ? Effect.succeed(parsed.value as A) : Effect.catchCause(parsed, explain)
    } catch (defect) {
      return explain(Cause.die(defect))
    }
  }

const notJson = (bytes: Buffer): string =>
  bytes[0] === 0 && bytes.length >= 5
    ? "it starts like the five-byte prefix of a schema registry (a zero and a schema id). Read it with the " +
      "registry's deserializer, through Codec.makeEffect"
    : "it is not valid JSON in UTF-8"

/** JSON in the form of `Schema.toCodecJson`; `Schema.BigInt` also reads any JSON integer, and no other schema rounds one. */
export const json = <S extends Schema.Constraint>(
  schema: S
): Codec<S["Type"], never, S["DecodingServices"] | S["EncodingServices"]> => {
  const asJson = Schema.toCodecJson(schema)
  const decoder = (isFromParse: boolean) =>
    conforming(SchemaParser.decodeUnknownEffect(LongIntegers.decoder(asJson, { isFromParse })))
  const fromJson = decoder(false)
  const fromLongJson = decoder(true)
  const toJson = conforming(SchemaParser.encodeUnknownEffect(asJson))
  return copying({
    decode: (bytes) => {
      // A reviver makes JSON.parse several times as slow.
      const isLong = LongIntegers.mayBeIn(bytes)
      let parsed: unknown
      try {
        parsed = (isLong ? LongIntegers.parse : JSON.parse)(utf8WithoutMark.decode(bytes))
      } catch (thrown) {
        return malformed(isOverflow(thrown) ? tooDeep : notJson(bytes))
      }
      return isLong ? fromLongJson(parsed) : fromJson(parsed)
    },
    encode: (value: S["Type"]) =>
      Effect.flatMapEager(toJson(value), (encoded) =>
        orMalformed("it cannot be written as JSON", () => JSON.stringify(encoded))
      )
  })
}
