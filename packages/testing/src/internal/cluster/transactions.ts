import { Code, fromCode } from "@effect-sarama/core/internal/shared/brokerErrors"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Commit } from "@effect-sarama/core/Port"
import type { Group } from "./group.ts"
import type { Log, Writer } from "./log.ts"
import type { Written } from "./offsets.ts"
import type { Cancel, Runtime, Signal } from "../runtime.ts"

/** What the transaction coordinator uses of its cluster. */
interface Cluster {
  readonly runtime: Runtime
  readonly changes: Signal
  readonly producerEpochs: Map<string, ProducerEpoch>
}

const maxTimeoutMs = 900_000

/** One transaction. The broker hears of it, and starts its time-out, with the first record or offset. */
export class Transaction implements Writer {
  state: "open" | "committed" | "aborted" = "open"
  /** Why it can only be aborted. */
  failedBy: KafkaError.KafkaError | undefined
  private readonly logs = new Set<Log>()
  private readonly offsets: Array<readonly [Group, Written]> = []
  private readonly owner: ProducerEpoch
  private cancelTimeout: Cancel | undefined

  constructor(owner: ProducerEpoch) {
    this.owner = owner
  }

  get aborted(): boolean {
    return this.state === "aborted"
  }

  addLog(log: Log): void {
    this.cancelTimeout ??= this.owner.startTimeout()
    this.logs.add(log)
  }

  addOffsets(group: Group, commits: ReadonlyArray<Commit>): void {
    this.cancelTimeout ??= this.owner.startTimeout()
    for (const commit of commits) this.offsets.push([group, group.propose(commit)])
  }

  end(state: "committed" | "aborted"): void {
    if (this.state !== "open") return
    this.state = state
    this.cancelTimeout?.()
    for (const log of this.logs) log.seal(this)
    for (const [group, written] of this.offsets) group.offsets.settle(written, state === "committed")
    this.owner.cluster.changes.notify()
  }
}

/** One producer's hold on a transactional id, which it takes from the producer before it. */
export class ProducerEpoch {
  readonly cluster: Cluster
  /** The transaction that the producer has begun and not yet seen end. */
  current: Transaction | undefined
  private readonly id: string
  private readonly timeoutMs: number
  private fenced: KafkaError.KafkaError | undefined

  constructor(cluster: Cluster, id: string, timeoutMs: number) {
    if (timeoutMs > maxTimeoutMs) {
      const why = "its timeout is above 15 minutes, a broker's default transaction.max.timeout.ms"
      throw fromCode(Code.invalidTransactionTimeout, { action: `take over transactionalId ${id}` }, why)
    }
    this.cluster = cluster
    this.id = id
    this.timeoutMs = timeoutMs
    cluster.producerEpochs.get(id)?.fence(`Another producer has taken over transactionalId ${id}. Give each its own.`)
    cluster.producerEpochs.set(id, this)
  }

  /** Throws if the id is no longer this producer's. */
  check(): void {
    if (this.fenced !== undefined) throw this.fenced
  }

  startTimeout(): Cancel {
    return this.cluster.runtime.after(this.timeoutMs, () =>
      this.fence(`The broker aborted a transaction of ${this.id} after ${this.timeoutMs} ms, and fenced its producer.`)
    )
  }

  private fence(message: string): void {
    this.fenced ??= KafkaError.make({ _tag: "Fenced", message })
    this.current?.end("aborted")
  }
}
