/** Reads partitions with no group, through the buffers that claims use. */
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import { label, type TopicPartition } from "@effect-sarama/core/Partition"
import type { Admin, Io, Place, Port } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Pull from "effect/Pull"
import * as Scheduler from "effect/Scheduler"
import type * as Scope from "effect/Scope"
import { Budget } from "../partition/budget.ts"
import { FetchBuffer, type Fetching } from "../partition/buffer.ts"
import type { FetchSettings } from "../partition/fetchSettings.ts"
import { Pacer } from "../partition/pacer.ts"
import { Signal } from "../partition/signal.ts"
import { millisOf } from "../time.ts"
import { offsetsAt, partitionsOf } from "./range.ts"

type Failure = KafkaError.KafkaError

/** A partition's next messages, which may be none, and the place after them. */
export interface Chunk {
  readonly of: TopicPartition
  readonly messages: Array<Message>
  readonly place: Place
}

interface Part {
  readonly buffer: FetchBuffer
  /** Exclusive; Infinity while it follows. */
  end: number
  /** A place that was reached with no message, and is yet to be told. */
  gap: Place | undefined
  isCaughtUp: boolean
  caughtUpAt: number | undefined
  outageSince: number | undefined
}

const refreshMs = 5000

export class Reading {
  private readonly admin: Admin
  private readonly settings: FetchSettings
  private readonly fetching: Fetching
  private readonly pacer: Pacer
  private readonly changes: Signal
  private readonly parts = new Map<string, Part>()
  /** Those with something to hand over, in turn. */
  private readonly ready = new Set<Part>()
  /** In the order that their outages began. */
  private readonly unreadable = new Set<Part>()
  private inHand: { readonly part: Part; readonly bytes: number } | undefined
  private failure: Cause.Cause<Failure> | undefined

  constructor(admin: Admin, settings: FetchSettings, fetching: Fetching) {
    const { context } = fetching
    this.admin = admin
    this.settings = settings
    this.fetching = fetching
    this.pacer = new Pacer(Context.get(context, Clock.Clock), Context.get(context, Scheduler.Scheduler))
    this.changes = new Signal(this.pacer)
  }

  /** The time by which every partition had last been handled to its end, if each has been. */
  get caughtUpAt(): number | undefined {
    const now = this.pacer.clock.currentTimeMillisUnsafe()
    const times = this.parts
      .values()
      .map((part) => (part.isCaughtUp && !part.buffer.isSlow ? now : (part.caughtUpAt ?? -Infinity)))
    const earliest = times.reduce((a, b) => Math.min(a, b), now)
    return earliest === -Infinity ? undefined : earliest
  }

  /** The longest of the present outages. */
  get outage(): { readonly error: Failure; readonly forMs: number } | undefined {
    const [part] = this.unreadable
    return part && { error: part.buffer.error!, forMs: millisOf(this.pacer.clock) - part.outageSince! }
  }

  /** Even a read with nothing to take waits for the broker, which may say that its start is not in the log. */
  add(of: TopicPartition, from: Place, end: number): void {
    const buffer = new FetchBuffer(of, from, this.fetching, {
      onEntry: () => this.offer(part),
      onGap: (until) => this.offer(part, until),
      onStatus: () => this.onStatus(part),
      reset: (error, offset) => this.reset(part, error, offset),
      fail: (cause) => this.fail(cause as Cause.Cause<Failure>)
    })
    const part: Part = { buffer, end, gap: undefined, isCaughtUp: false, caughtUpAt: undefined, outageSince: undefined }
    this.parts.set(label(of), part)
    this.fetching.budget.buffers++
    buffer.setWanted(true)
  }

  /** Ends once every partition has reached its end. */
  readonly pull: Pull.Pull<Chunk, Failure> = Effect.suspend(() => {
    const { inHand, pacer } = this
    this.inHand = undefined
    if (inHand !== undefined && this.isOpen(inHand.part)) {
      inHand.part.buffer.free(inHand.bytes)
      this.noteProgress(inHand.part)
    }
    const [part] = this.ready
    // What was fetched before a failure is handed over first.
    if (part === undefined && this.failure !== undefined) return Effect.failCause(this.failure)
    if (this.parts.size === 0) return Cause.done()
    if (part === undefined) return Effect.andThen(this.changes.next(), this.pull)
    return pacer.allows(millisOf(pacer.clock)) ? this.take(part) : Effect.andThen(pacer.nextTurn, this.pull)
  })

  /** Adds the partitions that topics gain, from their earliest offsets. */
  follow(topics: ReadonlyArray<string>): Effect.Effect<void, never, Scope.Scope> {
    const addNew = Effect.fnUntraced({ self: this }, function* (topic: string) {
      const gained = (yield* partitionsOf(this.admin, topic)).filter((of) => !this.parts.has(label(of)))
      if (gained.length === 0) return
      const starts = yield* this.admin.listOffsets(gained, "earliest", this.settings.reader.isolation)
      for (const start of starts) this.add(start, { offset: start.offset }, Infinity)
    })
    return every(
      refreshMs,
      Effect.forEach(topics, (topic) => Effect.ignore(addNew(topic)))
    )
  }

