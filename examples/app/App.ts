import { ConsumerGroup, Handler } from "@effect-sarama/consumer"
import { Producer } from "@effect-sarama/core"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { billing } from "./billing.ts"
import * as Prices from "./Prices.ts"

const notify = Handler.eachMessage(({ key, value }) => Effect.log(`Receipt for ${String(value)} to ${String(key)}`))

/** Two groups. Whoever runs them chooses the `Kafka` and the `Ledger`. */
export const App = Layer.mergeAll(
  ConsumerGroup.serve(billing.subscription, billing.handler),
  ConsumerGroup.serve({ groupId: "notifier", topics: ["receipts"] }, notify)
).pipe(Layer.provide([Producer.layer(), Prices.layer]))
