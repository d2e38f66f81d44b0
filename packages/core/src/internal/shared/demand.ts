/** How much the owner of a read can take. The owner sets it, and the Reader follows it. */
export class Demand {
  /** The bytes that the owner has room for; at 0, a read delivers no messages and soon stops fetching. */
  room: number
  /** The bytes that the owner was given and has not handled yet. */
  buffered = 0
  private readonly listeners = new Set<() => void>()

  constructor(room: number = Infinity) {
    this.room = room
  }

  set(room: number, buffered: number): void {
    if (room === this.room && buffered === this.buffered) return
    this.room = room
    this.buffered = buffered
    for (const listener of this.listeners) listener()
  }

  /** Hears each change, which may come from inside `deliver`, until the result is called. */
  watch(listener: () => void): () => void {
    this.listeners.add(listener)
    return () => void this.listeners.delete(listener)
  }
}
