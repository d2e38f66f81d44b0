/** Reads topics with no group: it joins nothing and commits nothing. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Isolation, Message } from "@effect-sarama/core/Message"
import { isArrayNonEmpty, type NonEmptyReadonlyArray } from "effect/Array"
import * as Effect from "effect/Effect"
import type * as Pull from "effect/Pull"
import * as Stream from "effect/Stream"
import { fetchSettingsOf, type OffsetPolicy } from "./internal/partition/fetchSettings.ts"
import { type Bound, boundOf, offsetsAt, resolve, selectionOf, type Source } from "./internal/reading/range.ts"
import { open } from "./internal/reading/reading.ts"

/** What to read, and where a read starts or ends. */
export type { Bound, Source } from "./internal/reading/range.ts"

/** Settings of a read. */
export interface Options {
  /** `"earliest"` by default. */
  readonly from?: Bound | undefined
  /** Exclusive, looked up once, and at most the end of the log then. Without it the stream follows, new partitions too. */
  readonly to?: Bound | undefined
  /** `"read_committed"` by default. */
  readonly isolation?: Isolation | undefined
  /** When unread messages were deleted, the log was cut or the topic was made again; `"fail"` by default. */
  readonly outOfRange?: OffsetPolicy | undefined
  /** What the read may buffer, the driver's queue included; 64 MiB by default. */
  readonly maxBufferBytes?: number | undefined
}

const start = Effect.fnUntraced(function* (source: Source, options: Options) {
  const { from, selection, settings, to } = yield* Check.run(() => {
    Check.options("TopicReader options", options, ["from", "to", "isolation", "outOfRange", "maxBufferBytes"])
    return {
      selection: selectionOf(source),
      from: boundOf("from", options.from ?? "earliest"),
      to: options.to === undefined ? undefined : boundOf("to", options.to),
      settings: fetchSettingsOf(options)
    }
  })
  const { admin, reading } = yield* open(yield* Kafka, settings)
  const partitions = yield* resolve(admin, selection)
  const at = (field: string, bound: Bound) => offsetsAt(admin, partitions, field, bound, settings.reader.isolation)
  const starts = yield* at("from", from)
  const limits = to === undefined ? undefined : yield* at("to", to)
  const ends = limits === undefined || to === "latest" ? limits : yield* at("to", "latest")
  partitions.forEach((of, index) => {
    const offset = starts[index]!
    const end = Math.min(limits?.[index] ?? Infinity, ends?.[index] ?? Infinity)
    // An offset past the end of the log is out of range, which only its broker can say.
    if (offset < end || offset > ends![index]!) reading.add(of, { offset }, end)
  })
  if (to !== undefined) yield* reading.watchEnds
  else if (selection.partitions === undefined) yield* reading.follow(selection.topics)
  const next: Pull.Pull<NonEmptyReadonlyArray<Message>, KafkaError> = Effect.flatMap(reading.pull, ({ messages }) =>
    isArrayNonEmpty(messages) ? Effect.succeed(messages) : next
  )
  return next
})

/** The messages, each partition's in order. Every run of the stream connects and reads anew. */
export const stream = (source: Source, options: Options = {}): Stream.Stream<Message, KafkaError, Kafka> =>
  Stream.unwrap(Effect.map(start(source, options), (pull) => Stream.fromPull(Effect.succeed(pull))))

/** The messages as they were fetched: each batch holds one partition's, in order. */
export const batches = (
  source: Source,
  options: Options = {}
): Stream.Stream<NonEmptyReadonlyArray<Message>, KafkaError, Kafka> => Stream.chunks(stream(source, options))
