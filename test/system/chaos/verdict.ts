/** Checks each group's history, and counts what it went through. */
import type { Partition } from "@effect-sarama/core"
import { History } from "@effect-sarama/testing"
import { readFileSync } from "node:fs"
import { join } from "node:path"
import type { Group } from "./groups.ts"
import type { Pulse } from "./pod.ts"

export interface Outcome {
  readonly folder: string
  readonly produced: ReadonlyArray<History.Produced>
  readonly pulses: ReadonlyArray<Pulse>
  readonly committed: ReadonlyArray<Partition.PartitionOffset>
}

export const judge = ({ handler, options: { groupId }, wakeUp }: Group, outcome: Outcome) => {
  const { committed, folder, produced, pulses } = outcome
  const entries = [groupId, "faults"]
    .flatMap((name) => readFileSync(join(folder, `${name}.jsonl`), "utf8").split("\n"))
    .flatMap((line) => (line === "" ? [] : (JSON.parse(line) as History.Entry)))
    .toSorted((a, b) => a.at - b.at)
  const ordering = handler === "key" ? "key" : "partition"
  const problems = History.check({ entries, produced, committed, ordering }).map(History.format)

  const finished = entries.flatMap((entry) => (entry._tag === "Finished" ? `${entry.partition}@${entry.offset}` : []))
  const handled = new Set(finished)
  const ends = entries.filter((entry) => entry._tag === "SessionEnded")
  const total = (field: "sleeps" | "wakes") =>
    pulses.reduce((sum, pulse) => sum + (pulse.groupId === groupId ? pulse[field] : 0), 0)
  const figures = {
    handled: handled.size,
    lost: produced.filter(({ offset, partition }) => !handled.has(`${partition}@${offset}`)).length,
    repeated: finished.length - handled.size,
    sessions: ends.length,
    unclean: ends.filter(({ clean }) => !clean).length,
    sleeps: total("sleeps"),
    wakes: total("wakes")
  }
  if (handled.size > produced.length)
    problems.push(
      `It handled ${handled.size - produced.length} more messages than were sent: the producer wrote some twice.`
    )
  if (wakeUp && figures.sleeps === 0) problems.push("No partition slept, so the wake-up layer was not tested.")
  return { groupId, figures, problems: problems.map((problem) => `Group ${groupId}: ${problem}`) }
}
