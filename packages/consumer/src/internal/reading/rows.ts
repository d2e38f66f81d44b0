/** The last value of each key of a topic. */
import * as Codec from "@effect-sarama/core/Codec"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import * as Topic from "@effect-sarama/core/Topic"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Option from "effect/Option"
import { isAscii } from "node:buffer"
import { Changes } from "./changes.ts"

/** A key's new value, or none if a tombstone has removed it. */
export interface Change<K, V> {
  readonly key: K
  readonly value: Option.Option<V>
}

/** Latin-1 maps each byte to one character, so ids are equal exactly when the keys' bytes are. */
type Id = string | null

const idOf = (key: Buffer | null): Id => (key === null ? null : key.toString("latin1"))

// The most that a Map takes.
const maxKeys = 2 ** 24

// Not `Buffer.from`, whose small results pin the pool that they are cut from.
const copyFor = (codec: Codec.Codec<any, unknown, unknown>, bytes: Buffer | null): Buffer | null =>
  bytes === null || codec.copies ? bytes : Buffer.allocUnsafeSlow(bytes.length).fill(bytes.length === 0 ? 0 : bytes)

const isSuccess = <A, E, R>(effect: Effect.Effect<A, E, R>): effect is Exit.Success<A, E> =>
  Exit.isExit(effect) && effect._tag === "Success"

export class Rows<K, V, E, R> {
  readonly changes: Changes<Change<K, V>, unknown> = new Changes()
  private readonly values = new Map<Id, V>()
  /** Only the keys that differ from their ids. */
  private readonly keys = new Map<Id, K>()
  private readonly codecs: Topic.Topic<K, V, E, R>["codecs"]
  private readonly targets: Record<"key" | "value", Codec.Target>
  private readonly onDecodeError: (error: Topic.DecodeError, message: Message) => Effect.Effect<unknown, unknown, R>

  constructor({ codecs, name: topic }: Topic.Topic<K, V, E, R>, onDecodeError: Rows<K, V, E, R>["onDecodeError"]) {
    this.codecs = codecs
    this.targets = { key: { topic, part: "key" }, value: { topic, part: "value" } }
    this.onDecodeError = onDecodeError
  }

  get size(): number {
    return this.values.size
  }

  get entries(): Array<readonly [K, V]> {
    return Array.from(this.values, ([id, value]) => [this.keyOf(id), value])
  }

  get(key: K): Effect.Effect<Option.Option<V>, Topic.EncodeError | E, R> {
    const target = this.targets.key
    return Effect.matchEffect(this.codecs.key.encode(key, target), {
      onSuccess: (data) => {
        const id = idOf(data === null ? null : Buffer.from(data))
        return Effect.succeed(this.values.has(id) ? Option.some(this.values.get(id)!) : Option.none())
      },
      onFailure: (error) =>
        Effect.fail(
          error instanceof Codec.Malformed ? new Topic.EncodeError({ ...target, reason: error.reason }) : error
        )
    })
  }

  /** Most codecs answer at once, and then the loop leaves no step to the fiber. */
  apply(messages: ReadonlyArray<Message>, from: number = 0): Effect.Effect<void, unknown, R> {
    for (let index = from; index < messages.length; index++) {
      const rest = this.applyOne(messages[index]!)
      if (rest !== undefined) return Effect.flatMap(rest, () => this.apply(messages, index + 1))
    }
    this.changes.flush()
    return Effect.void
  }

  private applyOne(message: Message): Effect.Effect<unknown, unknown, R> | undefined {
    const { codecs, targets } = this
    const id = idOf(message.key)
    if (message.value === null) return this.remove(id)
    const isOwnId = (codecs.key as unknown) === Codec.text && id !== null && isAscii(message.key!)
    const key = isOwnId ? Exit.succeed(id as K) : codecs.key.decode(copyFor(codecs.key, message.key), targets.key)
    const decodeValue = () => codecs.value.decode(copyFor(codecs.value, message.value), targets.value)
    const value = isSuccess(key) ? decodeValue() : undefined
    if (value !== undefined && isSuccess(value)) return this.set(id, (key as Exit.Success<K>).value, value.value)
    const or = <A>(
      part: "key" | "value",
      decoding: Effect.Effect<A, E | Codec.Malformed, R>,
      go: (decoded: A) => Effect.Effect<unknown, unknown, R>
    ) =>
      Effect.matchEffect(decoding, {
        onSuccess: go,
        onFailure: (error) => {
          if (!(error instanceof Codec.Malformed)) return Effect.fail(error)
          const { offset, partition, topic } = message
          return this.onDecodeError(
            new Topic.DecodeError({ topic, partition, offset, part, reason: error.reason }),
            message
          )
        }
      })
    return or("key", key, (k) => or("value", value ?? decodeValue(), (v) => this.set(id, k, v) ?? Effect.void))
  }

  private set(id: Id, key: K, value: V): Effect.Effect<never, KafkaError.KafkaError> | undefined {
    if (this.values.size === maxKeys && !this.values.has(id)) {
      const message = `${this.targets.key.topic} has more than ${maxKeys} keys, the most that a table holds.`
      return Effect.fail(KafkaError.make({ _tag: "Unsupported", message }))
    }
    this.values.set(id, value)
    if (key !== id) this.keys.set(id, key)
    if (this.changes.isWatched) this.changes.add(id, { key, value: Option.some(value) })
    return undefined
  }

  private remove(id: Id): undefined {
    if (this.values.delete(id)) this.changes.add(id, { key: this.keyOf(id), value: Option.none() })
    this.keys.delete(id)
  }

  private keyOf(id: Id): K {
    return this.keys.has(id) ? this.keys.get(id)! : (id as K)
  }
}
