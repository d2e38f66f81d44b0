import { Kafka } from "@effect-sarama/core"
import { DirectFetch } from "@effect-sarama/fetch"
import { type Cluster, startCluster } from "@effect-sarama/tools/broker"
import { freePort } from "@effect-sarama/tools/ports"
import { describe, expect } from "@effect/vitest"
import { Context, Effect, Layer } from "effect"
import { testsOn, until } from "../support/harness.ts"
import { liveThrough } from "../conformance/outage.ts"
import { startProgram } from "./programs/program.ts"

class Broker extends Context.Service<Broker, Cluster>()("Broker") {}

const withOwnBroker = (layer: typeof Kafka.layer) =>
  testsOn({
    layer: Layer.unwrap(Broker.useSync(({ brokers }) => layer({ brokers, connectTimeout: "5 seconds" }))).pipe(
      Layer.provideMerge(Layer.effect(Broker, startCluster()))
    ),
    evict: () => Effect.die("Not used.")
  })

const down = Broker.use(({ nodes }) => nodes[0]!.kill)
const up = Broker.use(({ nodes }) => nodes[0]!.start)

describe.concurrent("when the broker is killed and restarted", () => {
  withOwnBroker(DirectFetch.layer).test("members on DirectFetch live through it", 1, function* (world) {
    yield* liveThrough(world, { down, up })
  })

  withOwnBroker(Kafka.layer).test(
    "members live through it, and the service stays live but not ready",
    1,
    function* (world) {
      const port = yield* freePort
      const env = {
        KAFKA_BROKERS: (yield* Broker).brokers.join(),
        KAFKA_GROUP_ID: world.groupId,
        KAFKA_TOPICS: `${world.topic}, `,
        HOST: "127.0.0.1",
        PORT: String(port)
      }
      const service = yield* startProgram("examples/service.ts", [], env)
      const get = (path: string) =>
        Effect.tryPromise(async () => {
          const response = await fetch(`http://127.0.0.1:${port}${path}`)
          return { status: response.status, text: await response.text() }
        })
      const readiness = (status: number) =>
        until(
          `/ready at ${status}`,
          Effect.orElseSucceed(
            Effect.map(get("/ready"), (response) => response.status === status),
            () => false
          )
        )
      yield* readiness(200)

      const stillLive = Effect.map(get("/live"), ({ status }) => expect(status).toBe(200))
      yield* liveThrough(world, {
        down: Effect.all([world.committedReaches({ 0: 3 }), down, readiness(503), stillLive]),
        up: Effect.all([stillLive, up])
      })

      yield* Effect.all([readiness(200), service.prints("Handled", 5)])
      const metrics = (yield* get("/metrics")).text
      expect(metrics).toContain(`kafka_consumer_messages_total{group="${world.groupId}",topic="${world.topic}"} 5`)
      expect(metrics).toContain(`kafka_consumer_lag{group="${world.groupId}",topic="${world.topic}",partition="0"} 0`)
      expect(yield* service.end("SIGTERM"), service.output()).toBe(0)
      expect(yield* world.committed).toEqual({ 0: 5 })
    }
  )
})
