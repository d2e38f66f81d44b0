import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { Admin, Io, Member } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import * as Semaphore from "effect/Semaphore"
import type { GroupEvent } from "../../GroupEvent.ts"
import { backOff, isPermanent } from "../retry.ts"
import { millis } from "../time.ts"
import type { Offsets } from "./offsets.ts"

type Failure = KafkaError.KafkaError

interface Waiter {
  readonly wants: ReadonlyArray<{ readonly offsets: Offsets; readonly revision: number }>
  readonly resume: (outcome: Io<void>) => void
}

export interface Options {
  readonly member: Pick<Member, "commit">
  readonly admin: Pick<Admin, "requireTopics">
  readonly timeoutMs: number
  readonly owned: () => Iterable<Offsets>
  readonly emit: (event: GroupEvent) => void
  /** The membership is gone, or no later commit can succeed. */
  readonly onRefused: (error: Failure) => void
}

// The broker judges these for each topic, and takes the others' offsets.
const topicErrors: ReadonlySet<KafkaError.Tag> = new Set(["UnknownTopic", "NotAuthorized", "InvalidConfig"] as const)

// Time for a broker that answers again to read what is left on a connection that the client has closed.
const lateCommitMs = 100

/** A member's commits: one at a time, each with the newest marks, so that a retry never writes an old offset. */
export class Committer {
  private readonly options: Options
  private readonly waiters = new Set<Waiter>()
  private readonly wanted = Latch.makeUnsafe()
  // A commit sent to a dead coordinator would hold the driver, and the process, until the session times out.
  private readonly reachable = Latch.makeUnsafe(true)
  private readonly hasMoved = Latch.makeUnsafe()
  private readonly turn = Semaphore.makeUnsafe(1)
  /** Partitions of deleted topics, which are left out of the others' request. */
  private readonly deleted = new WeakSet<Offsets>()
  /** The latest request. */
  private latest = { offsets: [] as ReadonlyArray<Partition.TopicPartition>, answered: Latch.makeUnsafe(true) }
  /** A commit got no answer, so the broker may still apply it, even after a newer one on another connection. */
  private mayBeOverwritten = false
  private owesEvent = false
  private lastError: Failure | undefined

  constructor(options: Options) {
    this.options = options
  }

  get run(): Effect.Effect<never> {
    let failures = 0
    const round = this.wanted.await.pipe(
      Effect.andThen(this.exclusively(this.round)),
      Effect.flatMap((mustRetry) => (mustRetry ? backOff(++failures) : Effect.sync(() => void (failures = 0))))
    )
    return Effect.forever(round, { disableYield: true })
  }

  /** Hears that a partition whose marks were all committed has a new one. */
  readonly onUncommitted = (): void => void this.hasMoved.openUnsafe()

  /** Asks for an attempt at each multiple of the interval. An idle member sets no timer. */
  every(intervalMs: number): Effect.Effect<never> {
    return Effect.gen({ self: this }, function* () {
      const startedAt = yield* millis
      while (true) {
        yield* this.hasMoved.await
        yield* Effect.sleep(intervalMs - (((yield* millis) - startedAt) % intervalMs))
        if (uncommitted([...this.options.owned()]).length === 0) this.hasMoved.closeUnsafe()
        else yield* this.request(false)
      }
    })
  }

  /** Runs something that commits, with no other commit in flight. */
  exclusively<A, E>(effect: Effect.Effect<A, E>): Effect.Effect<A, E> {
    return this.turn.withPermit(this.reachable.whenOpen(effect))
  }

  /** Waits for a commit of any of these partitions from before a loss, which the broker may still accept. */
  afterCommitsOf(partitions: ReadonlyArray<Partition.TopicPartition>): Effect.Effect<void> {
    return Effect.suspend(() => {
      const { answered, offsets } = this.latest
      const labels = new Set(offsets.map(Partition.label))
      return partitions.some((of) => labels.has(Partition.label(of))) ? answered.await : Effect.void
    })
  }

  /** Asks for one attempt; with `report`, it gives an event even if there is nothing new to commit. */
  request(report: boolean): Effect.Effect<void> {
    return Effect.suspend(() => {
      this.owesEvent ||= report
      return Effect.asVoid(this.wanted.open)
    })
  }

  /** Retries until the present marks are acknowledged, the partitions are lost, or the time is up. */
  flush(partitions: ReadonlyArray<Offsets>): Io<void> {
    return Effect.suspend(() => {
      const wants = uncommitted(partitions).map((offsets) => ({ offsets, revision: offsets.revision }))
      if (wants.length === 0) return Effect.void
      const acknowledged = Effect.callback<void, Failure>(
        (resume) => {
          const waiter = { wants, resume }
          const outcome = outcomeOf(waiter, () => undefined)
          if (outcome !== undefined) return resume(outcome)
          this.waiters.add(waiter)
          this.wanted.openUnsafe()
          return Effect.sync(() => this.waiters.delete(waiter))
        },
        { blockedOn: this }
      )
      const orElse = (): Io<never> => this.giveUp(partitions)
      return Effect.timeoutOrElse(acknowledged, { duration: this.options.timeoutMs, orElse })
    })
  }

