// The type checker is what runs these.
import {
  type Claim,
  ConsumerGroup,
  Consumers,
  Handler,
  RetryTopics,
  type Session,
  TopicTable,
  Tracing
} from "@effect-sarama/consumer"
import { Codec, type Kafka, type KafkaError, type Message, Producer, Topic } from "@effect-sarama/core"
import { expectTypeOf, it } from "@effect/vitest"
import { Context, Effect, Layer, Stream } from "effect"

class Ledger extends Context.Service<Ledger, number>()("Ledger") {}
class Mail extends Context.Service<Mail, string>()("Mail") {}
const bill = (_message: Message.Message) => Effect.andThen(Ledger, Effect.fail("declined" as const))

it("infers the state, each function's errors and services, and leaves Scope out", () => {
  const handler = Handler.make({
    setup: () => Effect.acquireRelease(Effect.succeed({ seen: 0 }), () => Effect.void),
    consumeClaim: (session, claim, state) => {
      expectTypeOf(state).toEqualTypeOf<{ seen: number }>()
      return Stream.runForEach(claim.messages, (message) => Effect.andThen(bill(message), session.markMessage(message)))
    },
    cleanup: (_, state) => Effect.andThen(Mail, Effect.fail(state.seen))
  })
  expectTypeOf(handler).toEqualTypeOf<Handler.Handler<"declined" | number, Ledger | Mail>>()
})

it("needs no setup", () => {
  const handler = Handler.perPartition({ consumeClaim: (_, claim) => Stream.runForEach(claim.messages, bill) })
  expectTypeOf(handler).toEqualTypeOf<Handler.Handler<"declined", Ledger>>()
})

it("takes a class, or a value typed as a Lifecycle", () => {
  class Billing implements Handler.Lifecycle<number, "declined", Ledger> {
    setup() {
      return Effect.succeed(0)
    }
    consumeClaim(_: Session.Session, claim: Claim.Claim, _state: number) {
      return Stream.runForEach(claim.messages, bill)
    }
  }
  const lifecycle: Handler.Lifecycle<number, "declined", Ledger> = new Billing()
  expectTypeOf(Handler.make(new Billing())).toEqualTypeOf<Handler.Handler<"declined", Ledger>>()
  expectTypeOf(Handler.make(lifecycle)).toEqualTypeOf<Handler.Handler<"declined", Ledger>>()
})

it("lets errors and services flow out of every kind of handler", () => {
  const handler = Handler.unwrap(
    Effect.as(Effect.andThen(Mail, Effect.scope), Handler.eachMessage(Tracing.traced(bill)))
  )
  expectTypeOf(handler).toEqualTypeOf<Handler.Handler<"declined", Ledger | Mail>>()
  expectTypeOf(
    Handler.transactional(() => Effect.andThen(Producer.Producer, Mail), { transactionalId: "t" })
  ).toEqualTypeOf<Handler.Handler<never, Mail | Kafka.Kafka>>()
  Handler.eachBatch(
    Tracing.traced((messages) => Effect.succeed(expectTypeOf(messages[0]).toEqualTypeOf<Message.Message>()))
  )

  const layer = ConsumerGroup.serve({ groupId: "g", topics: ["orders"] }, handler)
  type Errors = "declined" | KafkaError.KafkaError
  expectTypeOf(layer).toEqualTypeOf<
    Layer.Layer<never, Errors, Consumers.Launched<Errors> | Kafka.Kafka | Ledger | Mail>
  >()
  expectTypeOf(Consumers.launch(layer)).toEqualTypeOf<Effect.Effect<never, Errors, Kafka.Kafka | Ledger | Mail>>()
})

