/** Turns what users send into validated records. It runs per record, so the good path builds no text. */
import * as Check from "./shared/check.ts"
import * as KafkaError from "../KafkaError.ts"
import type { Header } from "../Message.ts"
import type { OutgoingRecord } from "../Port.ts"

/** Bytes, or a text that is sent as UTF-8. */
export type Data = string | Uint8Array

/** A record to send. */
export interface ProducerRecord {
  readonly topic: string
  /** Null for a tombstone. */
  readonly value: Data | null
  readonly key?: Data | null | undefined
  /** As pairs, they keep their order and a name may repeat. */
  readonly headers?: Readonly<Record<string, Data>> | Iterable<readonly [name: string, value: Data]> | undefined
  /** Chosen by the partitioner if left out. */
  readonly partition?: number | undefined
  /** Milliseconds since the epoch, but not 0; -1 for none, and now if left out. */
  readonly timestamp?: number | undefined
}

const noHeaders: ReadonlyArray<Header> = []

// The least that the two lengths of a header take on the wire, so that no record that a broker takes counts as larger.
const headerOverhead = 2

const bytes = (field: string, value: unknown): Buffer => {
  if (typeof value === "string") return Buffer.from(value)
  if (Buffer.isBuffer(value)) return value
  if (value instanceof Uint8Array) return Buffer.from(value.buffer, value.byteOffset, value.byteLength)
  throw Check.invalid(field, `must be a text or bytes, but is ${value === null ? "null" : `of type ${typeof value}`}`)
}

const header = (entry: unknown): Header => {
  if (!Array.isArray(entry) || entry.length !== 2) throw Check.invalid("headers", "must hold [name, value] pairs")
  const name: unknown = entry[0]
  if (typeof name !== "string" || name.includes("\0") || !name.isWellFormed())
    throw Check.expected(
      "headers",
      "named by well-formed texts without NUL, where the Confluent client would cut them",
      name
    )
  return [name, bytes(`headers.${name}`, entry[1])]
}

const headers = (given: ProducerRecord["headers"]): ReadonlyArray<Header> => {
  if (given === undefined) return noHeaders
  if (typeof given !== "object" || given === null)
    throw Check.invalid("headers", "must be an object or a list of pairs")
  return Symbol.iterator in given ? Array.from(given, header) : Object.entries(given).map(header)
}

const timestamp = (given: unknown): number => {
  if (given === 0) throw Check.invalid("timestamp", "must not be 0, which the Confluent client would write as now")
  return Check.integer("timestamp", given, Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER)
}

/** The bytes of a record that count towards `maxRecordBytes`. */
export const size = (record: OutgoingRecord): number => {
  let total = (record.key?.length ?? 0) + (record.value?.length ?? 0)
  for (const entry of record.headers) total += Buffer.byteLength(entry[0]) + entry[1].length + headerOverhead
  return total
}

/** Makes a function that validates records, or throws `InvalidRecord` for the first that is wrong. */
export const validator = (
  maxRecordBytes: number
): ((records: Iterable<ProducerRecord>) => ReadonlyArray<OutgoingRecord>) => {
  let knownTopic: string | undefined

  const validate = (given: ProducerRecord): OutgoingRecord => {
    if (typeof given !== "object" || given === null) throw Check.invalid("record", "must be an object")
    if (knownTopic === undefined || given.topic !== knownTopic) knownTopic = Check.topic("topic", given.topic)
    const record: OutgoingRecord = {
      topic: knownTopic,
      partition: given.partition === undefined ? undefined : Check.integer("partition", given.partition, 0),
      timestamp: given.timestamp === undefined ? undefined : timestamp(given.timestamp),
      key: given.key === undefined || given.key === null ? null : bytes("key", given.key),
      value: given.value === null ? null : bytes("value", given.value),
      headers: headers(given.headers)
    }
    if (size(record) <= maxRecordBytes) return record
    throw Check.invalid(
      "value",
      `takes ${size(record)} bytes with its key and headers, but maxRecordBytes is ${maxRecordBytes}. ` +
        "Send less, or raise it and the topic's max.message.bytes"
    )
  }

  return (records) => {
    const valid: Array<OutgoingRecord> = []
    try {
      if (typeof records?.[Symbol.iterator] !== "function") throw Check.invalid("records", "must be a list")
      for (const record of records) valid.push(validate(record))
      return valid
    } catch (error) {
      if (!KafkaError.isKafkaError(error) || error.reason._tag !== "InvalidConfig") throw error
      const message = `Nothing was sent, because in record ${valid.length}, ${error.message}`
      throw KafkaError.make({ _tag: "InvalidRecord", field: error.reason.field, message })
    }
  }
}
