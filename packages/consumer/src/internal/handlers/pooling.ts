import * as Check from "@effect-sarama/core/internal/shared/check"

/** How `eachMessage` overlaps calls. */
export interface PoolOptions {
  /** Which messages wait for one another: those of a partition (the default), those of a key in it, or none. */
  readonly ordering?: "partition" | "key" | "none" | undefined
  /** The most calls at once in the whole member; by default one for each partition, or 16 with another `ordering`. */
  readonly concurrency?: number | "unbounded" | undefined
  /** How many messages of a partition may be in hand past its mark; 1,000 by default, or `concurrency` if that is more. */
  readonly maxAhead?: number | undefined
}

/** `PoolOptions` after validation. */
export interface Pooling {
  readonly byKey: boolean
  readonly concurrency: number
  readonly maxAhead: number
}

export const poolOptionNames: ReadonlyArray<keyof PoolOptions> = ["ordering", "concurrency", "maxAhead"]

/** Undefined where each partition simply takes one message after another. */
export const poolingOf = (options: PoolOptions): Pooling | undefined => {
  const ordering = Check.oneOf("ordering", options.ordering ?? "partition", ["partition", "key", "none"])
  const asked = options.concurrency ?? (ordering === "partition" ? "unbounded" : 16)
  const concurrency = asked === "unbounded" ? Infinity : Check.integer("concurrency", asked, 1)
  const maxAhead = Check.integer("maxAhead", options.maxAhead ?? Math.max(1000, asked === "unbounded" ? 0 : asked), 1)
  if (ordering !== "partition") return { byKey: ordering === "key", concurrency, maxAhead }
  return concurrency === Infinity ? undefined : { byKey: false, concurrency, maxAhead: 1 }
}
