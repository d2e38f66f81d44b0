import * as Check from "@effect-sarama/core/internal/shared/check"
import { Kafka } from "@effect-sarama/core/Kafka"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Io } from "@effect-sarama/core/Port"
import * as Producer from "@effect-sarama/core/Producer"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { portForTestData } from "../clients/port.ts"
import type { Cluster } from "../cluster/cluster.ts"
import * as ConsumeAll from "./consumeAll.ts"
import { type Group, partitionsOf } from "../cluster/group.ts"
import * as Faults from "../network/faults.ts"
import { isolationOf } from "../cluster/log.ts"
import { Member, StandIn } from "../clients/member.ts"
import type * as TestKafka from "./service.ts"
import * as Waiting from "./waiting.ts"

const occupied = (cluster: Cluster, groupId: string): Group => {
  const group = cluster.groups.get(Check.id("groupId", groupId))
  if (group === undefined || group.members.size === 0) throw Check.invalidState(Waiting.noMember(cluster, groupId))
  return group
}

const pick = (cluster: Cluster, groupId: string, memberId: string | undefined): Member | StandIn => {
  const running = [...occupied(cluster, groupId).members.values()]
    .filter((member) => member.silence === undefined)
    .map((member) => member.client as Member | StandIn)
  const [found, other] = running.filter((client) =>
    memberId === undefined ? client instanceof Member : client.memberId === memberId
  )
  if (found !== undefined && other === undefined) return found
  if (found === undefined && memberId === undefined) throw Check.invalidState(Waiting.noMember(cluster, groupId))
  const names = running.map((client) => client.memberId).join(", ") || "none"
  throw Check.expected("memberId", `one of the running members of group ${groupId} (${names})`, memberId)
}

const withTopic = (topic: string, records: Iterable<TestKafka.TestRecord>): Array<Producer.ProducerRecord> =>
  Check.list("records", records).map((record, index) => {
    const field = `records[${index}]`
    if (!Predicate.isObject(record)) throw Check.expected(field, "an object such as { key, value }", record)
    if ("topic" in record && record["topic"] !== topic) throw Check.expected(`${field}.topic`, topic, record["topic"])
    return { ...record, topic }
  })

/** The service through which a test drives a cluster. */
export const make = (cluster: Cluster): TestKafka.Service => {
  const { network, topics } = cluster
  const port = portForTestData(cluster)
  const topicOf = (name: string) => topics.get(Check.topic("topic", name))
  const logOf = (of: TopicPartition) => topics.log(Check.topicPartition("partition", of))
  const groupOf = (groupId: string) => cluster.groups.get(Check.id("groupId", groupId))
  const kindOf = (kind: TestKafka.RequestKind) => Check.oneOf("kind", kind, Faults.kinds)

  const committed = (groupId: string) =>
    Check.run(() =>
      (groupOf(groupId)?.offsets.list() ?? []).map(({ offset, partition, topic }) => ({ topic, partition, offset }))
    )

  // The member may have been forked a moment ago, so a refusal counts only once it has had its turn.
  const onMembers = (act: () => void): Io<void> =>
    Effect.catch(Check.run(act), () => Effect.andThen(Waiting.letJoin(cluster), Check.run(act)))

  return {
    produce: (topic, records, options) =>
      Effect.gen(function* () {
        const complete = yield* Check.run(() => {
          topicOf(topic)
          return withTopic(topic, records)
        })
        const producer = yield* Producer.make(options)
        const send = producer.sendAll(complete)
        return yield* options?.transactionalId === undefined ? send : producer.transaction(send)
      }).pipe(Effect.scoped, Effect.provideService(Kafka, port)),

    messages: (topic, options = {}) =>
      Check.run(() => {
        Check.options("messages options", options, ["isolation"])
        const isolation = isolationOf(options.isolation)
        return topicOf(topic).logs.flatMap((log) =>
          log.slice(log.start, Infinity, isolation).entries.map((entry) => log.message(entry))
        )
      }),

    committed,

    consumeAll: (options) => Effect.flatMap(ConsumeAll.run(cluster, options), () => committed(options.groupId)),

    assignments: (groupId) =>
      Check.run(() =>
        Array.from(groupOf(groupId)?.members.values() ?? [], ({ owned, client }) => ({
          memberId: client.memberId,
          instanceId: client.options?.instanceId,
          standIn: client instanceof StandIn,
          partitions: partitionsOf(owned)
        }))
      ),

    requests: Effect.sync(() => network.requests.counts()),

    addMember: (groupId) =>
      Check.run(() => {
        const standIn = new StandIn(cluster, Check.id("groupId", groupId))
        return { memberId: standIn.memberId, remove: Effect.sync(() => standIn.group.remove(standIn)) }
      }),

    rebalance: (groupId) => onMembers(() => occupied(cluster, groupId).rebalance()),

    evict: (groupId, memberId) =>
      onMembers(() => {
        const client = pick(cluster, groupId, memberId)
        client.group.evict(client)
      }),

    crash: (groupId, memberId) => onMembers(() => pick(cluster, groupId, memberId).crash()),

    awaitStable: (groupId, options = {}) =>
      Effect.flatMap(
        Check.run(() => {
          Check.id("groupId", groupId)
          Check.options("awaitStable options", options, ["members"])
          return options.members === undefined ? undefined : Check.integer("members", options.members, 0)
        }),
        (size) => Waiting.clear(cluster, "awaitStable", groupId, () => Waiting.instability(cluster, groupId, size))
      ),

    awaitCaughtUp: (groupId) =>
      Effect.andThen(
        Check.run(() => Check.id("groupId", groupId)),
        Waiting.clear(cluster, "awaitCaughtUp", groupId, () => Waiting.backlog(cluster, groupId, "read_committed"))
      ),

    failNext: (kind, options = {}) =>
      Check.run(() => {
        Check.options("failNext options", options, ["error", "times", "applied"])
        const valid = kindOf(kind)
        const message = `The ${valid} request timed out, as TestKafka.failNext asked.`
        const { applied = false, error = KafkaError.make({ _tag: "TimedOut", message }), times = 1 } = options
        if (!KafkaError.isKafkaError(error)) throw Check.expected("error", "a KafkaError", error)
        Check.flag("applied", applied)
        network.faults.add(valid, { _tag: "Fail", error, applied }, Check.integer("times", times, 1))
      }),

    delayNext: (kind, duration) =>
      Check.run(() =>
        network.faults.add(kindOf(kind), { _tag: "Delay", ms: Check.millis("duration", duration, 1) }, 1)
      ),

    clearFaults: Effect.sync(() => network.faults.clear()),
    down: Effect.sync(() => network.setUp(false)),
    up: Effect.sync(() => network.setUp(true)),

    compact: (topic) =>
      Check.run(() => {
        for (const log of topicOf(topic).logs) log.compact()
      }),

    deleteRecords: (before) => Check.run(() => topics.deleteRecords(Check.partitionOffsets("before", before))),

    electLeader: (of) => Check.run(() => logOf(of).electLeader()),

    truncate: (at) =>
      Check.run(() => {
        const log = logOf(at)
        log.truncate(Check.integer("offset", at.offset, log.start, log.end))
      }),

    recreateTopic: (topic) => Check.run(() => cluster.recreateTopic(Check.topic("topic", topic)))
  }
}
