/** Hands one topic's records to librdkafka in order, and sends those again that were refused for another's fault. */
import * as Effect from "effect/Effect"
import * as KafkaError from "../../../KafkaError.ts"
import { label, type PartitionOffset } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import { type Refused, refusedRecords } from "../../shared/refusedRecords.ts"
import { Code } from "../native/errors.ts"
import type { Connection, Delivery } from "./connection.ts"
import { Rounds } from "./rounds.ts"

/** One call of `send`. */
export interface Send {
  readonly places: Array<PartitionOffset>
  readonly resume: (result: Port.Io<ReadonlyArray<PartitionOffset>>) => void
  readonly startedAt: number
  readonly refused: Array<Refused>
  unsettled: number
  /** Once it has failed or was interrupted, its other records are not sent. */
  isOver: boolean
  error: KafkaError.KafkaError | undefined
}

/** The producer that a queue writes to. */
export interface Outlet {
  readonly options: Port.ProducerOptions
  readonly connection: () => Connection
  /** For a code from `produce` that may pass: does what helps, and resolves with an error if that failed. */
  readonly recover: (code: number, topic: string) => Promise<KafkaError.KafkaError | undefined> | undefined
}

// About 10 ms of work, after which timers and sockets get their turn.
const recordsPerTurn = 4096
const queueFullMs = 2
// A round that takes longer waits for a broker that is away, which must not hold up the topic's other partitions.
const longestRoundMs = 2000

const isTooLarge = (code: number): boolean => code === Code.messageTooLarge || code === Code.recordListTooLarge
// The binding gives the batch's code to each of its records, whichever is at fault.
const isRefusal = (code: number): boolean =>
  isTooLarge(code) || code === Code.invalidRecord || code === Code.invalidTimestamp

class Entry implements Delivery {
  readonly queue: TopicQueue
  readonly send: Send
  readonly index: number
  readonly record: Port.OutgoingRecord
  partition: number | undefined
  code = 0

  constructor(queue: TopicQueue, send: Send, index: number, record: Port.OutgoingRecord) {
    this.queue = queue
    this.send = send
    this.index = index
    this.record = record
    this.partition = record.partition
  }

  report(code: number, partition: number, offset: number): void {
    this.queue.reported(this, code, partition, offset)
  }
}

/** The records of one topic that are not yet settled. */
export class TopicQueue {
  private readonly outlet: Outlet
  private readonly rounds = new Rounds()
  private waiting: Array<Entry | undefined> = []
  private head = 0
  private inFlight = 0
  /** By partition and in order, the records of this round that were refused with their batch. */
  private readonly refused = new Map<number, Array<Entry>>()
  private allAccepted = true
  private isPaused = false
  private roundTimer: NodeJS.Timeout | undefined
  private isOverdue = false
  private hasMoved = false
  private movedAt = 0

  constructor(outlet: Outlet) {
    this.outlet = outlet
  }

  add(send: Send, index: number, record: Port.OutgoingRecord): void {
    this.waiting.push(new Entry(this, send, index, record))
  }

  /** Sends what may be sent now. */
  pump(): void {
    if (this.isPaused) return
    const { connection, options } = this.outlet
    const now = performance.now()
    if (this.hasMoved) this.movedAt = now
    this.hasMoved = false
    if (this.head > this.waiting.length / 2) {
      this.waiting = this.waiting.slice(this.head)
      this.head = 0
    }
    for (let budget = recordsPerTurn; this.head < this.waiting.length; budget--) {
      if (budget === 0) return this.pause((go) => setImmediate(go))
      if (this.refused.size > 0) return
      const entry = this.waiting[this.head]!
      const { record, send } = entry
      const isLate = now - Math.max(send.startedAt, this.movedAt) > options.deliveryTimeoutMs
      let code = isLate ? Code.messageTimedOut : this.rounds.sameFault(record, send.startedAt)
      if (code === 0 && !send.isOver) {
        if (this.inFlight === 0) this.rounds.start()
        if (!this.isOverdue && !this.rounds.admit(record)) return this.awaitRound()
        code = connection().produce(entry)
      }
      if (code === Code.queueFull) return this.pause((go) => setTimeout(go, queueFullMs))
      const mayPass = code !== 0 && code !== entry.code && !send.isOver
      const recovery = mayPass ? this.outlet.recover(code, record.topic) : undefined
      if (recovery !== undefined) {
        entry.code = code
        return this.pause((go) => recovery.then((error) => (error && stop(send, error), go())))
      }
      this.waiting[this.head++] = undefined
      if (send.isOver) this.settle(entry)
      else if (code === 0) this.inFlight++
      else this.fail(entry, code)
    }
  }

