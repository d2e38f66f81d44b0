import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Batch, Io, Place, Reader, ReaderOptions, Receiver } from "@effect-sarama/core/Port"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import { Task } from "../task.ts"
import { millisOf } from "../time.ts"
import { agree, type Poller, type Subscriber } from "./poller.ts"
import type { Settings } from "./settings.ts"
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
  readonly from: Place
  readonly receiver: Receiver
  readonly end: (result: Io<never>) => void
}

/**
 * In `fallingAsleep` and `waking` both sources read: the old one goes on until the new one has delivered, since a new read
 * may wait behind a fetch that the broker has parked. While `held`, the receiver has no room.
 */
type Phase = "awake" | "fallingAsleep" | "asleep" | "waking" | "held" | "over"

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
  place: Place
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
  private isInOutage = false
  private unwatchDemand: (() => void) | undefined
  /** The poller's word that the log was cut under this read, which a Reader that starts afresh may be unable to see. */
  private cut: KafkaError | undefined

  constructor(home: Home, call: Call) {
    const { wakeAt, windowMs } = home.settings
    this.of = call.of
    this.groupId = home.options.groupId
    this.place = call.from
    this.home = home
    this.call = call
    this.clock = Context.get(home.context, Clock.Clock)
    this.own = new Task(home.context)
    this.timer = new Task(home.context)
    this.wakeTraffic = new Traffic(wakeAt, windowMs)
    this.stayTraffic = new Traffic(Math.ceil(wakeAt / 2), windowMs)
  }

  get state(): "asleep" | "awake" | "held" {
    return this.phase === "asleep" || this.phase === "held" ? this.phase : "awake"
  }

  start(): void {
    const { demand } = this.call.receiver
    const follow = (): void => {
      if (demand?.room === 0) this.leavePoller("held")
      else if (this.phase === "held") this.wake()
    }
    this.phase = "held"
    this.unwatchDemand = demand?.watch(follow)
    follow()
  }

  stop(): void {
    this.leavePoller("over")
    this.unwatchDemand?.()
    this.own.stop()
    this.timer.stop()
  }

  onPolled(batch: Batch): void {
    // Gaps are legal in a log, so only `from` can show that the poller is ahead.
    const isAhead = batch.from > this.place.offset
    const isTooLarge = batch.count > 1 && batch.bytes > this.home.options.maxBufferBytes
    if (!isAhead && !isTooLarge && agree(batch.place, this.place)) this.accept(batch)
    else if (this.phase !== "fallingAsleep") this.wake()
  }

  onSlow(): void {
    this.call.receiver.onSlow?.()
  }

  onDropped(error: KafkaError | undefined): void {
    if (this.phase === "over" || this.phase === "held") return
    if (error !== undefined && (this.phase === "asleep" || this.phase === "waking")) {
      if (error.reason._tag !== "OutOfRange") this.setOutage(error)
      else if (error.reason.offset === this.place.offset) this.cut = error
    }
    this.wake()
  }

  /** Leaves the poller, and reads from the member's Reader alone for at least a window. */
  wake(): void {
    if (this.phase === "over") return
    if (this.phase === "asleep") this.home.counts.wakes++
    this.leavePoller("awake")
    this.awakeSince = millisOf(this.clock)
    if (this.own.isRunning) return this.review()
    this.caughtUp = false
    this.startOwn()
  }

  private leavePoller(phase: Phase): void {
    this.phase = phase
    this.home.poller.unsubscribe(this)
  }

  private startOwn(): void {
    const receiver: Receiver = {
      demand: this.call.receiver.demand,
      onOutage: (error) => this.setOutage(error),
      onSlow: () => this.onSlow(),
      deliver: (batch) => {
        if (this.cut !== undefined) return this.end(Effect.fail(this.cut))
        if (this.phase === "waking") this.wake()
        this.accept(batch)
      }
    }
    this.own.read(this.home.reader, this.of, this.place, receiver, (cause) => this.end(Effect.failCause(cause)))
  }

  private setOutage(error: KafkaError | undefined): void {
    if (error === undefined && !this.isInOutage) return
    this.isInOutage = error !== undefined
    this.call.receiver.onOutage?.(error)
  }

  private end(result: Io<never>): void {
    this.stop()
    this.call.end(result)
  }

  private accept(batch: Batch): void {
    const { offset, previous } = this.place
    this.setOutage(undefined)
    // A batch that ends before the place holds only what the other source has brought.
    if (batch.next >= offset) {
      const fresh = Math.min(batch.count, batch.next - offset)
      // The poller may have started from a place that knew less than this one.
      if (batch.count === 0 && batch.place.previous === undefined)
        batch = { ...batch, place: { ...batch.place, previous } }
      this.place = batch.place
      this.caughtUp = batch.caughtUp
      if (fresh > 0) {
        const now = millisOf(this.clock)
        this.wakeTraffic.add(fresh, now)
        this.stayTraffic.add(fresh, now)
      }
      try {
        this.call.receiver.deliver(fresh === 0 && batch.count > 0 ? withoutMessages(batch) : batch)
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
    const now = millisOf(this.clock)
    const isBusy = now < this.wakeTraffic.busyUntil
    if (this.phase === "awake" && this.caughtUp && !this.timer.isRunning) {
      const waitMs = Math.max(this.awakeSince + settings.windowMs, this.stayTraffic.busyUntil) - now
      if (waitMs > 0) {
        return this.timer.start(
          () => Effect.sleep(waitMs),
          () => this.review()
        )
      }
      this.phase = "fallingAsleep"
      poller.subscribe(this)
    }
    if (this.phase === "fallingAsleep" && isBusy) this.wake()
    else if (this.phase === "fallingAsleep" && poller.covers(this)) {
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
