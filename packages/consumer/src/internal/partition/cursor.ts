import type { Message } from "@effect-sarama/core/Message"
import type { Io, Place } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import type { FetchBuffer } from "./buffer.ts"
import type { Offsets } from "./offsets.ts"

const none: Array<Message> = []

/** The decoded messages between a claim's buffer and its handler. */
export class Cursor {
  private readonly offsets: Offsets
  private readonly buffer: FetchBuffer
  private readonly onDiscard: (messages: ReadonlyArray<Message>, count: number) => void
  // Every message from `readyFrom` up to `readyNext`; those before `index` have been handed over.
  private ready = none
  private index = 0
  private readyFrom: number
  private readyNext: number
  private readyBytes = 0

  constructor(offsets: Offsets, buffer: FetchBuffer, onDiscard: Cursor["onDiscard"]) {
    this.offsets = offsets
    this.buffer = buffer
    this.onDiscard = onDiscard
    this.readyFrom = this.readyNext = offsets.mark
  }

  get available(): number {
    return this.ready.length - this.index
  }

  get hasBuffered(): boolean {
    return this.available > 0 || this.buffer.peek() !== undefined
  }

  /** Where a mark at `next` belongs: at the end of the batch, if it leaves none of the batch's messages unfinished. */
  pastMarkers(next: number): number {
    const { position } = this.offsets
    return next < position ? next : this.available === 0 ? Math.max(position, this.readyNext) : position
  }

  /** Hands over up to `max` of the messages that are ready; there must be one. */
  take(max: number): Array<Message> {
    const taken = this.ready.slice(this.index, this.index + max)
    this.index += taken.length
    this.offsets.delivered(taken.at(-1)!.offset)
    return taken
  }

  takeOne(): Message {
    const message = this.ready[this.index++]!
    this.offsets.delivered(message.offset)
    return message
  }

  /** Lets go of the messages that were handed over, which makes room to read more. */
  discardTaken(): void {
    if (this.index === 0) return
    this.onDiscard(this.ready, this.index)
    const bytes = Math.floor((this.readyBytes * this.index) / this.ready.length)
    this.ready = this.available === 0 ? none : this.ready.slice(this.index)
    this.index = 0
    this.readyFrom = this.offsets.position
    this.readyBytes -= bytes
    this.buffer.free(bytes)
  }

  /** Makes the buffer's first entry ready, if there is one. An interruption loses nothing. */
  decodeNext(): Io<void> | undefined {
    const entry = this.buffer.peek()
    if (entry === undefined) return undefined
    const { batch, from } = entry
    return Effect.map(batch.messages, (messages) => {
      if (this.buffer.peek() !== entry) return
      const fresh =
        (messages[0]?.offset ?? from) >= from ? messages.slice() : messages.filter(({ offset }) => offset >= from)
      if (this.ready.length === 0) this.ready = fresh
      else for (const message of fresh) this.ready.push(message)
      if (fresh.length > 0) {
        this.offsets.fetched(fresh[0]!.offset, fresh.at(-1)!.offset, batch.leaderEpoch, batch.place.topicId)
        this.readyBytes += batch.bytes
      }
      this.extend(entry.end)
      this.buffer.shift()
      if (fresh.length === 0) this.buffer.free(batch.bytes)
    })
  }

  /** No message lies between those that are ready and a place. */
  extend(until: Place): void {
    this.readyNext = until.offset
    if (this.available === 0) this.offsets.passed(until)
  }

  /** Goes back to the mark, for a new run. */
  rewind(): void {
    const { mark, place, position } = this.offsets
    if (mark === position) return
    this.offsets.rewound()
    if (mark < this.readyFrom || mark > this.readyNext) return this.restart(place)
    const index = this.ready.findIndex((message) => message.offset >= mark)
    this.index = index < 0 ? this.ready.length : index
  }

  /** Drops what is buffered, and reads from a place. */
  restart(from: Place): void {
    this.ready = none
    this.index = this.readyBytes = 0
    this.readyFrom = this.readyNext = from.offset
    this.buffer.restart(from)
  }

  /** Stops reading and drops what is buffered; with `keepReady`, what is ready can still be taken. */
  close(keepReady: boolean): void {
    this.buffer.setWanted(false)
    this.discardTaken()
    this.buffer.restart()
    this.readyBytes = 0
    if (keepReady) return
    if (this.available > 0) this.readyNext = this.offsets.position
    this.ready = none
  }
}
