import * as Effect from "effect/Effect"
import type { Pacer } from "./pacer.ts"

/** Lets a claim's pulls wait for a change. They go on in the pacer's turn, never inside the call that made it. */
export class Signal {
  private readonly pacer: Pacer
  private changes = 0
  private waiters: Array<() => void> = []

  constructor(pacer: Pacer) {
    this.pacer = pacer
  }

  /** Waits for a change after this was called. */
  next(): Effect.Effect<void> {
    const seen = this.changes
    return Effect.callback(
      (resume) => {
        const waiter = (): void => resume(Effect.void)
        // The fiber may have yielded between deciding to wait and getting here.
        if (this.changes !== seen) return waiter()
        this.waiters.push(waiter)
        return Effect.sync(() => (this.waiters = this.waiters.filter((other) => other !== waiter)))
      },
      { blockedOn: this }
    )
  }

  notify(): void {
    this.changes++
    for (const waiter of this.waiters.splice(0)) this.pacer.enqueue(waiter)
  }
}