  reported(entry: Entry, code: number, partition: number, offset: number): void {
    if (code !== 0) this.allAccepted = false
    if (isRefusal(code)) {
      entry.code = code
      entry.partition = partition
      this.refused.getOrInsert(partition, []).push(entry)
    } else {
      if (this.refused.size > 0) this.overtaken(partition)
      if (code === 0) {
        entry.send.places[entry.index] = { topic: entry.record.topic, partition, offset }
        this.rounds.accepted(entry.record)
        this.hasMoved = true
        this.settle(entry)
      } else this.fail(entry, code)
    }
    if (--this.inFlight === 0) this.nextRound()
  }

  private nextRound(): void {
    clearTimeout(this.roundTimer)
    this.roundTimer = undefined
    // A transaction takes no record after a refusal, but the next one gains from what was learnt.
    if (this.outlet.options.transaction) for (const partition of this.refused.keys()) this.overtaken(partition)
    const again = [...this.refused.keys()].flatMap((partition) => this.takeRefused(partition))
    if (again.length <= this.head) for (const entry of again.toReversed()) this.waiting[--this.head] = entry
    else this.waiting = this.waiting.slice(0, this.head).concat(again, this.waiting.slice(this.head))
    if (this.allAccepted && !this.isOverdue) this.rounds.grow()
    this.allAccepted = true
    this.isOverdue = false
    this.pump()
  }

  /** Takes out a partition's refused records, and gives those that may be sound. */
  private takeRefused(partition: number): ReadonlyArray<Entry> {
    const entries = this.refused.get(partition) ?? []
    this.refused.delete(partition)
    const [first] = entries
    if (first === undefined) return entries
    if (entries.length > 1) {
      const records = entries.map(({ record }) => record)
      this.rounds.refusedTogether(records, isTooLarge(first.code))
      return entries
    }
    this.rounds.refusedAlone(first.record, first.code)
    this.fail(first, first.code)
    return []
  }

  /** Fails a partition's refused records, since sending them again would break its order. */
  private overtaken(partition: number): void {
    for (const entry of this.takeRefused(partition)) {
      if (entry.send.error === undefined) stop(entry.send, this.whyNotAgain(entry, partition))
      this.settle(entry)
    }
  }

  private whyNotAgain({ code, index, record }: Entry, partition: number): KafkaError.KafkaError {
    const batch = `The broker refused the batch that held record ${index} for ${label({ topic: record.topic, partition })}`
    if (this.outlet.options.transaction === undefined) {
      const message = `${batch}, and later records went ahead of it, so it was not sent again.`
      return KafkaError.make({ _tag: "Overtaken", message })
    }
    if (isTooLarge(code)) {
      const message = `${batch} as too large. Try again in a new transaction, which sends smaller batches.`
      return KafkaError.make({ _tag: "TransactionAborted", message })
    }
    const { reason } = this.outlet.connection().explain(code, record)
    return KafkaError.make({ ...reason, message: `${batch}, for one of its records. ${reason.message}` })
  }

  private fail(entry: Entry, code: number): void {
    const { send, index, record } = entry
    if (isRefusal(code)) {
      send.refused.push({ index, error: this.outlet.connection().explain(code, record) })
      this.hasMoved = true
    } else if (!send.isOver) stop(send, this.outlet.connection().explain(code, record))
    this.settle(entry)
  }

  private settle({ send }: Entry): void {
    if (--send.unsettled > 0) return
    const inTransaction = this.outlet.options.transaction !== undefined
    // A refused record is what aborted the transaction, and would abort the next as well.
    const isRefused = send.refused.length > 0 && (inTransaction || send.error === undefined)
    const error = isRefused ? refusedRecords(send.refused, send.places.length, inTransaction) : send.error
    // The sender may send again at once, which must not cut into the work on this queue.
    queueMicrotask(() => send.resume(error === undefined ? Effect.succeed(send.places) : Effect.fail(error)))
  }

  private awaitRound(): void {
    if (this.rounds.isLimited) return
    this.roundTimer ??= setTimeout(() => {
      this.isOverdue = true
      this.pump()
    }, this.outlet.options.lingerMs + longestRoundMs)
  }

  private pause(until: (go: () => void) => unknown): void {
    this.isPaused = true
    until(() => {
      this.isPaused = false
      this.pump()
    })
  }
}

const stop = (send: Send, error: KafkaError.KafkaError): void => {
  send.error ??= error
  send.isOver = true
}
