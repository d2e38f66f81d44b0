import * as Context from "effect/Context"
import type * as Fiber from "effect/Fiber"
import * as Scheduler from "effect/Scheduler"
import * as Supervisor from "effect/Supervisor"
import type { SeededRandom } from "./random.ts"
import type { Loop } from "./loop.ts"

type AnyFiber = Fiber.Fiber<unknown, unknown>

/** How unevenly a process runs. */
export interface Pace {
  /** The longest that a fiber is held up at a time. */
  readonly pauseMs: number
  /** One chance of a pause in so many is taken. */
  readonly pauseEvery: number
  /** A fiber yields to the others at one operation in so many. */
  readonly yieldEvery: number
  /** While set, pauses last this long, and spare fresh deliveries: the work goes on up to its marks, and hangs there. */
  longPauseMs?: number | undefined
}

/** Runs fibers as they come. */
export const steady: Pace = { pauseMs: 0, pauseEvery: Infinity, yieldEvery: Infinity }

// Effect's own default.
const operationsPerTurn = 2048
// For one fiber between two deliveries, so that pauses alone exhaust no timeout of a sane size.
const mostPausedMs = 1000

/**
 * The fibers of one simulated process. Effect asks its scheduler before each operation, which is where a fiber is held
 * up, and where it stays for ever once the process is dead: it is not interrupted, so no finalizer runs.
 */
export class Process implements Scheduler.Scheduler, Scheduler.SchedulerDispatcher, Supervisor.Supervisor {
  readonly executionMode = "async"
  isDead = false
  private readonly loop: Loop
  private readonly random: SeededRandom
  private readonly pace: Pace
  private readonly waitingOutside = new Set<AnyFiber>()
  private readonly pausedMs = new WeakMap<AnyFiber, number>()
  private untilYield: number
  private untilPause = 0
  private isFreshWork = false
  /** Set between a `shouldYield` that says yes and the task that would resume its fiber. */
  private resumeInMs: number | undefined

  constructor(loop: Loop, random: SeededRandom, pace: Pace) {
    this.loop = loop
    this.random = random
    this.pace = pace
    this.untilYield = this.drawYield()
  }

  /** The same services, for fibers of this process. */
  enter<R>(context: Context.Context<R>): Context.Context<R> {
    return context.pipe(Context.add(Scheduler.Scheduler, this), Context.add(Supervisor.Supervisor, this))
  }

  kill(): void {
    this.isDead = true
    for (const fiber of this.waitingOutside) this.loop.release(fiber)
  }

  /** May hold up whichever fiber runs one of the next few operations, so that even instant work has a middle. */
  maybePause(isFreshWork: boolean): void {
    const { longPauseMs, pauseEvery } = this.pace
    if (this.untilPause > 0 || (isFreshWork && longPauseMs !== undefined)) return
    if (!this.random.oneIn(longPauseMs === undefined ? pauseEvery : 2)) return
    this.untilPause = 1 + this.random.below(3)
    this.isFreshWork = isFreshWork
  }

  shouldYield(fiber: AnyFiber): boolean {
    this.loop.idleOperations++
    if (this.untilPause > 0 && --this.untilPause === 0) this.resumeInMs = this.drawPause(fiber)
    else if (--this.untilYield <= 0) {
      this.untilYield = this.drawYield()
      this.resumeInMs = 0
    } else if (this.isDead || fiber.currentOpCount >= operationsPerTurn) this.resumeInMs = 0
    return this.resumeInMs !== undefined
  }

  makeDispatcher(): Scheduler.SchedulerDispatcher {
    return this
  }

  scheduleTask(task: () => void): void {
    const { loop, resumeInMs } = this
    // Other tasks outlive the process, since they may wake the waiters of a latch or queue that it shared.
    if (resumeInMs === undefined) return loop.soon(task)
    this.resumeInMs = undefined
    const resume = (): unknown => this.isDead || task()
    if (resumeInMs === 0) loop.soon(resume)
    else loop.after(resumeInMs, resume)
  }

  flush(): void {}

  onStart(): void {
    if (this.random.oneIn(this.pace.longPauseMs === undefined ? 4 : 2)) this.maybePause(false)
  }

  onEnd(): void {}

  onBlock(fiber: AnyFiber, blockedOn: object | undefined): void {
    if (blockedOn !== undefined || this.isDead) return
    this.waitingOutside.add(fiber)
    this.loop.hold(fiber)
  }

  onUnblock(fiber: AnyFiber): void {
    if (this.waitingOutside.size === 0 || !this.waitingOutside.delete(fiber)) return
    this.maybePause(false)
    this.loop.release(fiber)
  }

  private drawYield(): number {
    const { yieldEvery } = this.pace
    return yieldEvery === Infinity ? Infinity : 2 + this.random.below(2 * yieldEvery)
  }

  private drawPause(fiber: AnyFiber): number {
    const before = this.isFreshWork ? 0 : (this.pausedMs.get(fiber) ?? 0)
    const { longPauseMs, pauseMs } = this.pace
    const ms =
      longPauseMs !== undefined && before < longPauseMs
        ? longPauseMs
        : Math.max(0, Math.min(1 + this.random.below(pauseMs), mostPausedMs - before))
    this.pausedMs.set(fiber, before + ms)
    return ms
  }
}
