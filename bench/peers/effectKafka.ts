import { Effect, type Layer, Stream } from "effect"
import { Consumer, type KafkaInstance } from "effect-kafka"
import { ConfluentKafkaJS } from "effect-kafka/ConfluentKafka"
import { KafkaJS } from "effect-kafka/KafkaJS"
import { handlerOf } from "../compare/clients/kafkajsStyle.ts"
import type { Modes } from "../compare/tally.ts"

const streamOn =
  (layer: (config: { brokers: Array<string> }) => Layer.Layer<KafkaInstance.KafkaInstance>): Modes[string] =>
  ({ broker, config, groupId, topic }, tally) => {
    const handle = handlerOf(tally)
    return Consumer.serveStream(topic).pipe(
      Stream.runForEach((record) => Effect.sync(() => handle(record.partition, record))),
      Effect.provide(Consumer.layer({ groupId, fromBeginning: true, ...config })),
      Effect.provide(layer({ brokers: [broker] })),
      Effect.runPromise
    )
  }

/** `serveStream`, by the client under it. */
export const modes: Modes = { confluent: streamOn(ConfluentKafkaJS.layer), kafkajs: streamOn(KafkaJS.layer) }
