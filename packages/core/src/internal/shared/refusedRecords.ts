import * as KafkaError from "../../KafkaError.ts"

/** A record that the broker refused for its own fault, by its index in the call. */
export interface Refused {
  readonly index: number
  readonly error: KafkaError.KafkaError
}

/** The error of a send of `count` records, of which the broker refused one or more. */
export const refusedRecords = (
  refused: ReadonlyArray<Refused>,
  count: number,
  inTransaction: boolean
): KafkaError.KafkaError => {
  const sorted = refused.toSorted((a, b) => a.index - b.index)
  const { index, error } = sorted[0]!
  const more = sorted.length > 1 ? ` and ${sorted.length - 1} more` : ""
  const others = inTransaction || sorted.length === count ? "" : ", and wrote the others"
  return KafkaError.make({
    _tag: "InvalidRecord",
    field: error.reason._tag === "InvalidRecord" ? error.reason.field : "record",
    refused: sorted.map((record) => record.index),
    message: count === 1 ? error.message : `The broker refused record ${index}${more}${others}. ${error.message}`
  })
}
