/**
 * The bytes that a member's buffers may hold. Half is split evenly, so that blocked claims starve no other; the rest
 * goes to whoever needs it first, so that a burst on one of many partitions does not stop its fetches.
 */
export class Budget {
  private readonly half: number
  used = 0
  buffers = 0
  fullBuffers = 0

  constructor(bytes: number) {
    this.half = bytes / 2
  }

  /** What one buffer may hold before it takes no more. */
  get limit(): number {
    const share = this.half / this.buffers
    return this.used < this.half ? Math.max(share, this.half / 2) : share
  }

  /**
   * What a full buffer must be down to before it reads again. Each stop may throw away what was on its way, so it waits for
   * room that the other full ones will not take first.
   */
  get resumeLevel(): number {
    const spare = (this.half - this.used) / this.fullBuffers
    return Math.max(this.half / this.buffers / 2, Math.min(this.limit / 2, spare))
  }
}