  setOutage(error: Failure | undefined): void {
    this.lastError = error
    if (error === undefined) this.reachable.openUnsafe()
    else this.reachable.closeUnsafe()
  }

  /** Answers each waiter whose marks are all acknowledged, lost or refused. */
  settle(refusalOf: (offsets: Offsets) => Failure | undefined = () => undefined): void {
    const answers = [...this.waiters].flatMap((waiter) => {
      const outcome = outcomeOf(waiter, refusalOf)
      if (outcome === undefined) return []
      this.waiters.delete(waiter)
      return () => waiter.resume(outcome)
    })
    for (const answer of answers) answer()
  }

  /** Commits every mark that has moved. True if some failed that may yet succeed. */
  private get round(): Effect.Effect<boolean> {
    return Effect.gen({ self: this }, function* () {
      const due = uncommitted([...this.options.owned()])
      if (due.length === 0 && this.owesEvent) this.options.emit({ _tag: "Committed", offsets: [] })
      this.owesEvent = false
      this.wanted.closeUnsafe()
      const refusals = new Map<Offsets, Failure>()
      const revisions = due.map(({ revision }) => revision)
      for (const request of Map.groupBy(due, (offsets) => this.deleted.has(offsets)).values()) {
        yield* this.send(request, refusals)
      }
      this.settle((offsets) => refusals.get(offsets))
      if (this.waiters.size > 0) this.wanted.openUnsafe()
      return due.some((offsets, index) => offsets.needsCommit(revisions[index]) && !this.deleted.has(offsets))
    })
  }

  private send(partitions: ReadonlyArray<Offsets>, refusals: Map<Offsets, Failure>): Effect.Effect<void> {
    return Effect.suspend(() => {
      const { admin, emit, member, onRefused } = this.options
      const sent = partitions.filter(({ isOwned }) => isOwned).map((offsets) => ({ offsets, ...offsets.snapshot }))
      if (sent.length === 0) return Effect.void
      const offsets = sent.map(({ commit: { topic, partition, offset } }) => ({ topic, partition, offset }))
      const onSuccess = (): Effect.Effect<void> => {
        if (this.mayBeOverwritten) {
          this.mayBeOverwritten = false
          return Effect.delay(this.send(partitions, refusals), lateCommitMs)
        }
        return Effect.sync(() => {
          for (const snapshot of sent) snapshot.offsets.acknowledged(snapshot)
          for (const offsets of partitions) this.deleted.delete(offsets)
          if (this.reachable.isOpen()) this.lastError = undefined
          emit({ _tag: "Committed", offsets })
        })
      }
      const onFailure = (error: Failure): Effect.Effect<void> => {
        const { _tag } = error.reason
        const topics = Map.groupBy(partitions, ({ topic }) => topic)
        if (topics.size > 1 && topicErrors.has(_tag)) {
          return Effect.forEach(topics.values(), (topic) => this.send(topic, refusals), { discard: true })
        }
        this.lastError = error
        this.mayBeOverwritten ||= _tag === "TimedOut" || _tag === "Unreachable"
        emit({ _tag: "CommitFailed", offsets, error })
        const refuse = (): void => partitions.forEach((offsets) => refusals.set(offsets, error))
        // A refusal that arrives after a loss is about that membership, not the present one.
        if ((_tag === "NotOwner" || isPermanent(error)) && partitions.some(({ isOwned }) => isOwned)) {
          refuse()
          onRefused(error)
        }
        if (_tag !== "UnknownTopic") return Effect.void
        if (this.deleted.has(partitions[0]!)) return Effect.sync(refuse)
        // A coordinator that has just started may not know of the topic yet.
        return Effect.catch(admin.requireTopics([partitions[0]!.topic]), ({ reason }) =>
          Effect.sync(() => {
            if (reason._tag !== "UnknownTopic") return
            for (const offsets of partitions) this.deleted.add(offsets)
            refuse()
          })
        )
      }
      const answered = Latch.makeUnsafe()
      this.latest = { offsets, answered }
      const request = Effect.ensuring(member.commit(sent.map(({ commit }) => commit)), answered.open)
      return Effect.matchEffect(request, { onSuccess, onFailure })
    })
  }

  private giveUp(partitions: ReadonlyArray<Offsets>): Io<never> {
    const offsets = uncommitted(partitions).map(({ topic, partition, mark }) => ({ topic, partition, offset: mark }))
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

const uncommitted = (partitions: ReadonlyArray<Offsets>): Array<Offsets> =>
  partitions.filter((offsets) => offsets.needsCommit())

const outcomeOf = ({ wants }: Waiter, refusalOf: (offsets: Offsets) => Failure | undefined): Io<void> | undefined => {
  const open = wants.filter(({ offsets, revision }) => offsets.needsCommit(revision)).map(({ offsets }) => offsets)
  if (open.some((offsets) => offsets.isOwned && refusalOf(offsets) === undefined)) return undefined
  const [first] = open
  if (first === undefined) return Effect.void
  if (first.isOwned) return Effect.fail(refusalOf(first)!)
  const message = `${Partition.label(first)} was lost before its commit. Its new owner starts at the last one.`
  return Effect.fail(KafkaError.make({ _tag: "NotOwner", message }))
}
