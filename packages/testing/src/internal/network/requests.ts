import type { Runtime } from "../runtime.ts"

/** How many requests of each kind the clients have sent. */
export interface Counts {
  readonly fetch: number
  readonly heartbeat: number
  readonly commit: number
  /** Look-ups of committed offsets and of offsets in a log. */
  readonly lookup: number
  readonly produce: number
  /** Offsets sent to a transaction, commits of one, and aborts. */
  readonly transaction: number
  /** All else that is asked of an admin client. */
  readonly admin: number
}

/** A kind of request. */
export type Kind = keyof Counts

/** A request that a client repeats at an interval while nothing happens. */
export interface Periodic {
  /** Sends one now, and counts the interval from here. */
  readonly send: () => void
  readonly stop: () => void
}

/** Counts requests. Repeated ones are worked out from the clock, so that an idle cluster needs no timer. */
export class Requests {
  private readonly sent = { fetch: 0, heartbeat: 0, commit: 0, lookup: 0, produce: 0, transaction: 0, admin: 0 }
  private readonly running = new Set<() => void>()
  private readonly runtime: Runtime

  constructor(runtime: Runtime) {
    this.runtime = runtime
  }

  count(kind: Kind): void {
    this.sent[kind]++
  }

  periodic(kind: Kind, intervalMs: number): Periodic {
    const interval = Math.max(intervalMs, 1)
    let last = 0
    const catchUp = () => {
      const repeats = Math.max(0, Math.floor((this.runtime.elapsed() - last) / interval))
      this.sent[kind] += repeats
      last += repeats * interval
    }
    const stop = () => {
      if (this.running.delete(catchUp)) catchUp()
    }
    const send = () => {
      stop()
      this.count(kind)
      last = this.runtime.elapsed()
      this.running.add(catchUp)
    }
    return { send, stop }
  }

  counts(): Counts {
    for (const catchUp of this.running) catchUp()
    return { ...this.sent }
  }
}
