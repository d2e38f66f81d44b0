import * as Partition from "@effect-sarama/core/Partition"
import * as Effect from "effect/Effect"
import type { GroupEvent, SessionEnded } from "../../GroupEvent.ts"
import { listed } from "../session/handlerErrors.ts"

const unclean = ({ cause, claims, committed, drained }: SessionEnded): string | undefined => {
  if (cause._tag === "Lost" || (drained && committed)) return undefined
  const faults = [
    ...(drained ? [] : ["its work did not end within drainTimeout and cleanupTimeout"]),
    ...(committed ? [] : ["its final commit was not acknowledged"])
  ]
  return `The hand-over of ${listed(claims)} was not clean: ${faults.join(", and ")}. Messages may be repeated.`
}

/** Makes the log line for each event that needs one. A healthy member says nothing at Info, and an outage little. */
export const makeEventLog = (): ((event: GroupEvent) => Effect.Effect<void> | undefined) => {
  let failedCommits = 0
  return (event) => {
    switch (event._tag) {
      case "Assigned":
      case "Revoked":
        return Effect.logDebug(`${event._tag} ${listed(event.partitions)}.`)
      case "Lost":
        return Effect.logWarning(
          `The member was evicted or fenced, and lost ${listed(event.partitions)}. Messages since the last commit will be repeated.`
        )
      case "SessionEnded": {
        const warning = unclean(event)
        return warning === undefined ? undefined : Effect.logWarning(warning)
      }
      case "Committed":
        failedCommits = 0
        return undefined
      case "CommitFailed":
        // Any rebalance can refuse a commit or two.
        if (event.error.reason._tag === "Rebalancing" || failedCommits++ > 0) return undefined
        return Effect.logWarning(`A commit failed: ${event.error.message}`)
      case "OffsetReset":
        return Effect.logWarning(
          `Offset ${event.from} of ${Partition.label(event)} is out of range. Going on from ${event.to}, as outOfRange says.`
        )
      case "Down":
        return Effect.logWarning(`The group's coordinator is unreachable; retrying. ${event.error.message}`)
      case "Up":
        return Effect.logInfo("The group's coordinator is reachable again.")
      default:
        return undefined
    }
  }
}
