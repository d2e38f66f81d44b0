// Avro through Confluent's schema registry client. For a real registry, put its address in place of mock://.
import {
  AvroDeserializer,
  AvroSerializer,
  SchemaRegistryClient,
  SerdeType,
  SubjectNameStrategyType
} from "@confluentinc/schemaregistry"
import { Handler } from "@effect-sarama/consumer"
import { Codec, Topic } from "@effect-sarama/core"
import { Console, Data, Effect } from "effect"
import { consumeToEnd, fill, run, temporaryTopic, unique } from "./support/demo.ts"

class RegistryError extends Data.TaggedError("RegistryError")<{ readonly cause: unknown }> {}

const registry = SchemaRegistryClient.newClient({ baseURLs: ["mock://"] })
const byTopic = { subjectNameStrategyType: SubjectNameStrategyType.TOPIC }
const serializer = new AvroSerializer(registry, SerdeType.VALUE, { ...byTopic, useLatestVersion: true })
const deserializer = new AvroDeserializer(registry, SerdeType.VALUE, byTopic)

const ask = <A>(request: () => Promise<A>) =>
  Effect.tryPromise({ try: request, catch: (cause) => new RegistryError({ cause }) })

// Avro's own errors quote the data.
const convert = <A>(conversion: () => Promise<A>) =>
  Effect.tryPromise({
    try: conversion,
    catch: () => new Codec.Malformed({ reason: "it does not fit its Avro schema" })
  })

// The schema is fetched first, and cached, so that an outage of the registry is never taken for a bad message.
const avro = <A>() =>
  Codec.makeEffect({
    decode: Effect.fnUntraced(function* (bytes, { topic }) {
      if (bytes.length < 5 || bytes[0] !== 0) return yield* new Codec.Malformed({ reason: "it has no schema id" })
      yield* ask(() => registry.getBySubjectAndId(`${topic}-value`, bytes.readInt32BE(1)))
      return yield* convert<A>(() => deserializer.deserialize(topic, bytes))
    }),
    encode: Effect.fnUntraced(function* (value: A, { topic }) {
      yield* ask(() => registry.getLatestSchemaMetadata(`${topic}-value`))
      return yield* convert(() => serializer.serialize(topic, value))
    })
  })

const orders = Topic.make(unique("orders"), { value: avro<{ readonly id: string; readonly cents: number }>() })
const schema = JSON.stringify({
  type: "record",
  name: "Order",
  fields: [
    { name: "id", type: "string" },
    { name: "cents", type: "int" }
  ]
})

const show = Handler.eachMessage((message) =>
  Effect.flatMap(orders.decode(message), ({ value }) => Console.log(`${value.id} costs ${value.cents} cents`))
)

run(
  Effect.gen(function* () {
    yield* ask(() => registry.register(`${orders.name}-value`, { schemaType: "AVRO", schema }, false))
    yield* temporaryTopic(orders.name)
    yield* fill(orders.name, [yield* orders.encode({ value: { id: "o-1", cents: 1250 } })])
    yield* consumeToEnd(orders.name, show)
  })
)
