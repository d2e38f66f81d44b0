import { TopicTable } from "@effect-sarama/consumer"
import { Codec, Topic } from "@effect-sarama/core"
import { Context, Layer, Schema } from "effect"

/** A compacted topic of each item's price in cents. */
export const prices = Topic.make("prices", { key: Codec.text, value: Codec.json(Schema.Int) })

/** That topic in memory. */
export class Prices extends Context.Service<Prices, TopicTable.TopicTable<string, number>>()("app/Prices") {}

/** It is built once the table has caught up, so no order is billed from half of it. */
export const layer = Layer.effect(Prices, TopicTable.make(prices))
