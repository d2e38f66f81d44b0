import * as Check from "@effect-sarama/core/internal/shared/check"
import type * as Duration from "effect/Duration"

/** When partitions sleep and wake. */
export interface Options {
  /** The time over which messages are counted, and the least that a partition stays awake; 5 seconds by default. */
  readonly window?: Duration.Input | undefined
  /** A partition wakes at this many messages in a window, and sleeps at under half as many; 100 by default. */
  readonly wakeAt?: number | undefined
  /** How long the broker holds a fetch of the poller that finds nothing; 10 seconds by default. */
  readonly maxWait?: Duration.Input | undefined
}

export interface Settings {
  readonly windowMs: number
  readonly wakeAt: number
  readonly maxWaitMs: number
}

export const settingsOf = (options: Options): Settings => {
  Check.options("WakeUp options", options, ["window", "wakeAt", "maxWait"])
  return {
    windowMs: Check.millis("window", options.window ?? "5 seconds", 1),
    wakeAt: Check.integer("wakeAt", options.wakeAt ?? 100, 1, 1_000_000),
    maxWaitMs: Check.millis("maxWait", options.maxWait ?? "10 seconds", 1, 30_000)
  }
}
