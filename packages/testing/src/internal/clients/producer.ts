import * as Check from "@effect-sarama/core/internal/shared/check"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { PartitionOffset } from "@effect-sarama/core/Partition"
import type * as Port from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import type { Cluster } from "../cluster/cluster.ts"
import { copy, type Log, sizeOf } from "../cluster/log.ts"
import { Member } from "./member.ts"
import { Connection, type Network } from "../network/network.ts"
import { partitionOf } from "@effect-sarama/core/internal/shared/partitioners"
import { Transaction, ProducerEpoch } from "../cluster/transactions.ts"

// The broker's default for max.message.bytes.
const defaultMaxMessageBytes = 1_048_588

const place = (cluster: Cluster, options: Port.ProducerOptions, record: Port.OutgoingRecord): Log => {
  const topic = cluster.topics.get(record.topic)
  const limit = Number(topic.config["max.message.bytes"] ?? defaultMaxMessageBytes)
  // The broker measures after compression, which is not modelled.
  if (options.compression === "none" && sizeOf(record) > limit) {
    const message = `The record is larger than the ${limit} bytes that topic ${record.topic} takes. Raise its max.message.bytes.`
    throw KafkaError.make({ _tag: "InvalidRecord", field: "value", message })
  }
  if (record.key === null && topic.config["cleanup.policy"]?.includes("compact")) {
    const message = `Topic ${record.topic} is compacted, so each record needs a key.`
    throw KafkaError.make({ _tag: "InvalidRecord", field: "key", message })
  }
  const count = topic.logs.length
  const partition = record.partition ?? partitionOf(options.partitioner, record.key, count) ?? topic.keyless++ % count
  return topic.logs[partition] ?? cluster.topics.log({ topic: record.topic, partition })
}

const write = (
  cluster: Cluster,
  options: Port.ProducerOptions,
  records: ReadonlyArray<Port.OutgoingRecord>,
  transaction: Transaction | undefined
): Array<PartitionOffset> => {
  const now = cluster.runtime.now()
  const logs = records.map((record) => place(cluster, options, record))
  return records.map((record, at) => {
    const log = logs[at]!
    const stamps = cluster.topics.get(log.topic).config["message.timestamp.type"] === "LogAppendTime"
    transaction?.addLog(log)
    const offset = log.append(record, stamps ? now : (record.timestamp ?? now), transaction)
    return { topic: log.topic, partition: log.partition, offset }
  })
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
