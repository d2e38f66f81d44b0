import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { Io, Member } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import * as Result from "effect/Result"
import * as Semaphore from "effect/Semaphore"
import type { GroupEvent } from "../GroupEvent.ts"
import type { Holding } from "./holding.ts"
import { backOff, isPermanent } from "./retry.ts"

interface Waiter {
  readonly wants: ReadonlyArray<{ readonly holding: Holding; readonly revision: number }>
  readonly resume: (outcome: Io<void>) => void
}

export interface CommitterOptions {
  readonly member: Member
  readonly timeoutMs: number
  readonly holdings: () => Iterable<Holding>
  readonly emit: (event: GroupEvent) => void
  /** The membership is gone, or no later commit can succeed. */
  readonly onRefused: (error: KafkaError.KafkaError) => void
}

/** A member's commits: one at a time, each with the newest marks, so that a retry never writes an old offset. */
export class Committer {
  private readonly options: CommitterOptions
  private readonly waiters = new Set<Waiter>()
  private readonly wanted = Latch.makeUnsafe()
  // A commit sent to a dead coordinator would hold the driver, and the process, until the session times out.
  private readonly reachable = Latch.makeUnsafe(true)
  private readonly turn = Semaphore.makeUnsafe(1)
  private owesEvent = false
  private failures = 0
  private lastError: KafkaError.KafkaError | undefined

  constructor(options: CommitterOptions) {
    this.options = options
  }

  get run(): Effect.Effect<never> {
    const round = this.wanted.await.pipe(
      Effect.andThen(this.exclusively(Effect.suspend(() => this.attempt()))),
      Effect.flatMap(() => (this.failures > 0 ? backOff(this.failures) : Effect.void))
    )
    return Effect.forever(round, { disableYield: true })
  }

  /** Runs something that commits, with no other commit in flight. */
  exclusively<A, E>(effect: Effect.Effect<A, E>): Effect.Effect<A, E> {
    return this.turn.withPermit(this.reachable.whenOpen(effect))
  }

  /** Asks for one attempt; with `report`, it gives an event even if there is nothing new to commit. */
  request(report: boolean): Effect.Effect<void> {
    return Effect.suspend(() => {
      this.owesEvent ||= report
      return Effect.asVoid(this.wanted.open)
    })
  }

  /** Retries until the present marks are acknowledged, the partitions are lost, or the time is up. */
  flush(holdings: ReadonlyArray<Holding>): Io<void> {
    return Effect.suspend(() => {
      const wants = holdings
        .filter((holding) => holding.isDirty)
        .map((holding) => ({ holding, revision: holding.revision }))
      if (wants.length === 0) return Effect.void
      const acknowledged = Effect.callback<void, KafkaError.KafkaError>(
        (resume) => {
          const waiter = { wants, resume }
          const outcome = outcomeOf(waiter)
          if (outcome !== undefined) return resume(outcome)
          this.waiters.add(waiter)
          return Effect.sync(() => this.waiters.delete(waiter))
        },
        { blockedOn: this }
      )
      return Effect.andThen(this.wanted.open, acknowledged).pipe(
        Effect.timeoutOrElse({ duration: this.options.timeoutMs, orElse: () => this.giveUp(holdings) })
      )
    })
  }

  setOutage(error: KafkaError.KafkaError | undefined): void {
    this.lastError = error
    if (error === undefined) this.reachable.openUnsafe()
    else this.reachable.closeUnsafe()
  }

  /** Answers each waiter whose marks are acknowledged or lost; `error` fails the rest. */
  settle(error?: KafkaError.KafkaError): void {
    const answers = [...this.waiters].flatMap((waiter) => {
      const outcome = outcomeOf(waiter) ?? (error && Effect.fail(error))
      if (outcome === undefined) return []
      this.waiters.delete(waiter)
      return () => waiter.resume(outcome)
    })
    for (const answer of answers) answer()
  }

  private attempt(): Effect.Effect<void> {
    const { emit, holdings, member, onRefused } = this.options
    const sent = [...holdings()]
      .filter((holding) => holding.isDirty)
      .map((holding) => ({ holding, revision: holding.revision, offset: holding.mark, metadata: holding.metadata }))
    const owesEvent = this.owesEvent
    this.owesEvent = false
    this.wanted.closeUnsafe()
    if (sent.length === 0) {
      this.failures = 0
      return Effect.sync(() => owesEvent && emit({ _tag: "Committed", offsets: [] }))
    }
    const offsets = sent.map(({ holding: { topic, partition }, offset }) => ({ topic, partition, offset }))
    const commits = sent.map(({ metadata }, index) => ({ ...offsets[index]!, metadata }))
    return Effect.map(Effect.result(member.commit(commits)), (result) => {
      if (Result.isSuccess(result)) {
        for (const { holding, revision, offset } of sent) {
          holding.committedRevision = revision
          holding.committed = offset
        }
        this.failures = 0
        if (this.reachable.isOpen()) this.lastError = undefined
        emit({ _tag: "Committed", offsets })
        this.settle()
      } else {
        const error = result.failure
        this.failures++
        this.lastError = error
        emit({ _tag: "CommitFailed", offsets, error })
        const refused = error.reason._tag === "NotOwner" || isPermanent(error)
        // A refusal that arrives after a loss is about that membership, not the present one.
        if (refused && sent.some(({ holding }) => holding.isHeld)) {
          onRefused(error)
          this.settle(error)
        } else if (error.reason._tag === "UnknownTopic") {
          this.dropMarksOf(error.reason.topic)
        }
      }
      if (this.waiters.size > 0) this.wanted.openUnsafe()
    })
  }

  // A deleted topic takes no offsets, and retrying its marks would fail the commits of every other topic.
  private dropMarksOf(topic: string): void {
    for (const holding of this.options.holdings()) {
      if (holding.topic === topic) holding.committedRevision = holding.revision
    }
    this.settle()
  }

  private giveUp(holdings: ReadonlyArray<Holding>): Io<never> {
    const offsets = holdings
      .filter((holding) => holding.isDirty)
      .map(({ topic, partition, mark }) => ({ topic, partition, offset: mark }))
    const error = KafkaError.make(
      {
        _tag: this.reachable.isOpen() ? "TimedOut" : "Unreachable",
        message:
          `The commit of ${offsets.map((at) => `${Partition.label(at)} at ${at.offset}`).join(", ")} was not ` +
          `acknowledged within ${this.options.timeoutMs} ms. Check the brokers, or raise commitTimeout.` +
          (this.lastError === undefined ? "" : ` The last error: ${this.lastError.message}`)
      },
      this.lastError
    )
    this.options.emit({ _tag: "CommitFailed", offsets, error })
    return Effect.fail(error)
  }
}

const outcomeOf = (waiter: Waiter): Io<void> | undefined => {
  const open = waiter.wants.find(({ holding, revision }) => holding.committedRevision < revision)
  if (open === undefined) return Effect.void
  if (open.holding.isHeld) return undefined
  const message = `${Partition.label(open.holding)} was lost before its commit. Its new owner starts at the last one.`
  return Effect.fail(KafkaError.make({ _tag: "NotOwner", message }))
}
