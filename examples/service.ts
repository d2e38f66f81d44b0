// A consumer to deploy: configured by its environment, with probes, metrics and a clean exit on SIGTERM.
import { ConsumerGroup, Consumers, Handler, Health } from "@effect-sarama/consumer"
import { Kafka, Partition } from "@effect-sarama/core"
import { NodeHttpServer, NodeRuntime } from "@effect/platform-node"
import { Config, Effect, Layer } from "effect"
import { HttpRouter } from "effect/http"
import { PrometheusMetrics } from "effect/observability"
import { createServer } from "node:http"

const handler = Handler.eachMessage((message) => Effect.log(`Handled ${Partition.label(message)}@${message.offset}`))

const group = Config.all({ groupId: Config.String("KAFKA_GROUP_ID"), topics: Config.String("KAFKA_TOPICS") })
const Consumer = Layer.unwrap(Effect.map(group, (options) => ConsumerGroup.serve(options, handler)))

const host = Config.withDefault(Config.String("HOST"), "0.0.0.0")
const port = Config.withDefault(Config.Port("PORT"), 8080)
const Server = NodeHttpServer.layerConfig(createServer, { host, port })
const Http = HttpRouter.serve(Layer.merge(Health.layer(), PrometheusMetrics.layerHttp()), { disableLogger: true })

const Main = Layer.provide(Layer.merge(Consumer, Http), [Kafka.layerConfig(), Server])
NodeRuntime.runMain(Consumers.launch(Main), { teardown: Consumers.teardown })
