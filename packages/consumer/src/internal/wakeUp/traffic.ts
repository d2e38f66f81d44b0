interface Arrival {
  readonly at: number
  readonly count: number
  later: Arrival | undefined
}

/** Tells until when a sliding window holds `threshold` messages. It keeps only the newest arrivals that make up so many. */
export class Traffic {
  private readonly threshold: number
  private readonly windowMs: number
  private oldest: Arrival | undefined
  private newest: Arrival | undefined
  private total = 0

  constructor(threshold: number, windowMs: number) {
    this.threshold = threshold
    this.windowMs = windowMs
  }

  /** The time from which the window holds fewer, if no more come. */
  get busyUntil(): number {
    return this.total < this.threshold ? -Infinity : this.oldest!.at + this.windowMs
  }

  add(count: number, now: number): void {
    const arrival: Arrival = { at: now, count, later: undefined }
    if (this.newest !== undefined) this.newest.later = arrival
    this.newest = arrival
    this.total += count
    let oldest = this.oldest ?? arrival
    while (this.total - oldest.count >= this.threshold || oldest.at + this.windowMs <= now) {
      this.total -= oldest.count
      oldest = oldest.later!
    }
    this.oldest = oldest
  }
}
