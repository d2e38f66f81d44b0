import { Handler } from "@effect-sarama/consumer"
import { Producer } from "@effect-sarama/core"
import * as Effect from "effect/Effect"
import * as Schedule from "effect/Schedule"
import { Ledger } from "./Ledger.ts"
import * as Order from "./Order.ts"

/** Charges each order and writes a receipt. A failure stops the consumer at that order, with nothing skipped. */
export const billing = Handler.eachMessage((message) =>
  Effect.gen(function* () {
    const ledger = yield* Ledger
    const producer = yield* Producer.Producer
    const order = yield* Order.decode(String(message.value))
    yield* Effect.retry(ledger.charge(order), { schedule: Schedule.exponential("1 second"), times: 3 })
    yield* producer.send({ topic: "receipts", key: order.account, value: order.id })
  })
)
