import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Options } from "../../WakeUp.ts"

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
