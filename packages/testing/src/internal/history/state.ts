/** What the checker keeps of each member, session, claim and partition. */
import { Completion } from "./completion.ts"

export class MemberState {
  readonly name: string
  readonly sessions = new Map<number, SessionState>()
  readonly open = new Set<SessionState>()
  hasCrashed = false
  /** It was evicted, and has not said that it knows. */
  isUnaware = false
  isDown = false

  constructor(name: string) {
    this.name = name
  }
}

export interface SessionState {
  readonly member: MemberState
  readonly id: number
  /** It was reported as clean, and its member belonged to the group throughout. */
  isClean: boolean
  wasDrained: boolean | undefined
  phase: "opened" | "setUp" | "cleaning"
  claims: number
  hadClaims: boolean
  isClosed: boolean
}

export interface ClaimState {
  readonly session: SessionState
  readonly start: number
  /** The lowest offset that may be delivered without a seek. */
  next: number
  runs: number
  /** Delivered, and from `marked` on not yet marked. */
  readonly delivered: Array<number>
  marked: number
}

/** Seeks that have not yet shown as a step back. Each allows one, to no offset below the lowest of them. */
class Rewinds {
  private count = 0
  private lowest = Infinity

  add(offset: number): void {
    this.count++
    this.lowest = Math.min(this.lowest, offset)
  }

  allows(offset: number): boolean {
    return offset >= this.lowest
  }

  take(offset: number): boolean {
    if (!this.allows(offset)) return false
    if (--this.count === 0) this.lowest = Infinity
    return true
  }
}

export class PartitionState extends Completion {
  readonly owners = new Set<SessionState>()
  /** Each member's latest claim. */
  readonly claims = new Map<string, ClaimState>()
  /** What each member knows to be committed; its own entry for a commit may come after another's for a later one. */
  readonly knownCommits = new Map<string, number>()
  readonly finishers = new Map<number, ClaimState>()
  readonly commitRewinds = new Rewinds()
  readonly readRewinds = new Rewinds()
  committed = 0
  furthest = 0
  /** The offsets that seeks may have brought back. */
  replayFrom = Infinity
  replayBelow = 0
  /** The offsets, both included, at which a member may still be in a log that has been cut. */
  staleFrom = Infinity
  staleTo = -1
  /** The offsets that handlers have asked for, which need not be in the log. */
  readonly seeks = new Set<number>()

  mayBeStale(offset: number): boolean {
    return offset >= this.staleFrom && offset <= this.staleTo
  }

  /** Whether a member at this offset may be sent back because the log was cut; it may have fetched further ahead. */
  mayBeReset(offset: number): boolean {
    return offset <= this.staleTo
  }
}
