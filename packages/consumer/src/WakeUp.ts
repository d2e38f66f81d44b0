/** Lets one poller watch all quiet partitions, so that their members send no fetches. Handlers notice nothing. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Readers from "./internal/wakeUp/readers.ts"
import { settingsOf } from "./internal/wakeUp/settings.ts"

/** A partition as one group reads it. */
export interface GroupPartition extends TopicPartition {
  /** Undefined for a Reader that was made outside any group. */
  readonly groupId: string | undefined
}

/** Who fetches what. A partition that is paused or held back by a full buffer is in neither list. */
export interface Status {
  /** Served by the poller alone; by topic, partition and group. */
  readonly asleep: ReadonlyArray<GroupPartition>
  /** Fetched by their members. */
  readonly awake: ReadonlyArray<GroupPartition>
  /** How often a partition has fallen asleep. */
  readonly sleeps: number
  /** How often traffic or trouble has woken one. */
  readonly wakes: number
}

/** What the layer tells of itself. */
export interface Service {
  readonly status: Effect.Effect<Status>
}

/** Reports which partitions sleep. */
export class WakeUp extends Context.Service<WakeUp, Service>()(
  "@effect-sarama/consumer/WakeUp (provide it with WakeUp.layer)"
) {}

/** When partitions sleep and wake. */
export interface Options {
  /** The time over which messages are counted, and the least that a partition stays awake; 5 seconds by default. */
  readonly window?: Duration.Input | undefined
  /** A partition wakes at this many messages in a window, and sleeps at under half as many; 100 by default. */
  readonly wakeAt?: number | undefined
  /** How long the broker holds a fetch of the poller that finds nothing; 10 seconds by default. */
  readonly maxWait?: Duration.Input | undefined
}

/** Wraps the `Kafka` that it is given; each use of the layer has pollers of its own, so provide it once to all groups. */
export const layer = (options: Options = {}): Layer.Layer<Kafka | WakeUp, KafkaError, Kafka> =>
  Effect.gen(function* () {
    const settings = yield* Check.run(() => settingsOf(options))
    const kafka = yield* Kafka
    const { reader, status } = yield* Readers.make(kafka, settings)
    return Context.make(Kafka, { ...kafka, reader }).pipe(Context.add(WakeUp, { status }))
  }).pipe(Layer.effectContext, Layer.fresh)
