import { label, type PartitionOffset, type TopicPartition } from "@effect-sarama/core/Partition"
import type { Entry, History, Rule, Violation } from "./entries.ts"
import { MemberState, PartitionState, type SessionState } from "./state.ts"
import { excerpt, type Subject } from "./timeline.ts"

type Of<Tag> = Entry & { readonly _tag: Tag }

class Checker {
  readonly violations = new Map<Rule, Violation>()
  private readonly history: History
  private readonly members = new Map<string, MemberState>()
  private readonly partitions = new Map<string, PartitionState>()
  private marksFinish = true
  private index = 0

  constructor(history: History) {
    this.history = history
    for (const [name, produced] of Map.groupBy(history.produced, label)) {
      this.partitions.set(name, new PartitionState(produced[0]!, produced, history.ordering))
    }
    for (const entry of history.entries) this.lookAhead(entry)
    for (; this.index < history.entries.length; this.index++) this.follow(history.entries[this.index]!)
    this.conclude()
  }

  /** Learns what excuses an entry but is recorded after it. */
  private lookAhead(entry: Entry): void {
    switch (entry._tag) {
      case "Finished":
        this.marksFinish = false
        break
      case "Sought":
      case "OffsetReset":
        // A reset to the start of the log passes over nothing.
        if (entry._tag === "OffsetReset" && this.history.outOfRange === "earliest") break
        this.partition(entry).skippedBelow = Math.max(this.partition(entry).skippedBelow, entry.offset)
        break
      case "Truncated":
      case "Recreated":
        this.partition(entry).cutsToCome.push(entry.offset)
        break
      case "Opened": {
        const session = this.session(entry)
        if (!session.member.isUnaware) session.member.open.add(session)
        break
      }
      case "SessionEnded": {
        const session = this.session(entry)
        session.isClean = session.member.open.delete(session) && entry.clean
        session.wasDrained = entry.drained
        break
      }
      case "Evicted":
        this.member(entry).open.clear()
        this.member(entry).isUnaware = true
        break
      case "Lost":
        this.member(entry).isUnaware = false
        break
      case "Crashed":
        this.member(entry).hasCrashed = true
    }
  }

  private follow(entry: Entry): void {
    switch (entry._tag) {
      case "Opened":
        return this.onOpened(entry)
      case "SetUp":
      case "CleaningUp":
      case "Closed":
      case "ClaimEnded":
        return this.onStep(entry)
      case "ClaimStarted":
        this.onStep(entry)
        return this.onClaimStarted(entry)
      case "Reading":
        return this.onReading(entry)
      case "Delivered":
        return this.onDelivered(entry)
      case "Seeking":
      case "Sought":
        return this.onSeek(entry)
      case "OffsetReset":
        this.onReset(entry)
        return this.onSeek(entry)
      case "Truncated":
      case "Recreated":
        return this.onCut(entry)
      case "Marked":
        return this.onMarked(entry)
      case "Finished":
        return this.finish(this.partition(entry), entry.member, entry.offset)
      case "Committed":
      case "Stored":
        for (const offset of entry.offsets) this.onCommit(offset, "member" in entry ? entry.member : undefined)
        return
      case "Down":
      case "Up":
        this.member(entry).isDown = entry._tag === "Down"
    }
  }

  private onOpened(entry: Of<"Opened">): void {
    const session = this.session(entry)
    for (const of of entry.claims) {
      const { owners } = this.partition(of)
      for (const owner of owners) {
        const { id, isClean, isClosed, member } = owner
        // A member that is cut off cannot know whether the group still counts it, but it does know its own sessions.
        if (!isClosed && (member === session.member || (isClean && session.isClean && !member.isDown))) {
          const message = `${entry.member} took ${label(of)} while session ${id} of ${member.name} still had it.`
          this.report("one-owner", message, { of })
        }
        if (isClosed || !isClean || session.isClean) owners.delete(owner)
      }
      owners.add(session)
    }
  }

