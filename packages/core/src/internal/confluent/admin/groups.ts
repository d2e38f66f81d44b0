/**
 * Admin calls that go to a group's coordinator. librdkafka's admin requests are not safe for them: on a plain admin
 * client, an answer that the coordinator has moved crashes the process, and on any client so does the return of a
 * coordinator for which a request has timed out. So they go through a consumer that has not joined, only after it has
 * found the coordinator, and that consumer is thrown away at the first failure.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as RcMap from "effect/RcMap"
import * as RcRef from "effect/RcRef"
import * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"
import type { GroupDetails, GroupSummary } from "../../adminTypes.ts"
import * as KafkaError from "../../../KafkaError.ts"
import { label, type TopicPartition } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import { hasMarker } from "../../shared/commitMetadata.ts"
import type { AdminHandle, Answer, Failure, RawCommitted, RawGroup, RawGroupDetails } from "../native/binding.ts"
import type { Driver } from "../native/client.ts"
import * as Commits from "../native/commits.ts"
import * as Consumer from "../native/consumer.ts"
import { Code, codeOf, fromFailure } from "../native/errors.ts"
import * as Properties from "../native/properties.ts"
import { within } from "../native/time.ts"
import * as AdminClient from "./adminClient.ts"
import * as Describe from "./describe.ts"

/** The part of the port's admin that concerns one group at a time. */
export type Groups = Pick<Port.Admin, "committed" | "deleteGroup" | "describeGroup" | "setOffsets">

// The bound on a call, with its wait behind others about the same group.
const callMs = 15_000
// Long enough for the look-ups of one rebalance to share a client.
const idleMs = 1000
// A refusal is heard only between two waits, so the first is short.
const lookUpWaitsMs = [500, 1500, 3000]

const consumerGroupType = 1
const groupStates = ["Rebalancing", "Rebalancing", "Rebalancing", "Stable", "Dead", "Empty"] as const

/** A group's id, state and protocol. */
export const summary = ({ groupId, state, type }: RawGroup): GroupSummary => ({
  groupId,
  // KIP-848's Assigning and Reconciling arrive as 0, for unknown.
  state: groupStates[state] ?? "Rebalancing",
  protocol: type === consumerGroupType ? "consumer" : "classic"
})

/** Lends a client to one user at a time. It is made when needed, and closed when a use fails. */
const disposable = <C>(acquire: Port.Client<C>) =>
  Effect.map(Effect.scope, (parent) => {
    const turn = Semaphore.makeUnsafe(1)
    let held: { readonly client: Port.Io<C>; readonly scope: Scope.Closeable } | undefined
    return <A>(use: (client: C) => Port.Io<A>): Port.Io<A> =>
      turn.withPermit(
        Effect.suspend(() => {
          const scope = held?.scope ?? Scope.forkUnsafe(parent)
          const client = held?.client ?? Scope.provide(acquire, scope)
          held = undefined
          return client.pipe(
            Effect.flatMap((made) =>
              Effect.tap(
                use(made),
                Effect.sync(() => (held = { client: Effect.succeed(made), scope }))
              )
            ),
            Effect.onError(() => {
              held = undefined
              return Effect.forkDetach(Scope.close(scope, Exit.void), { startImmediately: true })
            })
          )
        })
      )
  })

const openConsumer = Effect.fnUntraced(function* (driver: Driver, groupId: string) {
  let denied: Failure | undefined
  let adminHandle: AdminHandle | undefined
  const consumer = yield* Consumer.open(driver, Properties.consumer(groupId), {
    // It copies the consumer's lock, which at any later time might be held.
    created: (handle) => (adminHandle = new driver.binding.AdminClient({}, undefined, handle)),
    committed: (code) => commits.settle(code),
    error: (failure) => {
      if (failure.code === Code.groupAuthorizationFailed) denied = failure
    }
  })
  const commits: Commits.Commits = Commits.make(consumer, groupId, () => undefined)

  const lookUp = (partitions: ReadonlyArray<TopicPartition>, round = 0): Port.Io<ReadonlyArray<RawCommitted>> =>
    consumer
      .call<ReadonlyArray<RawCommitted | Error>>("request", (done) =>
        consumer.handle.committed(partitions, lookUpWaitsMs[round]!, done)
      )
      .pipe(
        Effect.matchEffect({
          onFailure: (failure) =>
            denied === undefined && failure.code === Code.timedOut && round + 1 < lookUpWaitsMs.length
              ? lookUp(partitions, round + 1)
              : Effect.fail(consumer.explain(denied ?? failure, { action: `look up the offsets of group ${groupId}` })),
          onSuccess: (results) => {
            const index = results.findIndex((result) => result instanceof Error)
            if (index < 0) return Effect.succeed(results as ReadonlyArray<RawCommitted>)
            const { message } = results[index] as Error
            const of = partitions[index]!
            const attempt = { action: `look up the offset of group ${groupId} in ${label(of)}`, topic: of.topic }
            return Effect.fail(consumer.explain({ code: codeOf(message, driver.binding.err2str), message }, attempt))
          }
        })
      )
  return { lookUp, commit: commits.commit, admin: AdminClient.make(consumer, adminHandle!) }
})

