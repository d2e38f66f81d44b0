// A message that can never be handled is set aside. Any other failure still stops the consumer, with nothing skipped.
import { DeadLetter, Handler } from "@effect-sarama/consumer"
import { Codec, Topic } from "@effect-sarama/core"
import { Console, Effect, Schema } from "effect"
import { consumeToEnd, fill, run, temporaryTopic, unique } from "./support/demo.ts"

const orders = Topic.make(unique("orders"), { value: Codec.json(Schema.Struct({ cents: Schema.Int })) })

const bill = Handler.eachMessage((message) =>
  orders.decode(message).pipe(
    Effect.flatMap(({ value }) => Console.log(`billed ${value.cents} cents`)),
    Effect.catchTag("DecodeError", (error) => DeadLetter.send(message, error))
  )
)

const inspect = Handler.eachMessage((letter) => Console.log("dead letter from", ...DeadLetter.origins(letter)))

run(
  Effect.gen(function* () {
    yield* temporaryTopic(orders.name)
    const deadLetters = yield* temporaryTopic(`${orders.name}.DLT`)
    yield* fill(orders.name, [{ value: '{"cents":100}' }, { value: '{"cents":' }, { value: '{"cents":300}' }])
    yield* consumeToEnd(orders.name, bill)
    yield* consumeToEnd(deadLetters, inspect)
  })
)
