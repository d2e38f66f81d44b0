/** The options of fetching, which members and readers without a group share. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Isolation } from "@effect-sarama/core/Message"
import type { ReaderOptions } from "@effect-sarama/core/Port"
import type * as Duration from "effect/Duration"

/** Where to read when there is no usable offset. */
export type OffsetPolicy = "earliest" | "latest" | "fail"

export const policyOf = (field: string, value: OffsetPolicy): OffsetPolicy =>
  Check.oneOf(field, value, ["earliest", "latest", "fail"])

export interface FetchSettings {
  readonly outOfRange: OffsetPolicy
  /** What the partitions may buffer, after the Reader's part. */
  readonly bufferBytes: number
  readonly reader: ReaderOptions
}

const mebibyte = 2 ** 20

export const fetchSettingsOf = (options: {
  readonly outOfRange?: OffsetPolicy | undefined
  readonly maxBufferBytes?: number | undefined
  readonly isolation?: Isolation | undefined
  readonly maxWait?: Duration.Input | undefined
  readonly minBytes?: number | undefined
  readonly partitionFetchBytes?: number | undefined
}): FetchSettings => {
  const { isolation = "read_committed", partitionFetchBytes = mebibyte } = options
  const maxBufferBytes = Check.integer("maxBufferBytes", options.maxBufferBytes ?? 64 * mebibyte, 1024)
  const readerBytes = Math.floor(maxBufferBytes / 4)
  return {
    outOfRange: policyOf("outOfRange", options.outOfRange ?? "fail"),
    bufferBytes: maxBufferBytes - readerBytes,
    reader: {
      isolation: Check.oneOf("isolation", isolation, ["read_committed", "read_uncommitted"]),
      maxWaitMs: Check.millis("maxWait", options.maxWait ?? 500, 1, 30_000),
      minBytes: Check.integer("minBytes", options.minBytes ?? 1, 1, 64 * mebibyte),
      partitionFetchBytes: Check.integer("partitionFetchBytes", partitionFetchBytes, 1, 512 * mebibyte),
      maxBufferBytes: readerBytes
    }
  }
}
