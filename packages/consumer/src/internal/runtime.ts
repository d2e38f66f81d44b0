import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Member, Reader } from "@effect-sarama/core/Port"
import type * as Cause from "effect/Cause"
import type * as Clock from "effect/Clock"
import type * as Context from "effect/Context"
import type { GroupEvent } from "../GroupEvent.ts"
import type { Budget } from "./budget.ts"
import type { Committer } from "./committer.ts"
import type { Locator } from "./locator.ts"
import type { Meters } from "./meters.ts"
import type { Pacer } from "./pacer.ts"
import type { Settings } from "./settings.ts"

/** What the sessions and claims of one `consume` share. */
export interface Runtime {
  readonly settings: Settings
  readonly context: Context.Context<never>
  readonly clock: Clock.Clock
  readonly member: Member
  readonly reader: Reader
  readonly budget: Budget
  readonly pacer: Pacer
  readonly committer: Committer
  readonly locator: Locator
  readonly meters: Meters
  /** False where only transactions commit, and a mark says that one has. */
  readonly commitsMarks: boolean
  readonly isPaused: (of: TopicPartition) => boolean
  readonly emit: (event: GroupEvent) => void
  /** Ends every session cleanly, and then `consume`, with this cause. */
  readonly fail: (cause: Cause.Cause<unknown>) => void
  /** Reacts to a commit that was refused for good, or for want of membership. */
  readonly onRefused: (error: KafkaError) => void
}
