import * as Config from "effect/Config"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Connection from "./Connection.ts"
import * as Confluent from "./internal/confluent/port.ts"
import type { KafkaError } from "./KafkaError.ts"
import type { Port } from "./Port.ts"

/** The cluster that groups, producers and admin clients talk to. */
export class Kafka extends Context.Service<Kafka, Port>()(
  "@effect-sarama/core/Kafka (provide it with Kafka.layer or TestKafka.layer)"
) {}

/** A real cluster, through the Confluent client; it connects when a group, producer or admin client is made. */
export const layer = (options: Connection.Options): Layer.Layer<Kafka, KafkaError> =>
  Layer.effect(Kafka, Effect.flatMap(Connection.resolve(options), Confluent.make))

/** `layer` with options from a `Config` of each, or by default from `KAFKA_BROKERS` and the variables that go with it. */
export const layerConfig = (
  options: Config.Wrap<Connection.Options> = Connection.config
): Layer.Layer<Kafka, KafkaError | Config.ConfigError> => Layer.unwrap(Effect.map(Config.unwrap(options), layer))
