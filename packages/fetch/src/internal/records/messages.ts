/** The two kinds of message. Each sets all its fields itself, since a store that both shared would be a slow one. */
import type { Header, Message } from "@effect-sarama/core/Message"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import { inspect } from "node:util"

const noHeaders: ReadonlyArray<Header> = Object.freeze([])

type Fields = [of: TopicPartition, offset: number, timestamp: number, key: Buffer | null, value: Buffer | null]

// A message without headers, as a literal would make it. But once V8 sees a literal's objects outlive a collection, as
// a batch's do, it may put all later ones in the old generation, which halves the rate.
export const PlainMessage = function (
  this: Record<keyof Message, unknown>,
  of: TopicPartition,
  offset: number,
  timestamp: number,
  key: Buffer | null,
  value: Buffer | null
) {
  this.topic = of.topic
  this.partition = of.partition
  this.offset = offset
  this.timestamp = timestamp
  this.key = key
  this.value = value
  this.headers = noHeaders
} as unknown as new (...fields: Fields) => Message
PlainMessage.prototype = Object.prototype

/** Decodes the headers that start at a place in some bytes; they have been checked already. */
export type HeaderReader = (bytes: Buffer, at: number) => ReadonlyArray<Header>

/** A message whose headers are decoded when first asked for. */
export class HeadedMessage implements Message {
  declare readonly topic: string
  declare readonly partition: number
  declare readonly offset: number
  declare readonly timestamp: number
  declare readonly key: Buffer | null
  declare readonly value: Buffer | null
  declare readonly headers: ReadonlyArray<Header>
  readonly #read: HeaderReader
  readonly #bytes: Buffer
  readonly #at: number
  #decoded: ReadonlyArray<Header> | undefined

  // On each message rather than on the prototype, where a spread, a clone or JSON would silently miss it.
  static readonly #headers: PropertyDescriptor = {
    enumerable: true,
    get(this: HeadedMessage) {
      return (this.#decoded ??= this.#read(this.#bytes, this.#at))
    }
  }

  constructor(
    of: TopicPartition,
    offset: number,
    timestamp: number,
    key: Buffer | null,
    value: Buffer | null,
    read: HeaderReader,
    bytes: Buffer,
    at: number
  ) {
    this.topic = of.topic
    this.partition = of.partition
    this.offset = offset
    this.timestamp = timestamp
    this.key = key
    this.value = value
    this.#read = read
    this.#bytes = bytes
    this.#at = at
    Object.defineProperty(this, "headers", HeadedMessage.#headers)
  }

  [inspect.custom](): object {
    return Object.fromEntries(Object.entries(this))
  }
}
