// A consumer to deploy: configured by its environment, with probes, metrics and a clean exit on SIGTERM.
import { ConsumerGroup, Consumers, Handler, type Status } from "@effect-sarama/consumer"
import { Kafka, type Message, Partition } from "@effect-sarama/core"
import { NodeHttpServer, NodeRuntime } from "@effect/platform-node"
import { Cause, Config, Effect, Exit, Layer, Runtime } from "effect"
import { HttpRouter, HttpServerResponse } from "effect/http"
import { PrometheusMetrics } from "effect/observability"
import { createServer } from "node:http"

const handle = (message: Message.Message) => Effect.log(`Handled ${Partition.label(message)}@${message.offset}`)

const Consumer = Config.all({ groupId: Config.String("KAFKA_GROUP_ID"), topics: Config.String("KAFKA_TOPICS") }).pipe(
  Effect.map((options) => ConsumerGroup.serve(options, Handler.eachMessage(handle))),
  Layer.unwrap,
  Layer.provide(Kafka.layerConfig())
)

// A restart mends no outage, so only a stall fails liveness.
const isLive = ({ claims }: Status.Status): boolean => claims.every((claim) => claim.state !== "stalled")
const isReady = ({ state }: Status.Status): boolean => state === "running" || state === "rebalancing"

const Probes = HttpRouter.use((router) =>
  Effect.gen(function* () {
    const consumers = yield* Consumers.Consumers
    const statuses = Effect.flatMap(
      consumers.groups,
      Effect.forEach((group) => group.status)
    )
    const probe = (isWell: (all: ReadonlyArray<Status.Status>) => boolean) =>
      Effect.map(statuses, (all) => HttpServerResponse.jsonUnsafe(all, { status: isWell(all) ? 200 : 503 }))
    yield* router.add(
      "GET",
      "/live",
      probe((all) => all.every(isLive))
    )
    yield* router.add(
      "GET",
      "/ready",
      probe((all) => all.length > 0 && all.every(isReady))
    )
  })
)

const Http = HttpRouter.serve(Layer.merge(Probes, PrometheusMetrics.layerHttp()), { disableLogger: true }).pipe(
  Layer.provide(
    NodeHttpServer.layerConfig(createServer, {
      host: Config.String("HOST").pipe(Config.withDefault("0.0.0.0")),
      port: Config.Port("PORT").pipe(Config.withDefault(8080))
    })
  )
)

NodeRuntime.runMain(Consumers.launch(Layer.merge(Consumer, Http)), {
  // By default a signal gives exit code 130, which an orchestrator counts as a crash.
  teardown: (exit, onExit) =>
    Exit.isFailure(exit) && Cause.hasInterruptsOnly(exit.cause) ? onExit(0) : Runtime.defaultTeardown(exit, onExit)
})