  private onStep(entry: Of<"SetUp" | "CleaningUp" | "Closed" | "ClaimStarted" | "ClaimEnded">): void {
    const session = this.session(entry)
    const refuse = (what: string): void =>
      this.report("setup-cleanup", `Session ${session.id} of ${entry.member} ${what}.`, { member: entry.member })
    switch (entry._tag) {
      case "SetUp":
        if (session.phase !== "opened") refuse("was set up twice")
        session.phase = "setUp"
        break
      case "ClaimStarted":
        if (session.phase !== "setUp") refuse("started a claim before its setup had ended, or after its cleanup")
        session.claims++
        session.hadClaims = true
        break
      case "ClaimEnded":
        session.claims--
        break
      case "CleaningUp":
        if (session.phase !== "setUp") refuse("was cleaned up twice, or without a setup")
        if (session.claims > 0 && session.wasDrained === true) refuse("was cleaned up while a claim still ran")
        session.phase = "cleaning"
        break
      case "Closed":
        session.isClosed = true
    }
  }

  private onClaimStarted(entry: Of<"ClaimStarted">): void {
    const { member, offset } = entry
    const of = this.partition(entry)
    const session = this.session(entry)
    of.claims.set(member, { session, start: offset, next: offset, runs: 0, delivered: [], marked: 0 })
    of.knownCommits.set(member, of.committed)
    this.requireFinished(of, offset, `${member} started ${label(of)} at ${offset}`)
    if (offset < of.committed && session.isClean && !of.commitRewinds.allows(offset) && !of.mayBeReset(of.committed)) {
      const message = `${member} started ${label(of)} at ${offset}, though ${of.committed} was committed.`
      this.report("repeats", message, { of })
    }
  }

  private onReading(entry: Of<"Reading">): void {
    const of = this.partition(entry)
    const claim = of.claims.get(entry.member)
    if (claim === undefined || claim.runs++ === 0) return
    const isBound = claim.session.isClean && of.replayFrom === Infinity
    claim.next = isBound ? Math.max(claim.start, of.committed) : Math.min(claim.start, of.replayFrom)
  }

  private onDelivered(entry: Of<"Delivered">): void {
    const of = this.partition(entry)
    const claim = of.claims.get(entry.member)
    if (claim === undefined) return
    for (const offset of entry.offsets) {
      if (offset < claim.next && !of.readRewinds.take(offset) && !of.mayBeReset(claim.next)) {
        const message = `${entry.member} got ${label(of)} at ${offset} when nothing below ${claim.next} was due.`
        this.report(offset < claim.start || claim.runs > 1 ? "repeats" : "order", message, { of, offset })
      }
      claim.next = offset + 1
      claim.delivered.push(offset)
      of.furthest = Math.max(of.furthest, claim.next)
    }
  }

  private onSeek(entry: Of<"Seeking" | "Sought" | "OffsetReset">): void {
    const of = this.partition(entry)
    of.replayFrom = Math.min(of.replayFrom, entry.offset)
    of.replayBelow = Math.max(of.replayBelow, of.furthest)
    if (entry._tag === "Sought") return
    if (entry._tag === "Seeking") of.seeks.add(entry.offset)
    of.commitRewinds.add(entry.offset)
    of.readRewinds.add(entry.offset)
  }

  private onReset(entry: Of<"OffsetReset">): void {
    const { outOfRange } = this.history
    const { from, member } = entry
    const of = this.partition(entry)
    if (outOfRange === "fail") {
      this.report("out-of-range", `${member} reset ${label(of)}, though outOfRange is "fail".`, { of })
    } else if (outOfRange !== undefined && from !== undefined && !of.mayBeStale(from) && !of.seeks.has(from)) {
      this.report("out-of-range", `${member} reset ${label(of)} from ${from}, which was in the log.`, { of })
    }
  }

  private onCut(entry: Of<"Truncated" | "Recreated">): void {
    const of = this.partition(entry)
    of.cutsToCome.shift()
    // A place at the cut itself is still in the log, unless the topic is another.
    of.staleFrom = Math.min(of.staleFrom, entry._tag === "Truncated" ? entry.offset + 1 : 0)
    of.staleTo = Math.max(of.staleTo, entry.end)
    of.replayFrom = 0
    of.replayBelow = Math.max(of.replayBelow, entry.end)
  }

  private onMarked({ member, offset, ...place }: Of<"Marked" | "Finished">): void {
    const of = this.partition(place)
    const claim = of.claims.get(member)
    if (claim === undefined || !this.marksFinish) return
    // A step back in the deliveries voids those before it that the mark has not reached.
    const end = Math.min(offset, claim.next)
    for (; claim.marked < claim.delivered.length; claim.marked++) {
      const delivered = claim.delivered[claim.marked]!
      if (delivered < end) this.finish(of, member, delivered)
      else if (delivered < claim.next) break
    }
  }

