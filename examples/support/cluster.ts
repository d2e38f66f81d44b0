import { Kafka, type KafkaError } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import type * as Config from "effect/Config"
import type * as Layer from "effect/Layer"

/** The cluster that `KAFKA_BROKERS` names, or else one in memory. */
export const ClusterLive: Layer.Layer<Kafka.Kafka, KafkaError.KafkaError | Config.ConfigError> = process.env[
  "KAFKA_BROKERS"
]?.trim()
  ? Kafka.layerConfig()
  : TestKafka.layer()
