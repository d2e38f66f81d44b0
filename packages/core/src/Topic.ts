/** A topic's name with the types of its keys and values. */
import * as Data from "effect/Data"
import * as Effect from "effect/Effect"
import * as Check from "./internal/shared/check.ts"
import * as Codec from "./Codec.ts"
import type { Message } from "./Message.ts"
import { label } from "./Partition.ts"
import type { ProducerRecord } from "./Producer.ts"

/** A message with its key and value decoded; it can be marked like the original. */
export interface Decoded<K, V> extends Omit<Message, "key" | "value"> {
  readonly key: K
  readonly value: V
}

/** A record to encode; the key may be left out if its codec is nullable. */
export type TypedRecord<K, V> = Omit<ProducerRecord, "topic" | "key" | "value"> & {
  readonly value: V
} & (null extends K ? { readonly key?: K | undefined } : { readonly key: K })

/** A message's key or value is not what its codec reads; the error holds none of its bytes. */
export class DecodeError extends Data.TaggedError("DecodeError")<
  Codec.Target & { readonly partition: number; readonly offset: number; readonly reason: string }
> {
  override get message(): string {
    return `The ${this.part} at offset ${this.offset} of ${label(this)} cannot be decoded: ${this.reason}.`
  }
}

/** A record's key or value is not what its codec writes; the error holds none of its data. */
export class EncodeError extends Data.TaggedError("EncodeError")<Codec.Target & { readonly reason: string }> {
  override get message(): string {
    return `A ${this.part} for ${this.topic} cannot be encoded: ${this.reason}.`
  }
}

/** Decodes messages and encodes records; `E` and `R` come from its codecs. */
export interface Topic<K, V, E = never, R = never> {
  readonly name: string
  readonly codecs: { readonly key: Codec.Codec<K, E, R>; readonly value: Codec.Codec<V, E, R> }
  /** Also reads copies of this topic's messages in another, such as its dead letters. */
  readonly decode: (message: Message) => Effect.Effect<Decoded<K, V>, DecodeError | E, R>
  /** Gives what `Producer.send` takes. */
  readonly encode: (record: TypedRecord<K, V>) => Effect.Effect<ProducerRecord, EncodeError | E, R>
}

const checkCodec = (field: string, codec: Codec.Codec<any, unknown, unknown>): void => {
  if (typeof codec?.decode !== "function" || typeof codec.encode !== "function") {
    throw Check.invalid(field, "must be a codec, such as Codec.text or Codec.json(schema)")
  }
}

/** Describes a topic, whose keys are nullable bytes unless `key` is given; it throws a `KafkaError` for a bad argument. */
export const make = <V, K = Buffer | null, E1 = never, R1 = never, E2 = never, R2 = never>(
  name: string,
  codecs: { readonly key?: Codec.Codec<K, E1, R1> | undefined; readonly value: Codec.Codec<V, E2, R2> }
): Topic<K, V, E1 | E2, R1 | R2> => {
  const topic = Check.topic("name", name)
  Check.options("codecs", codecs, ["key", "value"])
  const { key: keys = Codec.nullable(Codec.bytes) as unknown as Codec.Codec<K>, value: values } = codecs
  checkCodec("key", keys)
  checkCodec("value", values)
  const ofKey: Codec.Target = { topic, part: "key" }
  const ofValue: Codec.Target = { topic, part: "value" }

  const decode = <A, E, R>(codec: Codec.Codec<A, E, R>, target: Codec.Target, message: Message) =>
    Effect.mapErrorEager(codec.decode(message[target.part], target), (error) => {
      if (!(error instanceof Codec.Malformed)) return error
      const { offset, partition, topic } = message
      return new DecodeError({ topic, partition, offset, part: target.part, reason: error.reason })
    })

  const encode = <A, E, R>(codec: Codec.Codec<A, E, R>, target: Codec.Target, data: A) =>
    Effect.mapErrorEager(codec.encode(data, target), (error) =>
      error instanceof Codec.Malformed ? new EncodeError({ ...target, reason: error.reason }) : error
    )

  return {
    name: topic,
    codecs: { key: keys, value: values },
    decode: (message) =>
      Effect.suspend(() =>
        Effect.flatMapEager(decode<K, E1, R1>(keys, ofKey, message), (key) =>
          Effect.mapEager(decode(values, ofValue, message), (value) => ({
            ...message,
            headers: message.headers,
            key,
            value
          }))
        )
      ),
    encode: (record) =>
      Effect.suspend(() =>
        Effect.flatMapEager(encode<K, E1, R1>(keys, ofKey, (record.key ?? null) as K), (key) =>
          Effect.mapEager(encode(values, ofValue, record.value), (value) => ({ ...record, topic, key, value }))
        )
      )
  }
}
