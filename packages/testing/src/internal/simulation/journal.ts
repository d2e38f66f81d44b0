import * as Effect from "effect/Effect"
import type { DriverFact, Entry } from "../history/entries.ts"
import type { Loop } from "./loop.ts"

const slots = { Delivered: 0, Finished: 1, Marked: 2 }

/** The history of a run as it is written. */
export class Journal {
  readonly entries: Array<Entry> = []
  /** When a partition was last delivered, finished or marked further than before. */
  progressAt = 0
  private readonly loop: Loop
  // By topic, and in it three offsets for each partition.
  private readonly furthest = new Map<string, Array<number>>()
  private listener: ((entry: Entry) => void) | undefined

  constructor(loop: Loop) {
    this.loop = loop
  }

  add(fact: DriverFact): void {
    this.write({ at: this.loop.elapsed, ...fact })
  }

  note(text: string): void {
    this.add({ _tag: "Note", text })
  }

  write(entry: Entry): void {
    this.listener?.(entry)
    // What the broker stores is known exactly, so a member's word for it is not needed.
    if (entry._tag !== "Committed") this.entries.push(entry)
    if (entry._tag !== "Delivered" && entry._tag !== "Finished" && entry._tag !== "Marked") return
    const furthest = this.furthest.get(entry.topic) ?? []
    const slot = 3 * entry.partition + slots[entry._tag]
    const offset = entry._tag === "Delivered" ? entry.offsets.at(-1)! : entry.offset
    if (offset <= (furthest[slot] ?? -1)) return
    furthest[slot] = offset
    this.furthest.set(entry.topic, furthest)
    this.progressed()
  }

  /** Counts repeats as progress once more. */
  startOver(): void {
    this.furthest.clear()
    this.progressed()
  }

  /** Gives the member of the next such entry before any other fiber runs, or undefined if none comes in time. */
  next(tag: Entry["_tag"], withinMs: number): Effect.Effect<string | undefined> {
    return Effect.callback(
      (resume) => {
        const end = (member?: string): void => {
          cancel()
          this.listener = undefined
          this.loop.first(() => resume(Effect.succeed(member)))
        }
        const cancel = this.loop.after(withinMs, end)
        this.listener = (entry) => entry._tag === tag && "member" in entry && end(entry.member)
      },
      { blockedOn: this }
    )
  }

  private progressed(): void {
    this.progressAt = this.loop.elapsed
    this.loop.idleOperations = 0
  }
}