const listOffsets = (
  admin: AdminClient.AdminClient,
  groupId: string,
  partitions: ReadonlyArray<TopicPartition> | undefined
): Port.Io<ReadonlyArray<Port.Commit>> => {
  const attempt = { action: `look up the offsets of group ${groupId}` }
  const options = { timeout: AdminClient.timeout, requireStableOffsets: partitions !== undefined }
  return admin
    .request<Answer<"listConsumerGroupOffsets">>(attempt, (done) =>
      admin.handle.listConsumerGroupOffsets([{ groupId, partitions }], options, done)
    )
    .pipe(
      Effect.flatMap(([group]) => admin.whole(group!, attempt)),
      Effect.flatMap((group) => admin.each(group.partitions, `look up the offset of group ${groupId} in`)),
      Effect.map(Commits.toCommits)
    )
}

const details = (group: RawGroupDetails): GroupDetails => ({
  ...summary(group),
  assignor: group.partitionAssignor,
  members: group.members.map((member) => ({
    memberId: member.memberId,
    instanceId: member.groupInstanceId || undefined,
    clientId: member.clientId,
    host: member.clientHost,
    assignment: member.assignment.topicPartitions.map(({ topic, partition }) => ({ topic, partition }))
  }))
})

const remove = (admin: AdminClient.AdminClient, groupId: string): Port.Io<void> => {
  const attempt = { action: `delete group ${groupId}` }
  return admin
    .request<Answer<"deleteGroups">>(attempt, (done) =>
      admin.handle.deleteGroups([groupId], { timeout: AdminClient.timeout }, done)
    )
    .pipe(
      Effect.flatMap(([group]) =>
        group!.error?.code === Code.groupIdNotFound ? Effect.void : Effect.asVoid(admin.whole(group!, attempt))
      )
    )
}

type GroupClient = Effect.Success<ReturnType<typeof openConsumer>>

/** Makes a client for a group when it is asked about, and keeps it for a moment. */
export const make = ({ settings, ...rest }: Driver): Effect.Effect<Groups, never, Scope.Scope> =>
  Effect.gen(function* () {
    const connectTimeoutMs = Math.min(settings.connectTimeoutMs, AdminClient.timeout)
    const driver = { ...rest, settings: { ...settings, connectTimeoutMs } }
    const groups = yield* RcMap.make({
      lookup: (groupId: string) => disposable(openConsumer(driver, groupId)),
      idleTimeToLive: idleMs
    })
    const describer = yield* RcRef.make({ acquire: disposable(Describe.open(driver)), idleTimeToLive: idleMs })
    const on = <A>(groupId: string, use: (client: GroupClient) => Port.Io<A>) =>
      within(Effect.scoped(Effect.flatMap(RcMap.get(groups, groupId), (lend) => lend(use))), callMs, () =>
        Effect.fail(
          fromFailure({ code: Code.timedOut, message: "no answer in time" }, { action: `ask about group ${groupId}` })
        )
      )
    const onCoordinator = <A>(groupId: string, use: (client: GroupClient) => Port.Io<A>) =>
      on(groupId, (client) => Effect.flatMap(client.lookUp([]), () => use(client)))

    return {
      committed: (groupId, partitions) => {
        if (partitions === undefined)
          return onCoordinator(groupId, ({ admin }) => listOffsets(admin, groupId, undefined))
        if (partitions.length === 0) return Effect.succeed([])
        return on(groupId, ({ admin, lookUp }) =>
          Effect.flatMap(lookUp(partitions), (results) =>
            // A consumer drops the last byte of metadata, taking it for the NUL that only this binding writes.
            // One that still ends with a marker has lost nothing.
            results.some(({ metadata }) => metadata !== undefined && !hasMarker(metadata ?? ""))
              ? listOffsets(admin, groupId, partitions)
              : Effect.succeed(Commits.toCommits(results))
          )
        )
      },
      // Finding the coordinator first tells the cause of an outage, which the child process does not.
      describeGroup: (groupId) =>
        onCoordinator(groupId, () =>
          Effect.scoped(Effect.flatMap(RcRef.get(describer), (lend) => lend((describe) => describe(groupId))))
        ).pipe(Effect.map(details)),
      deleteGroup: (groupId) => onCoordinator(groupId, ({ admin }) => remove(admin, groupId)),
      // The admin API cannot change offsets, but the broker takes a commit from outside while the group is empty.
      setOffsets: (groupId, offsets) =>
        Effect.catchReason(
          onCoordinator(groupId, ({ commit }) => commit(offsets)),
          "KafkaError",
          "NotOwner",
          () => {
            const message = `Group ${groupId} has members, which would overwrite new offsets. Stop them first.`
            return Effect.fail(KafkaError.make({ _tag: "GroupNotEmpty", message }))
          }
        )
    } satisfies Groups
  })
