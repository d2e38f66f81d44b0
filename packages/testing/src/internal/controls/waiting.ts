import type { Isolation } from "@effect-sarama/core/Message"
import * as Check from "@effect-sarama/core/internal/shared/check"
import * as Partition from "@effect-sarama/core/Partition"
import type { Io } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Console from "effect/Console"
import * as Effect from "effect/Effect"
import type { Cluster } from "../cluster/cluster.ts"
import { Member } from "../clients/member.ts"
import { sleepForReal } from "../runtime.ts"
import { assertionIn } from "./assertions.ts"

/** What a wait is waiting for. With `needsTheTest`, only the test could remove it, and the test is waiting. */
export interface Obstacle {
  readonly message: string
  readonly needsTheTest: boolean
}

/** An obstacle that goes by itself. */
export const temporary = (message: string): Obstacle => ({ message, needsTheTest: false })

// A member that is starting takes a step at least this often, and all its steps in far fewer turns than the limit.
const quietTurns = 8
const maxTurns = 400

/** Lets members that were just forked get as far into their groups as they can without waiting for anything. */
export const letJoin = (cluster: Cluster): Effect.Effect<void> =>
  Effect.gen(function* () {
    for (let turn = 0, quiet = 0; quiet < quietTurns && turn < maxTurns; turn++) {
      const { steps } = cluster.network
      yield* Effect.yieldNow
      quiet = steps === cluster.network.steps ? quiet + 1 : 0
    }
  })

/** Says that a group has no running member, and why as far as is known. */
export const noMember = (cluster: Cluster, groupId: string): string => {
  const { exists, failure } = cluster.groups.get(groupId) ?? {}
  if (exists) {
    const why = failure === undefined ? "join its fiber to see why." : Cause.prettyErrors(failure).join("; ")
    return `Group ${groupId} has no running member. If it had one, that has left or failed: ${why}`
  }
  const known = [...cluster.groups.values()].flatMap((group) => (group.exists ? group.id : [])).join(", ") || "none"
  return `No member has joined group ${groupId} (the groups are: ${known}). Check the name, and that its consume is running and has not failed.`
}

/** What keeps a group from being stable, with exactly `size` members if that is given. */
export const instability = (cluster: Cluster, groupId: string, size?: number): Obstacle | undefined => {
  const { network, runtime } = cluster
  if (!network.up) return { message: "The cluster is down. Bring it back with `up`.", needsTheTest: runtime.isVirtual }
  const group = cluster.groups.get(groupId)
  if (group === undefined || (group.members.size === 0 && size !== 0 && group.running.size === 0)) {
    return { message: noMember(cluster, groupId), needsTheTest: true }
  }
  for (const { client, silence } of group.members.values()) {
    if (silence === undefined) continue
    const left = silence.expiresAt - runtime.elapsed()
    const advice = runtime.isVirtual ? ` Move the clock on first: TestClock.adjust(${left}).` : ""
    const message = `${client.memberId} has gone without leaving, and the group keeps its place for another ${left} ms.${advice}`
    return { message, needsTheTest: runtime.isVirtual }
  }
  for (const { client, revoking } of group.members.values()) {
    if (revoking !== undefined) return temporary(`${client.memberId} is still ending its sessions.`)
  }
  const [queued] = group.queued.keys()
  if (queued !== undefined) {
    return { message: `${queued.memberId} waits for its instanceId, which is in use.`, needsTheTest: runtime.isVirtual }
  }
  if (!group.rebalancer.stable) return temporary("The group is rebalancing.")
  const starting = group.running.values().find((member) => member instanceof Member && !member.isSettled)
  if (starting !== undefined) return temporary(`${starting.memberId} has not finished starting its sessions.`)
  if (size === undefined || size === group.members.size) return undefined
  return {
    message: `Group ${groupId} has ${group.members.size} members, not ${size}.`,
    needsTheTest: size > group.members.size
  }
}

/** What keeps the real members of a group from having marked every message. */
export const backlog = (cluster: Cluster, groupId: string, isolation: Isolation): Obstacle | undefined => {
  const unstable = instability(cluster, groupId)
  if (unstable !== undefined) return unstable
  const group = cluster.group(groupId)
  if (group.running.size === 0) return { message: noMember(cluster, groupId), needsTheTest: true }
  for (const { owned, client } of group.members.values()) {
    if (!(client instanceof Member)) continue
    for (const log of owned) {
      const mark = client.markOf(log)
      if (mark !== undefined && mark >= log.limit(isolation)) continue
      const state = mark === undefined ? "not started" : `marked up to offset ${mark} of ${log.limit(isolation)} in`
      return temporary(`${client.memberId} has ${state} ${Partition.label(log)}.`)
    }
  }
  return undefined
}

/** Fails once an obstacle that needs the test has stood for the cluster's patience, and warns of any other that does not move. */
const watch = (cluster: Cluster, name: string, look: () => Obstacle | undefined): Io<never> =>
  Effect.gen(function* () {
    let still = 0
    while (true) {
      const before = look()?.message
      const { marks } = cluster
      yield* sleepForReal(cluster.settings.patienceMs)
      // On a busy machine the timer may fire before fibers that were ready all along.
      yield* letJoin(cluster)
      const obstacle = look()
      if (obstacle === undefined || obstacle.message !== before) still = 0
      else if (obstacle.needsTheTest) {
        const message = `${name} gave up after ${cluster.settings.patienceMs} ms, the patience of TestKafka.layer. ${obstacle.message}`
        return yield* Check.invalidState(message)
      } else if (marks === cluster.marks && ++still === 3) {
        const advice = cluster.runtime.isVirtual
          ? " If the handler sleeps or waits to retry, adjust the TestClock."
          : ""
        // Under it.effect the console in the context prints nothing.
        yield* Effect.logWarning(`${name} is still waiting. ${obstacle.message}${advice}`).pipe(
          Effect.provideService(Console.Console, globalThis.console)
        )
      }
    }
  })

/**
 * Waits until nothing stands in the way, even after members that were just forked have had their turn. It dies of an
 * assertion that has failed in a handler of the group.
 */
export const clear = (cluster: Cluster, name: string, groupId: string, look: () => Obstacle | undefined): Io<void> => {
  const assertion = () => assertionIn(cluster.groups.get(groupId)?.failure)
  const isOver = () => assertion() !== undefined || look() === undefined
  return Effect.raceFirst(
    Effect.gen(function* () {
      do {
        yield* cluster.changes.until(isOver)
        yield* letJoin(cluster)
      } while (!isOver())
      if (assertion() !== undefined) yield* Effect.die(assertion())
    }),
    watch(cluster, name, look)
  )
}
