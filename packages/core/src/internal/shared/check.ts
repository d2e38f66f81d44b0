/**
 * Validation shared by this SDK's packages. Each check returns the value in its normal form or throws a `KafkaError`
 * that names the field, which `run` turns into a failure.
 */
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import { inspect } from "node:util"
import * as KafkaError from "../../KafkaError.ts"
import { label, type PartitionOffset, type Position, type TopicPartition } from "../../Partition.ts"

/** The largest 32-bit number, which bounds most of Kafka's fields. */
export const maxInt32 = 2 ** 31 - 1

/** Runs checks, and fails with the first that does not hold. */
export const run = <A>(checks: () => A): Effect.Effect<A, KafkaError.KafkaError> =>
  Effect.suspend(() => {
    try {
      return Effect.succeed(checks())
    } catch (error) {
      return KafkaError.isKafkaError(error) ? Effect.fail(error) : Effect.die(error)
    }
  })

/** The error for a field that breaks a rule; the rule continues the sentence that the field's name begins. */
export const invalid = (field: string, rule: string): KafkaError.KafkaError =>
  KafkaError.make({ _tag: "InvalidConfig", field, message: `${field} ${rule}.` })

/** The error for a field that is not what it must be; it shows the value, so it is not for secrets. */
export const expected = (field: string, what: string, value: unknown): KafkaError.KafkaError =>
  invalid(field, `must be ${what}, but is ${inspect(value, { depth: 0, maxStringLength: 80, breakLength: Infinity })}`)

/** The error for a call that is not allowed now. */
export const invalidState = (message: string): KafkaError.KafkaError =>
  KafkaError.make({ _tag: "InvalidState", message })

/** Refuses anything but an object with only the named keys, since a misspelt option would silently take its default. */
export const options = (field: string, value: unknown, known: ReadonlyArray<string>): void => {
  if (typeof value !== "object" || value === null) throw invalid(field, "must be an object")
  const unknown = Object.keys(value).find((key) => !known.includes(key))
  if (unknown !== undefined) throw invalid(unknown, `is not among the ${field}. Use one of: ${known.join(", ")}`)
}

/** True or false, and nothing that merely counts as one. */
export const flag = (field: string, value: unknown): boolean => {
  if (typeof value === "boolean") return value
  throw expected(field, "true or false", value)
}

/** The items of any iterable but a text. */
export const list = <A>(field: string, value: Iterable<A>): Array<A> => {
  if (typeof value !== "string" && Predicate.isIterable(value)) return [...value]
  throw expected(field, "a list", value)
}

/** A whole number within bounds. */
export const integer = (field: string, value: unknown, min: number, max: number = maxInt32): number => {
  if (typeof value === "number" && Number.isInteger(value) && value >= min && value <= max) return value
  throw expected(field, `a whole number from ${min} to ${max}`, value)
}

/** An offset in a log. */
export const offset = (field: string, value: unknown): number => integer(field, value, 0, Number.MAX_SAFE_INTEGER)

const shortUnits = [
  [/^(ms|msecs?|millis?|milliseconds?)$/, "millis"],
  [/^(s|secs?|seconds?)$/, "seconds"],
  [/^(m|mins?|minutes?)$/, "minutes"],
  [/^(h|hrs?|hours?)$/, "hours"],
  [/^(d|days?)$/, "days"]
] as const

/** Reads Effect's `"10 seconds"`, and the `10s` or `1m30s` of Go and Kubernetes. */
const durationOf = (text: string): Option.Option<Duration.Duration> => {
  if (text === "infinity") return Option.some(Duration.infinity)
  const terms = text.split(/(?<=[a-z])\s*(?=\d)/).map((term) => {
    const [, amount, unit = ""] = /^(.*?)\s*([a-z]+)$/.exec(term) ?? []
    const long = shortUnits.find(([spellings]) => spellings.test(unit))?.[1] ?? unit
    return Duration.fromInput(`${amount} ${long}` as Duration.Input)
  })
  return Option.map(Option.all(terms), (parts) => parts.reduce((sum, part) => Duration.sum(sum, part)))
}

