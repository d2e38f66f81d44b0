import * as Check from "@effect-sarama/core/internal/shared/check"
import type { BatchOptions } from "../../Claim.ts"

/** `BatchOptions` after validation. */
export interface Batching {
  readonly maxSize: number | undefined
  readonly maxWaitMs: number
}

export const oneByOne: Batching = { maxSize: 1, maxWaitMs: 0 }

export const batchOptionNames: ReadonlyArray<keyof BatchOptions> = ["maxSize", "maxWait"]

export const batchingOf = (options: BatchOptions): Batching => ({
  maxSize: options.maxSize === undefined ? undefined : Check.integer("maxSize", options.maxSize, 1),
  maxWaitMs: Check.millis("maxWait", options.maxWait ?? 0, 0)
})
