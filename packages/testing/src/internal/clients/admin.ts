import { Code, fromCode } from "@effect-sarama/core/internal/shared/brokerErrors"
import * as Partition from "@effect-sarama/core/Partition"
import type * as Port from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import type { Cluster } from "../cluster/cluster.ts"
import { closedClient, Connection } from "../network/network.ts"
import type { Kind } from "../network/requests.ts"

/** Opens an admin client. */
export const open = (cluster: Cluster): { readonly client: Port.Admin; readonly close: () => void } => {
  const { groups, topics } = cluster
  let closed = false
  // Admin requests have no order, so a delayed one holds up no other.
  const request = <A>(kind: Kind, perform: () => A): Port.Io<A> =>
    Effect.suspend(() =>
      closed ? Effect.fail(closedClient()) : new Connection(cluster.network).request(kind, perform)
    )

  const requireEmpty = (groupId: string, action: string) => {
    if ((groups.get(groupId)?.members.size ?? 0) === 0) return
    throw fromCode(Code.nonEmptyGroup, { action: `${action} group ${groupId}` }, "it has members")
  }

  const client: Port.Admin = {
    listTopics: request("admin", () => topics.names),
    describeTopic: (name) =>
      request("admin", () => {
        const { id, logs } = topics.get(name)
        const partitions = logs.map(({ partition }) => ({ partition, leader: 1, replicas: [1], inSyncReplicas: [1] }))
        return { name, id, partitions }
      }),
    deleteGroup: (groupId) =>
      request("admin", () => {
        requireEmpty(groupId, "delete")
        groups.get(groupId)?.delete()
      }),
    requireTopics: (names) => request("admin", () => names.forEach((name) => topics.get(name))),
    partitionCount: (topic) => request("admin", () => topics.get(topic).logs.length),
    createTopic: (spec) => request("admin", () => topics.create(spec)),
    deleteTopic: (topic) => request("admin", () => topics.delete(topic)),
    growTopic: (topic, partitions) => request("admin", () => topics.grow(topic, partitions)),
    deleteRecords: (before) => request("admin", () => topics.deleteRecords(before)),
    listOffsets: (partitions, at, isolation) =>
      request("lookup", () =>
        partitions.map((of) => {
          const log = topics.log(of)
          const offset =
            at === "earliest"
              ? log.start
              : at === "latest"
                ? log.limit(isolation)
                : log.offsetAt(at.timestamp, isolation)
          return { topic: of.topic, partition: of.partition, offset }
        })
      ),
    listGroups: request("admin", () =>
      [...groups.values()]
        .filter((group) => group.exists)
        .map((group) => {
          const { groupId, protocol, state } = group.describe()
          return { groupId, state, protocol }
        })
    ),
    describeGroup: (groupId) => request("admin", () => cluster.group(groupId).describe()),
    committed: (groupId, partitions) =>
      Effect.flatMap(
        request("lookup", () => partitions && new Set(partitions.map(Partition.label))),
        (labels) =>
          cluster.changes.poll(() => {
            const offsets = groups.get(groupId)?.offsets
            if (labels !== undefined && offsets?.isPending(labels)) return undefined
            return Effect.succeed(offsets?.list(labels) ?? [])
          })
      ),
    setOffsets: (groupId, offsets) =>
      request("admin", () => {
        requireEmpty(groupId, "set the offsets of")
        cluster.group(groupId).commit(offsets)
      })
  }
  return {
    client,
    close: () => {
      closed = true
    }
  }
}
