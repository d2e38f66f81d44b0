/**
 * The bytes that a member's inboxes may hold. Half is split evenly, so that blocked claims starve no other; the rest
 * goes to whoever needs it first, so that a burst on one of many partitions is not read twice.
 */
export class Budget {
  private readonly half: number
  used = 0
  inboxes = 0

  constructor(bytes: number) {
    this.half = bytes / 2
  }

  /** What one inbox may hold before it takes no more. */
  get limit(): number {
    const share = this.half / this.inboxes
    return this.used < this.half ? Math.max(share, this.half / 2) : share
  }
}
