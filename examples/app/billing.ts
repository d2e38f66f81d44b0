import { DeadLetter, RetryTopics } from "@effect-sarama/consumer"
import { type Message, Producer } from "@effect-sarama/core"
import { Data, Effect, Option, Schedule } from "effect"
import { Ledger } from "./Ledger.ts"
import { orders } from "./Order.ts"
import { Prices } from "./Prices.ts"

/** The item's price may be on its way. */
export class NoPrice extends Data.TaggedError("NoPrice") {}

const bill = Effect.fnUntraced(function* (message: Message.Message) {
  const { value: order } = yield* orders.decode(message)
  const price = yield* (yield* Prices).get(order.item)
  if (Option.isNone(price)) return yield* new NoPrice()
  const charge = (yield* Ledger).charge(order, price.value)
  // An outage of the ledger is no fault of this order, so it is waited out in place, and then stops the consumer.
  yield* Effect.retry(charge, {
    schedule: Schedule.exponential("1 second"),
    times: 3,
    while: (error) => error._tag === "LedgerUnavailable"
  })
  yield* (yield* Producer.Producer).send({ topic: "receipts", key: order.account, value: order.id })
})

/** Charges each order and writes a receipt. One that cannot be paid for yet waits on a retry topic. */
export const billing = RetryTopics.make(
  (message) =>
    // The table of prices fails with a DecodeError too, which says nothing about this order.
    Effect.catchTag(bill(message), "DecodeError", (error) =>
      error.topic === orders.name ? DeadLetter.send(message, error) : Effect.die(error)
    ),
  {
    groupId: "billing",
    topics: [orders.name],
    delays: ["10 seconds", "1 hour"],
    while: (error) => error._tag === "CardDeclined" || error._tag === "NoPrice"
  }
)
