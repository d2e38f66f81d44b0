/** Lets one poller watch all quiet partitions, so that their members send no fetches. Handlers notice nothing. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Readers from "./internal/wakeUp/readers.ts"
import { type Options, settingsOf } from "./internal/wakeUp/settings.ts"

/** Who fetches what. */
export type { GroupPartition, Status } from "./internal/wakeUp/readers.ts"
/** When partitions sleep and wake. */
export type { Options } from "./internal/wakeUp/settings.ts"

/** What the layer tells of itself. */
export interface Service {
  readonly status: Effect.Effect<Readers.Status>
}

/** Reports which partitions sleep. */
export class WakeUp extends Context.Service<WakeUp, Service>()(
  "@effect-sarama/consumer/WakeUp (provide it with WakeUp.layer)"
) {}

/** Wraps the `Kafka` that it is given; each use of the layer has pollers of its own, so provide it once to all groups. */
export const layer = (options: Options = {}): Layer.Layer<Kafka | WakeUp, KafkaError, Kafka> =>
  Effect.gen(function* () {
    const settings = yield* Check.run(() => settingsOf(options))
    const kafka = yield* Kafka
    const { reader, status } = yield* Readers.make(kafka, settings)
    return Context.make(Kafka, { ...kafka, reader }).pipe(Context.add(WakeUp, { status }))
  }).pipe(Layer.effectContext, Layer.fresh)
