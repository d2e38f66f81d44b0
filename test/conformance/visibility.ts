import { Handler, Tracing } from "@effect-sarama/consumer"
import { Message, Producer } from "@effect-sarama/core"
import { describe, expect } from "@effect/vitest"
import { Data, Effect, Fiber, Metric, Option, Stream, Tracer } from "effect"
import { marking, range, Seen, seriesOf, type Target, testsOn, until } from "../support/harness.ts"

const recordSpans = () => {
  const spans: Array<Tracer.NativeSpan> = []
  const tracer = Tracer.make({ span: (options) => spans[spans.push(new Tracer.NativeSpan(options)) - 1]! })
  const ended = (kind: string, count: number) =>
    until(`${count} ${kind} spans`, () => {
      const found = spans.filter((span) => span.kind === kind && span.status._tag === "Ended")
      return found.length >= count && found
    }) as Effect.Effect<Array<Tracer.NativeSpan>>
  return { spans, ended, traced: Effect.withTracer(tracer) }
}

export const visibility = (target: Target) => {
  const { test, underEach } = testsOn(target)

  describe("metrics", () => {
    for (const ordering of ["partition", "none"] as const) {
      test(`count messages, bytes, commits, rebalances and handling time under "${ordering}"`, 1, function* (world) {
        yield* world.producer.sendAll(range(5).map(() => ({ topic: world.topic, key: "ab", value: "cde" })))
        const member = yield* world.join(
          Handler.eachMessage(() => Effect.sleep(50), { ordering }),
          { autoCommit: false }
        )
        yield* until(
          "all marked",
          Effect.map(member.claims, ([claim]) => claim?.mark === 5)
        )
        yield* member.stop
        const series = yield* seriesOf(world.groupId)
        expect(series).toMatchObject({
          messages_total: { count: 5 },
          bytes_total: { count: 25 },
          "commits_total outcome=acknowledged": { count: 1 },
          rebalances_total: { count: 1 }
        })
        expect(series["handling_seconds"]!["min"]).toBeGreaterThanOrEqual(0.045)
      })
    }

    underEach("show lag by partition, and leave no series for one given up", 2, function* (world) {
      const lags = Effect.map(seriesOf(world.groupId), (series) =>
        Object.entries(series)
          .flatMap(([name, state]) => (name.startsWith("lag") ? [`${name}: ${state["value"]}`] : []))
          .toSorted()
      )
      const lagsAre = (expected: Array<string>) =>
        until(
          `lags of ${expected.join()}`,
          Effect.map(lags, (now) => now.join() === expected.join())
        )
      const handler = Handler.make({
        consumeClaim: marking(({ offset }) => (offset === 2 ? Effect.never : Effect.void))
      })
      yield* world.produce(5)
      const first = yield* world.join(handler, { drainTimeout: 0 })
      yield* lagsAre(["lag partition=0: 3", "lag partition=1: 3"])
      const elsewhere = yield* world
        .join(handler, { drainTimeout: 0 })
        .pipe(Effect.provideService(Metric.MetricRegistry, new Map()))
      const [kept] = yield* world.settle([first, elsewhere])
      yield* lagsAre([`lag partition=${kept![0]}: 3`])
      yield* first.stop
      expect(yield* lags).toEqual([])
    })
  })

  test("a subscriber to events that never reads holds nothing up", 1, function* (world) {
    const handler = Handler.make({
      setup: (session) => Effect.forEach(range(5000), () => session.seek(world.at(0), 0), { discard: true }),
      consumeClaim: marking()
    })
    const member = yield* world.join(handler, { autoCommit: 20 })
    yield* Effect.forkScoped(
      Stream.runForEach(member.group.events, () => Effect.never),
      { startImmediately: true }
    )
    yield* world.produce(1)
    yield* world.committedReaches({ 0: 1 })
    expect(member.events("Sought")).toHaveLength(5000)
  })

  describe("spans", () => {
    test("carry a trace from the producer to the handler", 1, function* (world) {
      const { ended, traced } = recordSpans()
      const producer = yield* Producer.make({ tracing: true })
      yield* traced(producer.send({ topic: world.topic, key: "secret", value: "secret" }))
      const handler = Handler.eachMessage(Tracing.traced(() => Effect.withSpan(Effect.void, "charge")))
      yield* traced(world.join(handler))
      const [[send], [process], [charge]] = yield* Effect.all([
        ended("producer", 1),
        ended("consumer", 1),
        ended("internal", 1)
      ])

      const common = {
        "messaging.system": "kafka",
        "messaging.destination.name": world.topic,
        "messaging.destination.partition.id": "0",
        "messaging.kafka.offset": 0
      }
      const operation = (name: string) => ({ "messaging.operation.name": name, "messaging.operation.type": name })
      expect([send!.name, process!.name]).toEqual([`send ${world.topic}`, `process ${world.topic}`])
      expect(Object.fromEntries(send!.attributes)).toEqual({ ...common, ...operation("send") })
      expect(Object.fromEntries(process!.attributes)).toEqual({
        ...common,
        ...operation("process"),
        "messaging.consumer.group.name": world.groupId
      })
      expect(Option.getOrThrow(process!.parent).spanId).toBe(send!.spanId)
      expect(charge!.traceId).toBe(send!.traceId)
    })

    test("link a batch to its senders, pass over a malformed header, and name the error", 1, function* (world) {
      class Declined extends Data.TaggedError("Declined") {}
      const { ended, traced } = recordSpans()
      const producer = yield* Producer.make({ tracing: true })
      const record = { topic: world.topic, value: "x" }
      yield* traced(
        Effect.andThen(
          producer.sendAll([record, record]),
          producer.sendAll([record, { ...record, headers: { traceparent: "?" } }])
        )
      )
      const handler = Handler.eachBatch(
        Tracing.traced(() => Effect.fail(new Declined())),
        { maxSize: 4, maxWait: "1 hour" }
      )
      yield* Fiber.await((yield* traced(Effect.withSpan(world.join(handler), "main"))).fiber)
      const [sends, [process]] = yield* Effect.all([ended("producer", 2), ended("consumer", 1)])

      expect(process!.links.map((link) => link.span.spanId)).toEqual(sends.map((span) => span.spanId))
      expect(Option.isNone(process!.parent)).toBe(true)
      expect(Object.fromEntries(process!.attributes)).toMatchObject({
        "messaging.batch.message_count": 4,
        "error.type": "Declined"
      })
    })

    test("are made only when asked for", 1, function* (world) {
      const { spans, traced } = recordSpans()
      const seen = new Seen()
      yield* traced(Effect.andThen(world.produce(1), world.join(seen.handler)))
      yield* seen.count(1)
      expect(spans).toEqual([])
      expect(Message.header(seen.messages[0]!, "traceparent")).toBeUndefined()
    })
  })
}
