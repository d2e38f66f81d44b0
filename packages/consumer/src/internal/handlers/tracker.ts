/** An offset that was handed out. */
export interface Ticket {
  readonly offset: number
  isFinished: boolean
  next: Ticket | undefined
}

/** Which offsets of a partition are finished, when they start in order and finish in any. Gaps between them are fine. */
export class Tracker {
  /** The offsets from the lowest unfinished one on. */
  size = 0
  /** The offset after the last one added. */
  end = 0
  /** The offset after the last one that is finished, with all before it. */
  finishedUpTo = 0
  private first: Ticket | undefined
  private last: Ticket | undefined

  add(offset: number): Ticket {
    const ticket: Ticket = { offset, isFinished: false, next: undefined }
    if (this.last === undefined) this.first = ticket
    else this.last.next = ticket
    this.last = ticket
    this.end = offset + 1
    this.size++
    return ticket
  }

  /** Gives the new mark if it moved: the lowest unfinished offset, or `end` if there is none. */
  finish(ticket: Ticket): number | undefined {
    ticket.isFinished = true
    if (ticket !== this.first) return undefined
    while (this.first?.isFinished) {
      this.finishedUpTo = this.first.offset + 1
      this.first = this.first.next
      this.size--
    }
    if (this.first === undefined) this.last = undefined
    return this.first?.offset ?? this.end
  }

  /** The finished offsets that follow an unfinished one. */
  *finishedAhead(): Generator<number> {
    for (let ticket = this.first; ticket !== undefined; ticket = ticket.next) if (ticket.isFinished) yield ticket.offset
  }
}
