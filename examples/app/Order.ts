import * as Schema from "effect/Schema"

/** What the `orders` topic holds, as JSON. */
export const Order = Schema.Struct({ id: Schema.String, account: Schema.String, cents: Schema.Int })

/** An order. */
export type Order = typeof Order.Type

/** Reads an order from JSON text. */
export const decode = Schema.decodeEffect(Schema.fromJsonString(Order))

/** Keyed by account, so that an account's orders keep their order. */
export const toRecord = (order: Order): { key: string; value: string } => ({
  key: order.account,
  value: JSON.stringify(order)
})