  private finish(of: PartitionState, member: string, offset: number): void {
    const overtaken = of.finish(offset)
    // A message of the old log may finish after the cut, and is in no order with those of the new one.
    if (overtaken !== undefined && !of.mayBeStale(offset + 1)) {
      this.report("order", `${member} finished ${label(of)} at ${offset} before ${overtaken}.`, {
        of,
        offset: overtaken
      })
    }
    const claim = of.claims.get(member)
    const earlier = of.finishers.get(offset)
    if (claim === undefined) return
    of.finishers.set(offset, claim)
    if (earlier === undefined || earlier === claim || earlier.runs > 1) return
    if (!earlier.session.isClean || (offset >= of.replayFrom && offset < of.replayBelow)) return
    // An evicted member may be behind its successor.
    if (!claim.session.isClean) return
    const { id, member: first } = earlier.session
    const message = `${member} handled ${label(of)} at ${offset} again, though session ${id} of ${first.name} had handled it and ended cleanly.`
    this.report("repeats", message, { of, offset })
  }

  private onCommit({ offset, ...place }: PartitionOffset, member: string | undefined): void {
    const of = this.partition(place)
    const known = member === undefined ? of.committed : (of.knownCommits.get(member) ?? 0)
    this.requireFinished(of, offset, `${label(of)} was committed at ${offset}`)
    if (offset < known && !of.commitRewinds.take(offset) && !of.mayBeReset(known)) {
      this.report("commit-forward", `${label(of)} was committed at ${offset}, after ${known}.`, { of })
    }
    of.committed = offset < known ? offset : Math.max(of.committed, offset)
    if (member !== undefined) of.knownCommits.set(member, offset)
  }

  private requireFinished(of: PartitionState, below: number, what: string): void {
    const offset = of.lowestOpen
    // An offset in the old log vouches only for what both logs have. If the rest is skipped, "all-handled" says so.
    if (offset < (of.mayBeStale(below) ? of.staleFrom - 1 : below))
      this.report("commit-after-work", `${what}, while ${offset} was not finished.`, { of, offset })
  }

  private conclude(): void {
    const committed = new Map(this.history.committed.map((at) => [label(at), at.offset]))
    for (const [name, of] of this.partitions) {
      const last = committed.get(name) ?? 0
      const offset = of.lowestOpen
      if (last < of.committed && !of.commitRewinds.allows(last) && !of.mayBeReset(of.committed)) {
        this.report("commit-forward", `${name} ended at ${last}, though ${of.committed} had been committed.`, { of })
      }
      if (last < of.end) this.report("progress", `${name} stayed at ${last}, short of ${of.end}.`, { of, offset: last })
      if (offset < Infinity) this.report("all-handled", `${name} at ${offset} was never finished.`, { of, offset })
    }
    for (const { hasCrashed, name, sessions } of this.members.values()) {
      for (const { hadClaims, id, phase, wasDrained } of sessions.values()) {
        // A setup may be interrupted on its very last step, and then it has not succeeded.
        if (phase !== "setUp" || (wasDrained === undefined ? hasCrashed : !wasDrained && !hadClaims)) continue
        this.report("setup-cleanup", `Session ${id} of ${name} was set up and never cleaned up.`, { member: name })
      }
    }
  }

  private report(rule: Rule, message: string, subject: Subject): void {
    if (this.violations.has(rule)) return
    this.violations.set(rule, { rule, message, timeline: excerpt(this.history.entries, this.index, subject) })
  }

  private member({ member: name }: { readonly member: string }): MemberState {
    return this.members.getOrInsertComputed(name, () => new MemberState(name))
  }

  private session(entry: { readonly member: string; readonly session: number }): SessionState {
    const member = this.member(entry)
    const { session: id } = entry
    return member.sessions.getOrInsertComputed(id, () => ({
      member,
      id,
      isClean: false,
      wasDrained: undefined,
      phase: "opened",
      claims: 0,
      hadClaims: false,
      isClosed: false
    }))
  }

  private partition(of: TopicPartition): PartitionState {
    return this.partitions.getOrInsertComputed(label(of), () => new PartitionState(of, [], undefined))
  }
}

export const check = (history: History): ReadonlyArray<Violation> => [...new Checker(history).violations.values()]
