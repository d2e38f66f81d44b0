/** Exact JSON integers. Java and Go write 64-bit ids as JSON numbers, which `JSON.parse` rounds. */
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import * as AST from "effect/SchemaAST"
import * as SchemaTransformation from "effect/SchemaTransformation"

// Number.MAX_SAFE_INTEGER has this many digits, and starts with a 9.
const safeDigits = 16

// The last is the end of a byte order mark.
const beforeValue = new Set([...Buffer.from(":,["), 0xbf])

const isDigit = (byte: number): boolean => byte >= 0x30 && byte <= 0x39

/**
 * Whether JSON may hold an integer that a number cannot. Such a run of digits covers one of every 16 bytes, so only
 * those are looked at. It must stand where a value can, which leaves out fractions and most text, such as an IBAN.
 */
export const mayBeIn = (bytes: Uint8Array): boolean => {
  for (let at = safeDigits - 1; at < bytes.length; at += safeDigits) {
    if (!isDigit(bytes[at]!)) continue
    let start = at
    while (start > 0 && isDigit(bytes[start - 1]!)) start--
    while (at < bytes.length && isDigit(bytes[at]!)) at++
    if (at - start < (bytes[start] === 0x39 ? safeDigits : safeDigits + 1)) continue
    let before = start - (bytes[start - 1] === 0x2d ? 2 : 1)
    while (before >= 0 && bytes[before]! <= 0x20) before--
    if (before < 0 || beforeValue.has(bytes[before]!)) return true
  }
  return false
}

/** `JSON.parse`, with a bigint for each integer beyond the safe ones. With an exponent or a fraction, it is a double. */
export const parse = (text: string): unknown =>
  JSON.parse(text, (_key, value: unknown, context?: { readonly source?: string }) => {
    if (typeof value !== "number" || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value
    const [, digits] = /^(-?\d+)(?:\.0+)?$/.exec(context!.source!) ?? []
    return digits === undefined ? value : BigInt(digits)
  })

const copy = <A extends AST.AST>(ast: A, changes: Partial<A>): A =>
  Object.assign(Object.create(Object.getPrototypeOf(ast)), ast, changes)

/** `to`, with its input first checked by `from` and converted; it is only for decoding. */
const behind = (from: AST.AST, convert: (input: unknown) => unknown, to: AST.AST): AST.AST =>
  AST.decodeTo(
    copy(from, { context: to.context }),
    to,
    SchemaTransformation.transform({ decode: convert, encode: convert })
  )

const anyInteger = Schema.Union([Schema.String, Schema.Int, Schema.BigInt]).annotate({
  expected: "an integer, in digits"
}).ast

// JavaScript and Go write large doubles in digits too, and those come back as they were written.
const keepsDigits = (value: unknown): boolean =>
  typeof value === "bigint"
    ? Number(value)
        .toExponential()
        .replaceAll(/\.|e.*/g, "") === String(value).replace(/(?<=[1-9])0+$/, "")
    : !Predicate.isObjectOrArray(value) || Object.values(value).every(keepsDigits)

const toNumbers = (value: unknown): unknown => {
  if (typeof value === "bigint") return Number(value)
  if (!Predicate.isObjectOrArray(value)) return value
  if (Array.isArray(value)) return value.map(toNumbers)
  return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key, toNumbers(inner)]))
}

const lossless = Schema.makeFilter(keepsDigits, {
  message: "An integer would lose digits as a number: read it with Schema.BigInt"
})
const losslessNumber = Schema.Union([Schema.Number, Schema.BigInt]).annotate({ expected: "number" }).check(lossless).ast
const losslessJson = Schema.Unknown.check(lossless).ast

const isText = (ast: AST.AST): boolean => ["String", "Literal"].includes(AST.toEncoded(ast)._tag)

const readsBigInt = (ast: AST.AST, link: AST.Link): boolean =>
  link.transformation === SchemaTransformation.bigintFromString ||
  (AST.isLiteral(ast) &&
    typeof ast.literal === "bigint" &&
    AST.isLiteral(link.to) &&
    link.to.literal === `${ast.literal}`)

/**
 * A decoder like that of a `Schema.toCodecJson`, whose bigints also take JSON integers. If its input comes from
 * `parse`, then all else takes a long integer only where a number keeps the digits.
 */
export const decoder = <S extends Schema.Constraint>(schema: S, input: { readonly isFromParse: boolean }): S => {
  const seen = new Map<AST.AST, AST.AST>()
  const visit = (ast: AST.AST): AST.AST => seen.getOrInsertComputed(ast, rewrite)

  const rewrite = (ast: AST.AST): AST.AST => {
    const last = ast.encoding?.at(-1)
    if (last !== undefined) {
      const to = readsBigInt(ast, last) && !last.to.encoding ? behind(anyInteger, String, last.to) : visit(last.to)
      const encoding = [...ast.encoding!.slice(0, -1), new AST.Link(to, last.transformation)] as unknown as AST.Encoding
      return to === last.to ? ast : copy(ast, { encoding })
    }
    switch (ast._tag) {
      case "Number":
        return input.isFromParse ? behind(losslessNumber, toNumbers, ast) : ast
      case "Any":
      case "Declaration":
        return input.isFromParse ? behind(losslessJson, toNumbers, ast) : ast
      case "Suspend":
        return copy(ast, { thunk: () => visit(ast.thunk()) })
      case "Arrays":
        return copy(ast, { elements: ast.elements.map(visit), rest: ast.rest.map(visit) })
      case "Objects":
        return copy(ast, {
          propertySignatures: ast.propertySignatures.map(
            ({ name, type }) => new AST.PropertySignature(name, visit(type))
          ),
          indexSignatures: ast.indexSignatures.map(
            ({ parameter, type }) => new AST.IndexSignature(parameter, visit(type))
          )
        })
      case "Union": {
        if (ast.options?.mode === "oneOf") return copy(ast, { types: ast.types.map(visit) })
        // A bigint comes first for a text, but last for a number, so that what was written as a number is read as one.
        const bigints = ast.types.filter((type) => isText(type) && visit(type) !== type)
        const types = ast.types.map((type) => (bigints.includes(type) ? type : visit(type)))
        return copy(ast, { types: [...types, ...bigints.map(visit)] })
      }
      default:
        return ast
    }
  }
  return Schema.make(visit(schema.ast))
}