  /** Notices a log that was cut ahead of a read, whose end would otherwise never come. */
  get watchEnds(): Effect.Effect<void, never, Scope.Scope> {
    const look = Effect.gen({ self: this }, function* () {
      const parts = [...this.parts.values()]
      const partitions = parts.map(({ buffer }) => buffer.of)
      for (const [index, { offset }] of (yield* this.admin.listOffsets(
        partitions,
        "latest",
        "read_uncommitted"
      )).entries()) {
        const part = parts[index]!
        if (offset >= part.end || !this.isOpen(part)) continue
        const { of } = part.buffer
        const message = `The log of ${label(of)} was cut back to offset ${offset}, before the read reached ${part.end}.`
        const error = KafkaError.make({ _tag: "OutOfRange", ...of, offset: part.end, message })
        if (this.settings.outOfRange === "fail") return this.fail(Cause.fail(error))
        yield* Effect.logWarning(message)
        part.end = offset
        if (part.buffer.peek() === undefined) this.offer(part, part.buffer.place)
      }
    })
    return every(refreshMs, Effect.ignore(look))
  }

  close(): void {
    for (const part of this.parts.values()) this.finish(part)
  }

  private take(part: Part): Io<Chunk> {
    const { buffer, gap } = part
    const { of } = buffer
    const entry = buffer.peek()
    const handOver = (messages: Array<Message>, next: Place, bytes: number, leaderEpoch?: number): Chunk => {
      this.ready.delete(part)
      part.gap = undefined
      this.inHand = { part, bytes }
      if (next.offset >= part.end) this.finish(part)
      else if (buffer.peek() !== undefined) this.ready.add(part)
      if (next.offset <= part.end) return { of, messages, place: next }
      const last = messages.at(-1)?.offset
      const previous = last === undefined || leaderEpoch === undefined ? undefined : { offset: last, leaderEpoch }
      return { of, messages, place: { offset: part.end, topicId: next.topicId, previous } }
    }
    if (entry === undefined) return Effect.succeed(handOver([], gap!, 0))
    const { batch, from } = entry
    return Effect.map(batch.messages, (all) => {
      const isWhole = (all[0]?.offset ?? from) >= from && batch.next <= part.end
      buffer.shift()
      const messages = isWhole ? all.slice() : all.filter(({ offset }) => offset >= from && offset < part.end)
      return handOver(messages, entry.end, batch.bytes, batch.leaderEpoch)
    })
  }

  private isOpen(part: Part): boolean {
    return this.parts.get(label(part.buffer.of)) === part
  }

  private offer(part: Part, gap?: Place): void {
    part.gap = gap
    this.ready.add(part)
    this.noteProgress(part)
    this.changes.notify()
  }

  private noteProgress(part: Part): void {
    const { buffer, isCaughtUp: was } = part
    part.isCaughtUp = buffer.hasReachedEnd && buffer.error === undefined && buffer.bytes === 0
    if (was) part.caughtUpAt = this.pacer.clock.currentTimeMillisUnsafe()
  }

  private onStatus(part: Part): void {
    const { error, of } = part.buffer
    this.noteProgress(part)
    if (error === undefined) return void this.unreadable.delete(part)
    if (error.reason._tag === "UnknownTopic") return this.fail(Cause.fail(error))
    if (this.unreadable.has(part)) return
    part.outageSince = millisOf(this.pacer.clock)
    if (this.unreadable.add(part).size > 1) return
    Effect.runForkWith(this.fetching.context)(
      Effect.logWarning(`${label(of)} cannot be read; retrying. ${error.message}`)
    )
  }

  private reset(part: Part, error: Failure, offset: number): Io<() => void> {
    const { outOfRange, reader } = this.settings
    if (outOfRange === "fail") return Effect.fail(error)
    return Effect.gen({ self: this }, function* () {
      const { buffer } = part
      const [to] = yield* offsetsAt(this.admin, [buffer.of], "outOfRange", outOfRange, reader.isolation)
      yield* Effect.logWarning(`Offset ${offset} of ${label(buffer.of)} is out of range: going on from ${to}.`)
      return () => {
        buffer.restart({ offset: to! })
        if (buffer.peek() === undefined) this.offer(part, buffer.place)
      }
    })
  }

  private finish(part: Part): void {
    this.parts.delete(label(part.buffer.of))
    this.ready.delete(part)
    this.fetching.budget.buffers--
    part.buffer.setWanted(false)
    part.buffer.restart()
  }

  private fail(cause: Cause.Cause<Failure>): void {
    this.failure ??= cause
    for (const { buffer } of this.parts.values()) buffer.setWanted(false)
    this.changes.notify()
  }
}

const every = (millis: number, step: Effect.Effect<unknown>): Effect.Effect<void, never, Scope.Scope> =>
  Effect.asVoid(Effect.forkScoped(Effect.forever(Effect.delay(step, millis))))

/** Connects, and gives a Reading with no partitions yet, which lasts as long as the Scope. */
export const open = Effect.fnUntraced(function* (
  kafka: Port,
  settings: FetchSettings
): Effect.fn.Return<{ readonly admin: Admin; readonly reading: Reading }, Failure, Scope.Scope> {
  const reader = yield* kafka.reader(settings.reader)
  const admin = yield* kafka.admin
  const context = yield* Effect.context()
  const reading = new Reading(admin, settings, { reader, context, budget: new Budget(settings.bufferBytes) })
  yield* Effect.addFinalizer(() => Effect.sync(() => reading.close()))
  return { admin, reading }
})
