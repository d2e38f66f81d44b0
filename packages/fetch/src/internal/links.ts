/** The connections to one broker. Kafka cannot cancel a parked Fetch, so a new read goes out on another connection. */
import type { Link } from "./link.ts"

const maxLinks = 3
/** Once every connection has a parked Fetch, one is closed to make room, at most this often. */
const reconnectGapMs = 100

export class Links {
  /** The earliest time at which another connection may be closed to make room. */
  nextReconnectAt = -Infinity
  private readonly open: () => Link
  /** The least recently used comes first. */
  private readonly links = new Set<Link>()

  constructor(open: () => Link) {
    this.open = open
  }

  /** From when `take` may be called. */
  get availableAt(): number {
    return this.isFull ? this.nextReconnectAt : -Infinity
  }

  /** A link that carries no request. */
  take(now: number): Link {
    if (this.isFull) {
      this.links.values().next().value!.close()
      this.nextReconnectAt = now + reconnectGapMs
    }
    const link = this.spare ?? this.open()
    this.links.delete(link)
    this.links.add(link)
    return link
  }

  close(): void {
    for (const link of this.links) link.close()
  }

  private get spare(): Link | undefined {
    return [...this.links].findLast((link) => !link.busy)
  }

  private get isFull(): boolean {
    return this.links.size === maxLinks && this.spare === undefined
  }
}
