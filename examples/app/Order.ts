import { Codec, Topic } from "@effect-sarama/core"
import * as Schema from "effect/Schema"

/** What the `orders` topic holds, as JSON. */
export const Order = Schema.Struct({ id: Schema.String, account: Schema.String, item: Schema.String })

/** An order. */
export type Order = typeof Order.Type

/** Keyed by account. */
export const orders = Topic.make("orders", { value: Codec.json(Order) })

/** The record of an order. */
export const toRecord = (order: Order): { key: string; value: string } => ({
  key: order.account,
  value: JSON.stringify(order)
})
