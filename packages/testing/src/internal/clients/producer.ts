import * as Check from "@effect-sarama/core/internal/shared/check"
import { partitionOf } from "@effect-sarama/core/internal/shared/partitioners"
import { type Refused, refusedRecords } from "@effect-sarama/core/internal/shared/refusedRecords"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { PartitionOffset } from "@effect-sarama/core/Partition"
import type * as Port from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import type { Cluster } from "../cluster/cluster.ts"
import { copy, type Log } from "../cluster/log.ts"
import { Member } from "./member.ts"
import { Connection, type Network } from "../network/network.ts"
import { refusalOf } from "../cluster/topicConfig.ts"
import { Transaction, ProducerEpoch } from "../cluster/transactions.ts"

const logFor = ({ topics }: Cluster, partitioner: Port.Partitioner, record: Port.OutgoingRecord): Log => {
  const topic = topics.get(record.topic)
  const count = topic.logs.length
  const partition = record.partition ?? partitionOf(partitioner, record.key, count) ?? topic.keyless++ % count
  return topic.logs[partition] ?? topics.log({ topic: record.topic, partition })
}

/** Writes each record that its topic takes, and then throws if any was refused. */
const write = (
  cluster: Cluster,
  options: Port.ProducerOptions,
  records: ReadonlyArray<Port.OutgoingRecord>,
  transaction: Transaction | undefined
): Array<PartitionOffset> => {
  const now = cluster.runtime.now()
  const written: Array<PartitionOffset> = []
  const refused: Array<Refused> = []
  for (const [index, record] of records.entries()) {
    const log = logFor(cluster, options.partitioner, record)
    const { config } = cluster.topics.get(log.topic)
    const error = refusalOf(config, record, options.compression, now)
    transaction?.addLog(log)
    if (error === undefined) {
      const offset = log.append(record, config.usesAppendTime ? now : (record.timestamp ?? now), transaction)
      written.push({ topic: log.topic, partition: log.partition, offset })
    } else refused.push({ index, error })
  }
  if (refused.length > 0) throw refusedRecords(refused, records.length, transaction !== undefined)
  return written
}

/** Opens a producer. Closing it leaves an open transaction to its time-out, or to the next producer with its id. */
export const open = (
  cluster: Cluster,
  network: Network,
  options: Port.ProducerOptions
): { readonly client: Port.Producer; readonly close: () => void } => {
  const connection = new Connection(network)
  const epoch = options.transaction && new ProducerEpoch(cluster, options.transaction.id, options.transaction.timeoutMs)

  const usable = (): ProducerEpoch => {
    if (epoch === undefined) throw Check.invalidState("Transactions need a producer with a transactionalId.")
    epoch.check()
    return epoch
  }

  const inTransaction = <A>(use: (transaction: Transaction) => Port.Io<A>): Port.Io<A> =>
    Effect.suspend(() =>
      Effect.flatMap(
        Check.run(() => {
          const { current } = usable()
          if (current === undefined) throw Check.invalidState("No transaction is open. Begin one first.")
          return current
        }),
        use
      )
    )

  const checkOpen = (transaction: Transaction) => {
    usable()
    if (transaction.state !== "open") throw Check.invalidState(`The transaction is already ${transaction.state}.`)
  }

  const send = (records: ReadonlyArray<Port.OutgoingRecord>, transaction: Transaction | undefined) => {
    const copies = records.map((record) => ({ ...record, ...copy(record) }))
    const perform = () => {
      if (transaction !== undefined) checkOpen(transaction)
      return write(cluster, options, copies, transaction)
    }
    return connection.request("produce", perform, options.deliveryTimeoutMs)
  }

  const end = (state: "committed" | "aborted") =>
    inTransaction((transaction) => {
      const perform = () => {
        // An attempt whose answer was lost has already done it.
        if (transaction.state === state) return
        checkOpen(transaction)
        if (state === "committed" && transaction.failedBy !== undefined) {
          const message = `The transaction must be aborted, since a record of it failed: ${transaction.failedBy.message}`
          throw KafkaError.make({ _tag: "TransactionAborted", message }, transaction.failedBy)
        }
        transaction.end(state)
      }
      return Effect.map(connection.request("transaction", perform), () => {
        if (epoch?.current === transaction) epoch.current = undefined
      })
    })

  const client: Port.Producer = {
    send: (records) =>
      epoch === undefined
        ? Effect.suspend(() => send(records, undefined))
        : inTransaction((transaction) =>
            Effect.tapError(send(records, transaction), (error) => Effect.sync(() => (transaction.failedBy ??= error)))
          ),
    begin: Check.run(() => {
      const owner = usable()
      if (owner.current?.state === "open") throw Check.invalidState("A transaction is already open. End it first.")
      owner.current = new Transaction(owner)
    }),
    sendOffsets: (membership, offsets) =>
      inTransaction((transaction) =>
        connection.request("transaction", () => {
          checkOpen(transaction)
          if (!(membership instanceof Member) || cluster.groups.get(membership.group.id) !== membership.group) {
            throw Check.invalidState("The member and the producer belong to different clusters.")
          }
          const refusal = membership.refusal()
          if (refusal !== undefined) throw refusal
          transaction.addOffsets(membership.group, offsets)
        })
      ),
    commit: end("committed"),
    abort: end("aborted")
  }
  return { client, close: () => connection.close() }
}
