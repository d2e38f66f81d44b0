// Runs the app with an order every second until Ctrl-C: in memory, or on the cluster that KAFKA_BROKERS names.
import { Consumers } from "@effect-sarama/consumer"
import { Admin, Producer } from "@effect-sarama/core"
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Random from "effect/Random"
import * as Schedule from "effect/Schedule"
import { randomUUID } from "node:crypto"
import { ClusterLive } from "../support/cluster.ts"
import { App } from "./App.ts"
import { billing } from "./billing.ts"
import * as Ledger from "./Ledger.ts"
import * as Order from "./Order.ts"
import { prices } from "./Prices.ts"

const items = { tea: 350, pot: 2400, cup: 800 }

const createTopics = Effect.gen(function* () {
  const [admin, producer] = [yield* Admin.Admin, yield* Producer.make()]
  for (const name of ["orders", "receipts"]) yield* admin.ensureTopic({ name, partitions: 3 })
  yield* admin.ensureTopic({ name: prices.name, partitions: 1, config: { "cleanup.policy": "compact" } })
  yield* billing.ensureTopics()
  for (const [key, value] of Object.entries(items)) yield* producer.send(yield* prices.encode({ key, value }))
}).pipe(Effect.scoped, Effect.provide(Admin.layer))

const placeOrder = Effect.gen(function* () {
  const account = `account-${yield* Random.nextIntBetween(1, 5)}`
  const order = { id: randomUUID(), account, item: (yield* Random.shuffle(Object.keys(items)))[0]! }
  yield* Producer.Producer.use((producer) => producer.send({ topic: "orders", ...Order.toRecord(order) }))
})

const shop = placeOrder.pipe(Effect.repeat(Schedule.spaced("1 second")), Effect.provide(Producer.layer()))

createTopics.pipe(
  Effect.andThen(Effect.all([Consumers.launch(App), shop], { concurrency: "unbounded" })),
  Effect.provide(Layer.mergeAll(ClusterLive, Ledger.layerMemory)),
  NodeRuntime.runMain({ teardown: Consumers.teardown })
)
