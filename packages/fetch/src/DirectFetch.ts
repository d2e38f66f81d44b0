import * as Connection from "@effect-sarama/core/Connection"
import * as Kafka from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { ConfigError } from "effect/Config"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Reader from "./internal/reader.ts"

/** `Kafka.layer` with a reader that fetches and decodes in JavaScript, several times as fast; it needs Kafka 3.1. */
export const layer = (options: Connection.Options): Layer.Layer<Kafka.Kafka, KafkaError> =>
  Layer.effect(
    Kafka.Kafka,
    Effect.gen(function* () {
      const reader = yield* Effect.flatMap(Connection.resolve(options), Reader.make)
      return { ...(yield* Kafka.Kafka), reader }
    })
  ).pipe(Layer.provide(Kafka.layer(options)))

/** `layer` with the options that `Kafka.layerConfig` reads: `KAFKA_BROKERS` and the like. */
export const layerConfig = (): Layer.Layer<Kafka.Kafka, KafkaError | ConfigError> =>
  Layer.unwrap(Effect.map(Connection.config, layer))
