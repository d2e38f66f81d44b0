import { ConsumerGroup, Handler } from "@effect-sarama/consumer"
import { Admin, Kafka, Producer } from "@effect-sarama/core"
import { type Cluster, startCluster } from "@effect-sarama/tools/broker"
import type { Proxy } from "@effect-sarama/tools/proxy"
import { expect, layer } from "@effect/vitest"
import { Context, Effect, Fiber, Layer, Scope } from "effect"
import { filledTopic, follow, newReader, newTopic, readAll, reasonOf, values } from "../support/clients.ts"
import { range, unique, until } from "../support/harness.ts"

class Broker extends Context.Service<Broker, Cluster>()("Broker") {}

const Direct = Layer.unwrap(Broker.useSync(({ direct }) => Kafka.layer({ brokers: direct }))).pipe(
  Layer.provideMerge(Layer.effect(Broker, startCluster({ proxy: true })))
)

/** Clients behind a proxy whose faults reach no other test. */
const behindProxy = Effect.gen(function* () {
  const { brokers, proxy } = yield* Broker
  const clientId = unique("client")
  const clients = yield* Layer.build(Layer.fresh(Kafka.layer({ brokers, clientId })))
  return { proxy: proxy.only({ clientId }), through: Effect.provide(clients) }
})

/** Makes the broker's next answer to a Produce for a topic with one partition say OUT_OF_ORDER_SEQUENCE_NUMBER. */
const breakSequence = (proxy: Proxy, topic: string) => {
  let isDone = false
  return proxy.rewrite("Produce", (answer) => {
    // After the name come the count of partitions, the partition and its error code.
    if (!isDone) answer.writeInt16BE(45, answer.indexOf(topic) + topic.length + 1 + 4)
    isDone = true
    return answer
  })
}