it("leaves the Scope of a call out of a handler's requirements", () => {
  const scoped = () => Effect.andThen(Effect.scope, Mail)
  expectTypeOf(Handler.eachMessage(scoped)).toEqualTypeOf<Handler.Handler<never, Mail>>()
  expectTypeOf(Handler.eachMessage(Tracing.traced(scoped))).toEqualTypeOf<Handler.Handler<never, Mail>>()
  expectTypeOf(Handler.eachBatch(scoped)).toEqualTypeOf<Handler.Handler<never, Mail>>()
  expectTypeOf(Handler.transactional(scoped, { transactionalId: "t" })).toEqualTypeOf<
    Handler.Handler<never, Mail | Kafka.Kafka>
  >()
})

it("unites the errors and services of before, and of the handlers of several topics", () => {
  const before = () => Effect.andThen(Mail, Effect.fail(1))
  type Both = Handler.Handler<"declined" | number, Ledger | Mail>
  expectTypeOf(Handler.eachMessage(bill, { before })).toEqualTypeOf<Both>()
  const handler = Handler.byTopic({
    orders: Handler.eachMessage(bill),
    clicks: Handler.eachBatch(before),
    views: Handler.perPartition({ consumeClaim: (session) => session.done })
  })
  expectTypeOf(handler).toEqualTypeOf<Both>()
})

it("offers a function's errors to while, and takes a table's from onDecodeError", () => {
  const { handler } = RetryTopics.make(bill, {
    groupId: "g",
    topics: ["orders"],
    delays: ["1 second"],
    while: (error) => (expectTypeOf(error).toEqualTypeOf<"declined">(), true)
  })
  expectTypeOf(handler).toEqualTypeOf<Handler.Handler<"declined" | KafkaError.KafkaError, Ledger | Producer.Producer>>()
  const topic = Topic.make("prices", { key: Codec.text, value: Codec.text })
  const [strict, lenient] = [TopicTable.make(topic), TopicTable.make(topic, { onDecodeError: () => Effect.void })]
  expectTypeOf<Effect.Error<typeof strict>>().toEqualTypeOf<Topic.DecodeError | KafkaError.KafkaError>()
  expectTypeOf<Effect.Error<typeof lenient>>().toEqualTypeOf<KafkaError.KafkaError>()
})

it("keeps the errors that an inline catchTag leaves", () => {
  const work = Effect.fail<{ _tag: "Caught" } | { _tag: "Left" }>({ _tag: "Left" })
  const handlers = [
    Handler.eachMessage((_message) => Effect.catchTag(work, "Caught", () => Effect.void)),
    Handler.eachBatch((_messages) => Effect.catchTag(work, "Caught", () => Effect.void)),
    Handler.make({ consumeClaim: (_session) => Effect.catchTag(work, "Caught", () => Effect.void) })
  ] as const
  type Left = Handler.Handler<{ _tag: "Left" }>
  expectTypeOf(handlers).toEqualTypeOf<readonly [Left, Left, Left]>()
})

it("keeps a handler's error in the type of launch, whatever catches its layer's errors", () => {
  const layer = ConsumerGroup.serve({ groupId: "g", topics: ["orders"] }, Handler.eachMessage(bill))
  const dying = Consumers.launch(Layer.orDie(layer))
  const caught = Consumers.launch(Layer.catch(layer, () => Layer.empty))
  expectTypeOf<"declined" | KafkaError.KafkaError>().toExtend<Effect.Error<typeof dying>>()
  expectTypeOf<"declined" | KafkaError.KafkaError>().toExtend<Effect.Error<typeof caught>>()
})

it("forbids mixing the protocols' options", () => {
  expectTypeOf({ groupId: "g", protocol: "consumer", assignor: "range" } as const).toExtend<ConsumerGroup.Options>()
  expectTypeOf({
    groupId: "g",
    protocol: "consumer",
    assignor: "roundrobin"
  } as const).not.toExtend<ConsumerGroup.Options>()
  expectTypeOf({ groupId: "g", protocol: "consumer", sessionTimeout: 1 } as const).not.toExtend<ConsumerGroup.Options>()
  expectTypeOf({ groupId: "g", assignor: "uniform" } as const).not.toExtend<ConsumerGroup.Options>()
})
