import * as Connection from "@effect-sarama/core/Connection"
import * as Confluent from "@effect-sarama/core/internal/shared/confluentPort"
import * as Login from "@effect-sarama/core/internal/shared/login"
import { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import * as Config from "effect/Config"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Cluster from "./internal/cluster/cluster.ts"
import * as Reader from "./internal/reader/reader.ts"

/** `Kafka.layer` with a reader that fetches and decodes in JavaScript, several times as fast. */
export const layer = (options: Connection.Options): Layer.Layer<Kafka, KafkaError> =>
  Layer.effect(
    Kafka,
    Effect.gen(function* () {
      const settings = yield* Connection.resolve(options)
      const login = Login.make(settings)
      const port = yield* Confluent.make(settings, login)
      return { ...port, reader: Reader.make(yield* Cluster.make(settings, login)) }
    })
  )

/** `layer` with options from a `Config` of each, or by default from `KAFKA_BROKERS` and the variables that go with it. */
export const layerConfig = (
  options: Config.Wrap<Connection.Options> = Connection.config
): Layer.Layer<Kafka, KafkaError | Config.ConfigError> => Layer.unwrap(Effect.map(Config.unwrap(options), layer))