/** A duration within bounds, in whole milliseconds. */
export const millis = (field: string, value: Duration.Input, min: number, max: number = maxInt32): number => {
  const parsed =
    typeof value === "string"
      ? durationOf(value.trim().toLowerCase())
      : // Duration reads NaN as zero.
        Option.filter(Duration.fromInput(value), () => !Number.isNaN(value))
  if (Option.isNone(parsed))
    throw expected(field, `a duration, such as "10 seconds" or a number of milliseconds`, value)
  const ms = Math.ceil(Duration.toMillis(parsed.value))
  if (ms >= min && ms <= max) return ms
  throw expected(field, max === Infinity ? `at least ${min} ms` : `from ${min} to ${max} ms`, value)
}

/** One of some lower-case words, in any letter case and with any spaces around it. */
export const oneOf = <const Choice extends string>(
  field: string,
  value: unknown,
  choices: ReadonlyArray<Choice>
): Choice => {
  const word = typeof value === "string" ? value.trim().toLowerCase() : undefined
  const choice = choices.find((candidate) => candidate === word)
  if (choice !== undefined) return choice
  throw expected(field, `one of ${choices.map((candidate) => `"${candidate}"`).join(", ")}`, value)
}

/** A name such as a group id. Kafka counts spaces around it as part of it, so they are refused rather than guessed at. */
export const id = (field: string, value: unknown): string => {
  if (typeof value !== "string" || value.trim() === "") throw expected(field, "a text that is not empty", value)
  if (value !== value.trim()) throw expected(field, "free of spaces at its ends, which Kafka would keep", value)
  if (/\p{Cc}/u.test(value) || !value.isWellFormed()) throw expected(field, "printable text", value)
  if (value.length > 255) throw invalid(field, `must be at most 255 characters, but has ${value.length}`)
  return value
}

/** A legal topic name, without any spaces around it. */
export const topic = (field: string, value: unknown): string => {
  const name = typeof value === "string" ? value.trim() : ""
  if (/^[\w.-]{1,249}$/.test(name) && name !== "." && name !== "..") return name
  throw expected(field, `a topic name of 1 to 249 letters, digits, ".", "_" or "-"`, value)
}

/** At least one topic name, as a list or separated by commas; each is given once. */
export const topics = (field: string, value: unknown, what: string = "a list of topic names"): Array<string> => {
  const given: unknown = typeof value === "string" ? value.split(",") : value
  if (!Array.isArray(given)) throw expected(field, what, value)
  const names = given.filter((name) => typeof name !== "string" || name.trim() !== "").map((name) => topic(field, name))
  if (names.length === 0) throw invalid(field, "must name at least one topic")
  return [...new Set(names)]
}

/** A topic and a partition number. */
export const topicPartition = (field: string, value: TopicPartition): TopicPartition => ({
  topic: topic(`${field}.topic`, value?.topic),
  partition: integer(`${field}.partition`, value?.partition, 0)
})

/** An offset, `"earliest"`, `"latest"` or `{ timestamp }`. */
export const position = (field: string, value: Position): Position => {
  if (typeof value === "string") return oneOf(field, value, ["earliest", "latest"])
  if (typeof value === "object" && value !== null) return { timestamp: offset(`${field}.timestamp`, value.timestamp) }
  return offset(field, value)
}

/** Text that reaches the broker whole: native code would cut it at a NUL. */
export const text = (field: string, value: unknown): string => {
  if (typeof value === "string" && !value.includes("\0") && value.isWellFormed()) return value
  throw expected(field, "a well-formed text without NUL", value)
}

/** A list in which each partition stands once. */
export const topicPartitions = (field: string, value: ReadonlyArray<TopicPartition>): Array<TopicPartition> => {
  if (!Array.isArray(value)) throw expected(field, "a list of { topic, partition }", value)
  const seen = new Set<string>()
  return Array.from(value, (entry: TopicPartition, index) => {
    const of = topicPartition(`${field}[${index}]`, entry)
    if (seen.has(label(of))) throw invalid(field, `names ${label(of)} twice`)
    seen.add(label(of))
    return of
  })
}

/** A list with one offset for each of its partitions. */
export const partitionOffsets = (field: string, value: ReadonlyArray<PartitionOffset>): Array<PartitionOffset> =>
  topicPartitions(field, value).map((of, index) => ({
    ...of,
    offset: offset(`${field}[${index}].offset`, value[index]?.offset)
  }))
