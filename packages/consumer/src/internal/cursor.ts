import type { Message } from "@effect-sarama/core/Message"
import type { Io } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import type { Holding } from "./holding.ts"
import { Inbox } from "./inbox.ts"
import type { Runtime } from "./runtime.ts"

const Epoch = Symbol("epoch")
const none: Array<Message> = []

/** A claim's place in its partition: which messages are ready, which were handed over, and how far the mark may move. */
export class Cursor {
  readonly holding: Holding
  readonly inbox: Inbox
  /** The offset after the last message handed over. */
  position: number
  private readonly runtime: Runtime
  private readonly onChange: () => void
  // Every message from `readyFrom` up to `readyNext`; those before `index` have been handed over.
  private ready = none
  private index = 0
  private readyFrom: number
  private readyNext: number
  private readyBytes = 0
  // After a seek an offset below `replayBelow` may have been handed over twice, so its message says which time this is.
  private epoch = 0
  private replayBelow = 0
  private furthest = 0

  constructor(holding: Holding, runtime: Runtime, onChange: () => void) {
    this.holding = holding
    this.runtime = runtime
    this.onChange = onChange
    this.position = this.readyFrom = this.readyNext = holding.mark
    this.inbox = new Inbox(holding, runtime, {
      onChange,
      onGap: (next) => this.extend(next),
      onCut: (offset) => this.seek(offset)
    })
    this.inbox.restart(holding.mark)
  }

  get available(): number {
    return this.ready.length - this.index
  }

  get hasBuffered(): boolean {
    return this.available > 0 || this.inbox.peek() !== undefined
  }

  get hasUnmarked(): boolean {
    return this.position > this.holding.mark
  }

  /** Hands over up to `max` of the messages that are ready; there must be one. */
  take(max: number): Array<Message> {
    const { index, ready } = this
    const taken = ready.slice(index, index + max)
    this.index = index + taken.length
    this.position = ready[this.index - 1]!.offset + 1
    return taken
  }

  takeOne(): Message {
    const message = this.ready[this.index++]!
    this.position = message.offset + 1
    return message
  }

  /** Lets go of the messages that were handed over, which makes room to read more; false if there are none. */
  discardTaken(): boolean {
    if (this.index === 0) return false
    this.runtime.meters.handedOver(this.holding, this.ready, this.index)
    const bytes = Math.floor((this.readyBytes * this.index) / this.ready.length)
    this.ready = this.available === 0 ? none : this.ready.slice(this.index)
    this.index = 0
    this.readyFrom = this.position
    this.readyBytes -= bytes
    this.inbox.free(bytes)
    return true
  }

  /** Makes the inbox's first entry ready, if there is one. An interruption loses nothing. */
  decodeNext(): Io<void> | undefined {
    const entry = this.inbox.peek()
    if (entry === undefined) return undefined
    return Effect.map(entry.batch.messages, (messages) => {
      if (this.inbox.peek() !== entry) return
      const fresh = this.deliverable(messages, entry.from)
      if (this.ready.length === 0) this.ready = fresh
      else for (const message of fresh) this.ready.push(message)
      this.extend(entry.next)
      if (fresh.length > 0) this.readyBytes += entry.batch.bytes
      this.inbox.shift()
      if (fresh.length === 0) this.inbox.free(entry.batch.bytes)
    })
  }

  /** Whether a mark for this message still counts, or a seek has come between. */
  isCurrent(message: Message): boolean {
    return message.offset >= this.replayBelow || (message as { [Epoch]?: number })[Epoch] === this.epoch
  }

  /** Moves the mark forward, and says whether it moved. */
  mark(next: number, metadata: string | undefined): boolean {
    const { holding } = this
    if (next === holding.mark && metadata !== undefined && metadata !== holding.metadata) holding.move(next, metadata)
    if (!(next > holding.mark) || (this.epoch > 0 && next > this.position)) return false
    this.move(this.pastMarkers(next), metadata ?? "")
    return true
  }

  /** Where a mark at `next` belongs: at the end of the batch, if it leaves none of the batch's messages unfinished. */
  pastMarkers(next: number): number {
    return next >= this.position && this.available === 0 ? Math.max(next, this.readyNext) : next
  }

  seek(offset: number): void {
    this.epoch++
    this.replayBelow = this.furthest = Math.max(this.furthest, this.position)
    if (offset !== this.holding.mark) this.move(offset, "")
    this.restart(offset)
  }

  /** Goes back to the mark, for a new run of a stream. */
  rewind(): void {
    const { mark } = this.holding
    if (mark === this.position) return
    this.furthest = Math.max(this.furthest, this.position)
    if (mark < this.readyFrom || mark > this.readyNext) return this.restart(mark)
    const index = this.ready.findIndex((message) => message.offset >= mark)
    this.index = index < 0 ? this.ready.length : index
    this.position = mark
  }

  /** Stops reading and drops what is buffered; with `keepReady`, what is ready can still be taken. */
  close(keepReady: boolean): void {
    this.inbox.setWanted(false)
    this.discardTaken()
    this.inbox.restart(this.readyNext)
    this.readyBytes = 0
    if (keepReady) return
    if (this.available > 0) this.readyNext = this.position
    this.ready = none
  }

  private restart(offset: number): void {
    this.ready = none
    this.index = this.readyBytes = 0
    this.position = this.readyFrom = this.readyNext = offset
    this.inbox.restart(offset)
    this.onChange()
  }

  private extend(next: number): void {
    this.readyNext = next
    const { holding } = this
    if (this.available === 0 && !this.hasUnmarked && next > holding.mark) this.move(next, holding.metadata)
  }

  private move(mark: number, metadata: string): void {
    this.holding.move(mark, metadata)
    this.runtime.member.progress?.marked(this.holding, mark)
  }

  /** The messages from an offset on, with the epoch on those that may have been handed over before. */
  private deliverable(messages: ReadonlyArray<Message>, from: number): Array<Message> {
    const { epoch, replayBelow } = this
    if (messages.length === 0 || messages[0]!.offset >= Math.max(from, replayBelow)) return messages.slice()
    return messages
      .filter(({ offset }) => offset >= from)
      .map((message) => (message.offset < replayBelow ? { ...message, [Epoch]: epoch } : message))
  }
}
