/** Copies a topic up to its present end, and keeps its progress under a group that nobody joins. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import * as CommitMetadata from "@effect-sarama/core/internal/shared/commitMetadata"
import { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import { Producer, type ProducerRecord } from "@effect-sarama/core/Producer"
import * as Effect from "effect/Effect"
import * as Pull from "effect/Pull"
import { fetchSettingsOf } from "../partition/fetchSettings.ts"
import { lookUp, offsetsAt, resolve } from "./range.ts"
import { open } from "./reading.ts"

/** What one run did with the messages that it read. */
export interface Counts {
  readonly copied: number
  readonly skipped: number
}

// What retention has deleted cannot be copied, and must not keep the rest from it.
const settings = fetchSettingsOf({ outOfRange: "earliest" })

/** `copyOf` gives nothing for a message to skip, and may throw a `KafkaError`. */
export const redrive = (
  from: string,
  progressGroup: string,
  copyOf: (message: Message, now: number) => ProducerRecord | undefined
): Effect.Effect<Counts, KafkaError, Kafka | Producer> =>
  Effect.gen(function* () {
    const producer = yield* Producer
    const { admin, reading } = yield* open(yield* Kafka, settings)
    const partitions = yield* resolve(admin, { topics: [from] })
    const { members } = yield* lookUp(admin.describeGroup(progressGroup))
    const commits = yield* lookUp(admin.committed(progressGroup))
    const other = commits.find(({ topic }) => topic !== from)
    if (members.length > 0 || other !== undefined) {
      const what = other === undefined ? "members" : `offsets in ${other.topic}`
      return yield* Check.invalid("progressGroup", `${progressGroup} has ${what}, so it is in use. Choose a new name`)
    }
    const progress = new Map(commits.map((commit) => [commit.partition, CommitMetadata.decode(commit).place]))
    const starts = yield* offsetsAt(admin, partitions, "from", "earliest", "read_committed")
    const ends = yield* offsetsAt(admin, partitions, "to", "latest", "read_committed")
    partitions.forEach((of, index) => {
      const place = progress.get(index) ?? { offset: starts[index]! }
      if (starts[index]! < ends[index]!) reading.add(of, place, ends[index]!)
    })
    yield* reading.watchEnds

    const counts = { copied: 0, skipped: 0 }
    const step = Effect.gen(function* () {
      const { messages, of, place } = yield* reading.pull
      const now = yield* Effect.clockWith((clock) => clock.currentTimeMillis)
      const copies = yield* Check.run(() => messages.flatMap((message) => copyOf(message, now) ?? []))
      const commit = { ...of, offset: place.offset, metadata: CommitMetadata.encode("", place) }
      // An interruption between the two would have the next run copy the batch again.
      const record = Effect.retry(admin.setOffsets(progressGroup, [commit]), {
        while: (it) => it.isRetryable,
        times: 3
      })
      yield* Effect.uninterruptible(Effect.andThen(producer.sendAll(copies), record))
      counts.copied += copies.length
      counts.skipped += messages.length - copies.length
    })
    return yield* Pull.catchDone(Effect.forever(step, { disableYield: true }), () => Effect.succeed(counts))
  }).pipe(Effect.scoped)
