import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Batch, Io, Reader, ReaderOptions } from "@effect-sarama/core/Port"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type { Poller, Subscriber } from "./poller.ts"
import type { Settings } from "./settings.ts"
import { Task } from "../task.ts"
import { Traffic } from "./traffic.ts"

/** What the reads of one member have in common. */
export interface Home {
  readonly settings: Settings
  readonly options: ReaderOptions
  readonly context: Context.Context<never>
  /** The member's own Reader. */
  readonly reader: Reader
  readonly poller: Poller
  readonly counts: { sleeps: number; wakes: number }
}

/** One call of `read`. */
export interface Call {
  readonly of: TopicPartition
  readonly from: number
  readonly deliver: (batch: Batch) => void
  readonly end: (result: Io<never>) => void
}

/**
 * In `drowsy` and `waking` both sources read: the old one goes on until the new one has delivered, since a new read
 * may wait behind a fetch that the broker has parked.
 */
type Phase = "awake" | "drowsy" | "asleep" | "waking" | "over"

/** What is left of a batch whose messages the other source has brought: its word on where the log ends. */
const withoutMessages = ({ next, place, caughtUp, highWaterMark }: Batch): Batch => ({
  from: next,
  next,
  place,
  leaderEpoch: undefined,
  caughtUp,
  highWaterMark,
  count: 0,
  bytes: 0,
  messages: Effect.succeed([])
})

/** Serves one read from the member's Reader or from the poller, as its traffic asks. */
export class Watch implements Subscriber {
  readonly of: TopicPartition
  readonly groupId: string | undefined
  next: number
  private readonly home: Home
  private readonly call: Call
  private readonly clock: Clock.Clock
  private readonly own: Task
  private readonly timer: Task
  private readonly wakeTraffic: Traffic
  private readonly stayTraffic: Traffic
  private phase: Phase = "awake"
  private awakeSince = 0
  private caughtUp = false
  /** The poller's word that the log was cut under this read, which a Reader that starts afresh may be unable to see. */
  private cut: KafkaError | undefined

  constructor(home: Home, call: Call) {
    const { wakeAt, windowMs } = home.settings
    this.of = call.of
    this.groupId = home.options.groupId
    this.next = call.from
    this.home = home
    this.call = call
    this.clock = Context.get(home.context, Clock.Clock)
    this.own = new Task(home.context)
    this.timer = new Task(home.context)
    this.wakeTraffic = new Traffic(wakeAt, windowMs)
    this.stayTraffic = new Traffic(Math.ceil(wakeAt / 2), windowMs)
  }

  get isAsleep(): boolean {
    return this.phase === "asleep"
  }

  start(): void {
    this.beAwake()
  }

  stop(): void {
    this.phase = "over"
    this.own.stop()
    this.timer.stop()
    this.home.poller.unsubscribe(this)
  }

  onPolled(batch: Batch): void {
    // Gaps are legal in a log, so only `from` can show that the poller is ahead.
    const isAhead = batch.from > this.next
    const isTooLarge = batch.count > 1 && batch.bytes > this.home.options.maxBufferBytes
    if (!isAhead && !isTooLarge) this.accept(batch)
    else if (this.phase !== "drowsy") this.beAwake()
  }

  onDropped(error: KafkaError | undefined): void {
    const wasServed = this.phase === "asleep" || this.phase === "waking"
    if (wasServed && error?.reason._tag === "OutOfRange" && error.reason.offset === this.next) this.cut = error
    if (this.phase !== "over") this.beAwake()
  }

  /** Leaves the poller, and reads from the member's Reader alone for at least a window. */
  beAwake(): void {
    if (this.phase === "asleep") this.home.counts.wakes++
    this.phase = "awake"
    this.awakeSince = this.clock.currentTimeMillisUnsafe()
    this.home.poller.unsubscribe(this)
    if (this.own.isRunning) return this.review()
    this.caughtUp = false
    this.startOwn()
  }

  private startOwn(): void {
    const onBatch = (batch: Batch): void => {
      if (this.cut !== undefined) return this.end(Effect.fail(this.cut))
      if (this.phase === "waking") this.beAwake()
      this.accept(batch)
    }
    this.own.read(this.home.reader, this.of, this.next, onBatch, (cause) => this.end(Effect.failCause(cause)))
  }

  private end(result: Io<never>): void {
    this.stop()
    this.call.end(result)
  }

  private accept(batch: Batch): void {
    // A batch that ends before `next` holds only what the other source has brought.
    if (batch.next >= this.next) {
      const fresh = Math.min(batch.count, batch.next - this.next)
      this.next = batch.next
      this.caughtUp = batch.caughtUp
      if (fresh > 0) {
        const now = this.clock.currentTimeMillisUnsafe()
        this.wakeTraffic.add(fresh, now)
        this.stayTraffic.add(fresh, now)
      }
      try {
        this.call.deliver(fresh === 0 && batch.count > 0 ? withoutMessages(batch) : batch)
      } catch (defect) {
        // Thrown on, it would end the poller for every group.
        return this.end(Effect.die(defect))
      }
    }
    this.review()
  }

  /** Makes the change of phase that is due, if any. */
  private review(): void {
    const { counts, poller, settings } = this.home
    const now = this.clock.currentTimeMillisUnsafe()
    const isBusy = now < this.wakeTraffic.busyUntil
    if (this.phase === "awake" && this.caughtUp && !this.timer.isRunning) {
      const waitMs = Math.max(this.awakeSince + settings.windowMs, this.stayTraffic.busyUntil) - now
      if (waitMs > 0) {
        return this.timer.start(
          () => Effect.sleep(waitMs),
          () => this.review()
        )
      }
      this.phase = "drowsy"
      poller.subscribe(this)
    }
    if (this.phase === "drowsy" && isBusy) this.beAwake()
    else if (this.phase === "drowsy" && poller.covers(this)) {
      this.phase = "asleep"
      counts.sleeps++
      this.own.stop()
    } else if (this.phase === "asleep" && isBusy) {
      this.phase = "waking"
      counts.wakes++
      this.startOwn()
    }
  }
}
