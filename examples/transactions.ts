// From Kafka to Kafka exactly once: a batch's receipts and its offset are committed as one.
import { Handler } from "@effect-sarama/consumer"
import { Console, Effect } from "effect"
import { consumeToEnd, fill, run, temporaryTopic, unique } from "./support/demo.ts"

const receipts = unique("receipts")

const issueReceipts = Handler.transactional(
  (orders, producer) =>
    producer.sendAll(orders.map(({ key, value }) => ({ topic: receipts, key, value: `receipt for ${String(value)}` }))),
  // In a service, each member has its own id and keeps it across restarts, such as the name of a StatefulSet's pod.
  { transactionalId: unique("receipts") }
)

const show = Handler.eachMessage((receipt) => Console.log(String(receipt.value)))

run(
  Effect.gen(function* () {
    const orders = yield* temporaryTopic(unique("orders"))
    yield* temporaryTopic(receipts)
    yield* fill(orders, [{ value: "o-1" }, { value: "o-2" }])
    yield* consumeToEnd(orders, issueReceipts)
    yield* consumeToEnd(receipts, show)
  })
)
