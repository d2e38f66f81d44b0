// Keys and values with types; a null value is a tombstone, and the compiler makes the handler deal with it.
import { Handler } from "@effect-sarama/consumer"
import { Codec, Topic } from "@effect-sarama/core"
import { Console, Effect, Schema } from "effect"
import { consumeToEnd, fill, run, temporaryTopic, unique } from "./support/demo.ts"

const Customer = Schema.Struct({ name: Schema.String, since: Schema.Date })
const customers = Topic.make(unique("customers"), { key: Codec.text, value: Codec.nullable(Codec.json(Customer)) })

const show = Handler.eachMessage((message) =>
  Effect.flatMap(customers.decode(message), ({ key, value }) =>
    Console.log(value === null ? `${key} has left` : `${key} is ${value.name}, since ${value.since.getUTCFullYear()}`)
  )
)

run(
  Effect.gen(function* () {
    yield* temporaryTopic(customers.name)
    yield* fill(customers.name, [
      yield* customers.encode({ key: "c-1", value: { name: "Ann", since: new Date("2020-05-01") } }),
      yield* customers.encode({ key: "c-1", value: null })
    ])
    yield* consumeToEnd(customers.name, show)
  })
)
