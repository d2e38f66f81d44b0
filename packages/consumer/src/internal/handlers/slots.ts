/** A claim that competes for slots. */
export interface Contender {
  /** How many slots it holds. */
  readonly running: number
  /** Takes a slot for its next call. */
  readonly start: () => void
}

/** A member's limit on concurrent calls. Claims take turns, and those under an even share go first. */
export class Slots {
  contenders = 0
  private readonly limit: number
  private taken = 0
  private readonly underShare = new Set<Contender>()
  private readonly overShare = new Set<Contender>()
  private isGranting = false

  constructor(limit: number) {
    this.limit = limit
  }

  /** Says whether the claim has a call to start; one that already waits keeps its place. */
  want(contender: Contender, wants: boolean): void {
    const isUnder = contender.running < this.limit / this.contenders
    if (!wants || !isUnder) this.underShare.delete(contender)
    if (!wants || isUnder) this.overShare.delete(contender)
    if (wants) (isUnder ? this.underShare : this.overShare).add(contender)
    this.grant()
  }

  /** Gives a slot back; the next `want` passes it on. */
  release(): void {
    this.taken--
  }

  private grant(): void {
    if (this.isGranting) return
    this.isGranting = true
    while (this.taken < this.limit) {
      const queue = this.underShare.size > 0 ? this.underShare : this.overShare
      const next = queue.values().next().value
      if (next === undefined) break
      queue.delete(next)
      this.taken++
      next.start()
    }
    this.isGranting = false
  }
}
