/** The connections to one broker. Kafka cannot cancel a parked Fetch, so a new read goes out on another connection. */
import type { Connection } from "../cluster/connection.ts"

const maxConnections = 3
/** Once every connection has a parked Fetch, one is closed to make room, at most this often. */
const reconnectGapMs = 100

export class Pool {
  /** The earliest time at which another connection may be closed to make room. */
  nextReconnectAt = -Infinity
  private readonly open: () => Connection
  /** The least recently used comes first. */
  private connections: Array<Connection> = []

  constructor(open: () => Connection) {
    this.open = open
  }

  /** From when `take` may be called. */
  get availableAt(): number {
    return this.isFull ? this.nextReconnectAt : -Infinity
  }

  /** A connection that carries no request. */
  take(now: number): Connection {
    if (this.isFull) {
      this.connections.shift()!.close()
      this.nextReconnectAt = now + reconnectGapMs
    }
    const taken = this.connections.findLast(({ isBusy }) => !isBusy) ?? this.open()
    this.connections = [...this.connections.filter((other) => other !== taken), taken]
    return taken
  }

  close(): void {
    for (const connection of this.connections.splice(0)) connection.close()
  }

  private get isFull(): boolean {
    return this.connections.length === maxConnections && this.connections.every(({ isBusy }) => isBusy)
  }
}
