/**
 * The bytes that a member's inboxes may hold. Half is split evenly, so that blocked claims starve no other; the rest
 * goes to whoever needs it first, so that a burst on one of many partitions is not read twice.
 */
export class Budget {
  private readonly half: number
  used = 0
  inboxes = 0
  fullInboxes = 0

  constructor(bytes: number) {
    this.half = bytes / 2
  }

  /** What one inbox may hold before it takes no more. */
  get limit(): number {
    const share = this.half / this.inboxes
    return this.used < this.half ? Math.max(share, this.half / 2) : share
  }

  /**
   * What a full inbox must be down to before it reads again. Each stop throws away what was on its way, so it waits for
   * room that the other full ones will not take first.
   */
  get resumeLevel(): number {
    const spare = (this.half - this.used) / this.fullInboxes
    return Math.max(this.half / this.inboxes / 2, Math.min(this.limit / 2, spare))
  }
}
