/** Histories in words. */
import * as Partition from "@effect-sarama/core/Partition"
import type { PartitionOffset, TopicPartition } from "@effect-sarama/core/Partition"
import { type Entry, rules, type Violation } from "./entries.ts"

/** What a violation is about. */
export interface Subject {
  readonly of?: TopicPartition | undefined
  /** A message whose own entries are shown however long ago they were. */
  readonly offset?: number | undefined
  readonly member?: string | undefined
}

const mostRoutine = 6
const mostOthers = 14

const isRoutine = ({ _tag }: Entry): boolean => _tag === "Delivered" || _tag === "Marked" || _tag === "Finished"

const concerns = (entry: Entry, offset: number): boolean =>
  entry._tag === "Delivered"
    ? entry.offsets.includes(offset)
    : "offset" in entry && entry.offset === (entry._tag === "Marked" ? offset + 1 : offset)

/** The last entries up to `end` that bear on the subject, each cut down to its partition. */
export const excerpt = (entries: ReadonlyArray<Entry>, end: number, { member, of, offset }: Subject): Array<Entry> => {
  const isOurs = (other: TopicPartition): boolean => of !== undefined && Partition.compare(of, other) === 0
  const keyOf = (entry: Entry & { readonly member: string; readonly session: number }) =>
    `${entry.session} ${entry.member}`
  const sessions = new Set(
    entries.flatMap((entry) => (entry._tag === "Opened" && entry.claims.some(isOurs) ? keyOf(entry) : []))
  )
  const narrow = (entry: Entry): Entry | undefined => {
    if (entry._tag === "Note" || entry._tag === "Crashed" || entry._tag === "Evicted") return entry
    if (entry._tag === "Committed" || entry._tag === "Stored") {
      const offsets = entry.offsets.filter(isOurs)
      return offsets.length > 0 ? { ...entry, offsets } : undefined
    }
    if (of === undefined) return "member" in entry && entry.member === member ? entry : undefined
    if (entry._tag === "SetUp" || entry._tag === "Reading" || entry._tag === "ClaimEnded") return undefined
    if ("topic" in entry) return isOurs(entry) ? entry : undefined
    return !("session" in entry) || sessions.has(keyOf(entry)) ? entry : undefined
  }
  const picked: Array<Entry> = []
  const left = { routine: mostRoutine, own: mostRoutine, other: mostOthers }
  for (let index = Math.min(end, entries.length - 1); index >= 0; index--) {
    const entry = narrow(entries[index]!)
    if (entry === undefined) continue
    const kind = !isRoutine(entry) ? "other" : offset !== undefined && concerns(entry, offset) ? "own" : "routine"
    if (left[kind]-- > 0) picked.push(entry)
  }
  return picked.toReversed()
}

const place = (at: PartitionOffset): string => `${Partition.label(at)} at ${at.offset}`

const describe = (entry: Entry): string => {
  switch (entry._tag) {
    case "Opened":
      return `sets up session ${entry.session} for ${entry.claims.map(Partition.label).join(", ") || "no partitions"}`
    case "SetUp":
      return `has set up session ${entry.session}`
    case "CleaningUp":
      return `cleans up session ${entry.session}`
    case "Closed":
      return `has closed session ${entry.session}`
    case "ClaimStarted":
      return `starts ${place(entry)}`
    case "ClaimEnded":
      return `has ended its claim on ${Partition.label(entry)}`
    case "Reading":
      return `reads ${Partition.label(entry)} from its mark`
    case "Delivered": {
      const { offsets } = entry
      return `gets ${Partition.label(entry)} at ${offsets[0]}${offsets.length > 1 ? ` to ${offsets.at(-1)}` : ""}`
    }
    case "Marked":
      return `marks ${Partition.label(entry)} below ${entry.offset}`
    case "Finished":
      return `finishes ${place(entry)}`
    case "Seeking":
      return `seeks in ${Partition.label(entry)}`
    case "Sought":
      return `goes on from ${place(entry)}`
    case "OffsetReset":
      return `is out of range, and goes on from ${place(entry)}`
    case "Truncated":
      return `an unclean election cuts ${place(entry)}, from an end of ${entry.end}`
    case "Recreated":
      return `${Partition.label(entry)} is made again, from an end of ${entry.end}`
    case "Committed":
      return `has committed ${entry.offsets.map(place).join(", ")}`
    case "Stored":
      return `the broker stores ${entry.offsets.map(place).join(", ")}`
    case "CommitFailed":
      return `fails to commit (${entry.reason})`
    case "SessionEnded":
      return `has ended session ${entry.session} (${entry.cause}, ${entry.clean ? "clean" : "not clean"})`
    case "Note":
      return entry.text
    default:
      return words[entry._tag]
  }
}

const words = {
  Joined: "has joined",
  Lost: "learns that it has lost its partitions",
  Down: "cannot reach the coordinator",
  Up: "reaches the coordinator again",
  Left: "has left",
  Crashed: "crashes",
  Evicted: "is evicted"
} as const

/** One line for each entry, with its time in seconds. */
export const lines = (timeline: ReadonlyArray<Entry>): string =>
  timeline
    .map(
      (entry) =>
        `${(entry.at / 1000).toFixed(3).padStart(9)} s  ${"member" in entry ? `${entry.member} ` : ""}${describe(entry)}`
    )
    .join("\n")

export const format = ({ message, rule, timeline }: Violation): string =>
  `Broken rule "${rule}": ${rules[rule]}.\n${message}\n${lines(timeline)}`