layer(Direct, { excludeTestServices: true, concurrent: true })("a producer behind a faulty network", (it) => {
  for (const moment of ["before", "answered"] as const) {
    it.effect(`goes on exactly once when every connection closes at each request of a transaction (${moment})`, () =>
      Effect.gen(function* () {
        const { proxy, through } = yield* behindProxy
        const [input, output, groupId] = [yield* filledTopic(4), yield* newTopic(), unique("group")]
        const requests = ["AddPartitionsToTxn", "Produce", "AddOffsetsToTxn", "TxnOffsetCommit", "EndTxn"]
        const arm = Effect.forEach(requests, (request) => proxy.closeAt(moment, request, { all: true }))
        const scope = yield* Effect.scope
        let faults: ReadonlyArray<Effect.Effect<unknown>> | undefined
        const handler = Handler.transactional(
          Effect.fnUntraced(function* ([{ offset, value }], producer) {
            // By the second transaction the producer has cached the group's coordinator.
            if (offset === 1) faults ??= yield* Scope.provide(arm, scope)
            yield* producer.send({ topic: output, value })
          }),
          { transactionalId: groupId, maxSize: 1 }
        )
        const group = yield* through(ConsumerGroup.make({ groupId }))
        const read = yield* follow(yield* newReader({ maxWaitMs: 500 }), { topic: output, partition: 0 })
        const seen: Array<string | undefined> = []
        const readOn = Effect.map(
          read.until(() => true),
          ({ messages }) => seen.push(...values(messages))
        )
        yield* Effect.raceFirst(
          through(group.consume([input], handler)),
          until(
            "the last output",
            Effect.map(readOn, () => seen.includes("3"))
          )
        )
        expect(seen).toEqual(["0", "1", "2", "3"])
        yield* Effect.all(faults!)
        const commits = (yield* Admin.make).committedOffsets(groupId)
        yield* until(
          "the last commit",
          Effect.map(commits, ([commit]) => commit?.offset === 4)
        )
      })
    )
  }

  it.effect("takes over a transactionalId from a coordinator that is loading for seconds", () =>
    Effect.gen(function* () {
      const { proxy, through } = yield* behindProxy
      let refusals = 0
      yield* proxy.rewrite("InitProducerId", (answer) => {
        // COORDINATOR_LOAD_IN_PROGRESS, after the header and the throttle time. librdkafka asks twice a second.
        if (++refusals <= 6) answer.writeInt16BE(14, 9)
        return answer
      })
      const topic = yield* newTopic()
      const producer = yield* through(Producer.make({ transactionalId: unique("loading") }))
      yield* producer.transaction(producer.send({ topic, value: "sent" }))
      expect(refusals).toBeGreaterThan(6)
    })
  )

  it.effect("fails the send that met a fatal error of idempotence, and writes later ones through a new client", () =>
    Effect.gen(function* () {
      const { proxy, through } = yield* behindProxy
      const topics = [yield* newTopic(), yield* newTopic()] as const
      const producer = yield* through(Producer.make())
      yield* producer.send({ topic: topics[0], value: "before" })
      for (const round of ["a", "b"]) {
        yield* breakSequence(proxy, topics[0])
        const error = yield* Effect.flip(producer.send({ topic: topics[0], value: "unknown" }))
        expect(error).toMatchObject({ isRetryable: true, reason: { _tag: "TimedOut" } })
        const later = range(3).flatMap((n) => topics.map((topic) => producer.send({ topic, value: `${round}${n}` })))
        yield* Effect.all(later, { concurrency: "unbounded" })
      }
      expect(values(yield* readAll(topics[0])).join()).toBe("before,unknown,a0,a1,a2,unknown,b0,b1,b2")
      expect(values(yield* readAll(topics[1])).join()).toBe("a0,a1,a2,b0,b1,b2")
    })
  )

  it.effect("reports a commit as it happened, when its answer is an error that asks for an abort", () =>
    Effect.gen(function* () {
      const { proxy, through } = yield* behindProxy
      const topic = yield* newTopic()
      const producer = yield* through(Producer.make({ transactionalId: unique("transactions") }))
      let answers = 0
      yield* proxy.rewrite("EndTxn", (answer) => {
        // REQUEST_TIMED_OUT, after the correlation id and the throttle time.
        if (++answers === 1) answer.writeInt16BE(7, 8)
        return answer
      })
      yield* producer.transaction(producer.send({ topic, value: "first" }))
      const { offset } = yield* producer.transaction(producer.send({ topic, value: "second" }))
      const read = yield* follow(yield* newReader(), { topic, partition: 0 })
      expect(values((yield* read.until((batch) => batch.next > offset)).messages)).toEqual(["first", "second"])
      expect(answers).toBeGreaterThan(2)
    })
  )

  it.effect("tries again to make the new client, if no broker answered the first time", () =>
    Effect.gen(function* () {
      const { brokers, proxy: all } = yield* Broker
      const clientId = unique("client")
      const proxy = all.only({ clientId })
      const topic = yield* newTopic()
      const clients = yield* Layer.build(Layer.fresh(Kafka.layer({ brokers, clientId, connectTimeout: "5 seconds" })))
      const producer = yield* Effect.provide(Producer.make(), clients)
      yield* breakSequence(proxy, topic)
      yield* Effect.flip(producer.send({ topic, value: "unknown" }))
      const refused = Effect.andThen(proxy.refuse, reasonOf(producer.send({ topic, value: "refused" })))
      expect((yield* Effect.scoped(refused))._tag).toBe("Unreachable")
      yield* producer.send({ topic, value: "after" })
      expect(values(yield* readAll(topic))).toEqual(["unknown", "after"])
    })
  )

  it.effect("fails a record that a later one has overtaken, and does not write it out of order", () =>
    Effect.gen(function* () {
      const { proxy, through } = yield* behindProxy
      const topic = yield* newTopic(1, { "max.message.bytes": "1000" })
      const producer = yield* through(Producer.make())
      yield* producer.send({ topic, value: "first" })
      const answer = Promise.withResolvers<void>()
      yield* proxy.rewrite("Produce", (frame) => answer.promise.then(() => frame))
      // Two records, which are seldom parted into two batches; if they are, both are written.
      const pair = producer.sendAll(range(2).map(() => ({ topic, value: "x".repeat(600) })))
      const refused = yield* Effect.forkChild(Effect.result(pair))
      yield* until("the second request", () => proxy.requests("Produce") >= 2)
      const later = yield* Effect.forkChild(producer.send({ topic, value: "later" }), { startImmediately: true })
      answer.resolve()
      const [result, { offset }] = [yield* Fiber.join(refused), yield* Fiber.join(later)]
      expect(result._tag === "Failure" ? result.failure.reason._tag : offset).toBe(offset === 1 ? "Overtaken" : 3)
      expect(yield* readAll(topic)).toHaveLength(offset + 1)
    })
  )
})
