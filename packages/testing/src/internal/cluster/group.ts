import type { GroupDetails } from "@effect-sarama/core/Admin"
import { Code, fromCode } from "@effect-sarama/core/internal/shared/brokerErrors"
import * as Partition from "@effect-sarama/core/Partition"
import type { Commit } from "@effect-sarama/core/Port"
import type * as Cause from "effect/Cause"
import { eachOnItsOwn } from "../network/network.ts"
import type { Cancel } from "../runtime.ts"
import type { Log } from "./log.ts"
import { Offsets, type Written } from "./offsets.ts"
import { defaultProtocol, type GroupClient, type MemberState, Rebalancer, type Surroundings } from "./rebalancer.ts"

interface Cluster extends Surroundings {
  readonly settings: { readonly consumerSessionTimeoutMs: number; readonly minSessionTimeoutMs: number }
}

// The broker's default for group.max.session.timeout.ms.
const maxSessionTimeoutMs = 1_800_000

/** Copies of the partitions' names, in order. */
export const partitionsOf = (logs: Iterable<Log>): Array<Partition.TopicPartition> =>
  Array.from(logs, ({ partition, topic }) => ({ topic, partition })).toSorted(Partition.compare)

/** The coordinator of one group: who is in it, and its offsets. */
export class Group {
  readonly id: string
  readonly offsets: Offsets = new Offsets()
  readonly members: Map<GroupClient, MemberState> = new Map()
  /** The real members that are running, in or out of the group. */
  readonly running: Set<GroupClient> = new Set()
  /** Under KIP-848, members that wait for their `instanceId` to come free. */
  readonly queued: Map<GroupClient, Cancel> = new Map()
  /** False until a member joins or an offset is written, and again once the group is deleted. */
  exists = false
  /** What a handler has failed with, if one has since the latest member started. */
  failure: Cause.Cause<unknown> | undefined
  readonly rebalancer: Rebalancer
  private readonly cluster: Cluster

  constructor(cluster: Cluster, id: string) {
    this.cluster = cluster
    this.id = id
    this.rebalancer = new Rebalancer(cluster, this.members, {
      beforeRound: () => this.admitQueued(),
      evict: (client) => this.evict(client)
    })
  }

  sessionTimeoutMs(client: GroupClient): number {
    const protocol = client.options?.protocol ?? this.rebalancer.protocol
    return protocol.name === "classic" ? protocol.sessionTimeoutMs : this.cluster.settings.consumerSessionTimeoutMs
  }

  join(client: GroupClient): void {
    const protocol = client.options?.protocol
    const holder = this.holderOfInstanceId(client)
    if (protocol?.name === "classic") {
      const { minSessionTimeoutMs: min } = this.cluster.settings
      if (protocol.sessionTimeoutMs < min || protocol.sessionTimeoutMs > maxSessionTimeoutMs) {
        const why = `a session timeout must be from ${min} ms (minSessionTimeout of TestKafka.layer) to 30 minutes`
        return this.refuse(client, Code.invalidSessionTimeout, why)
      }
      const other = this.rebalancer
        .protocols(holder)
        .find(({ assignor, name }) => name === "classic" && assignor !== protocol.assignor)
      if (other !== undefined) {
        const why = `it uses the assignor "${other.assignor}", but this member asks for "${protocol.assignor}"`
        return this.refuse(client, Code.inconsistentGroupProtocol, why)
      }
    } else if (holder !== undefined && holder.silence?.why !== "away") return this.queue(client)
    if (holder !== undefined) return this.replace(holder, client)
    this.exists = true
    this.members.set(client, {
      client,
      owned: new Set(),
      share: [],
      target: new Set(),
      assignment: "joining",
      mustRevokeAll: false,
      revoking: undefined,
      silence: undefined
    })
    this.rebalancer.invalidate()
  }

  /** Removes a member at once, without telling it. */
  remove(client: GroupClient): void {
    this.dequeue(client)
    const member = this.members.get(client)
    if (member === undefined) return
    this.drop(member)
    this.rebalancer.invalidate()
  }

  evict(client: GroupClient): void {
    this.remove(client)
    client.evicted()
  }

  /** Keeps a member's place for the session timeout, which is how long the group takes to miss it. */
  silence(client: GroupClient, why: "dead" | "away"): void {
    this.dequeue(client)
    const member = this.members.get(client)
    if (member === undefined || member.silence !== undefined) return
    const { runtime } = this.cluster
    const timeout = this.sessionTimeoutMs(client)
    member.silence = {
      why,
      expiresAt: runtime.elapsed() + timeout,
      cancel: runtime.after(timeout, () => this.remove(client))
    }
    this.rebalancer.schedule()
  }

  /** Takes everything from everyone and shares it out again, whatever the protocol. */
  rebalance(): void {
    for (const member of this.members.values()) member.mustRevokeAll = member.owned.size > 0
    this.rebalancer.invalidate()
  }

  /** Writes an offset that counts once it is settled. */
  propose(commit: Commit): Written {
    const written = this.offsets.propose(this.cluster.topics.log(commit), commit)
    this.exists = true
    return written
  }

  /** As on a broker, an offset that is refused does not keep the others from being stored. */
  commit(commits: ReadonlyArray<Commit>): void {
    eachOnItsOwn(commits, (commit) => this.offsets.settle(this.propose(commit), true))
  }

  delete(): void {
    this.exists = false
    this.rebalancer.protocol = defaultProtocol
    this.offsets.delete()
  }

  describe(): GroupDetails {
    const { protocol, stable } = this.rebalancer
    const empty = this.members.size === 0
    return {
      groupId: this.id,
      state: !this.exists ? "Dead" : empty ? "Empty" : stable ? "Stable" : "Rebalancing",
      protocol: protocol.name,
      assignor: empty && protocol.name === "classic" ? "" : protocol.assignor,
      members: Array.from(this.members.values(), ({ owned, client }) => ({
        memberId: client.memberId,
        instanceId: client.options?.instanceId,
        clientId: "effect-sarama",
        host: "/127.0.0.1",
        assignment: partitionsOf(owned)
      }))
    }
  }

  private holderOfInstanceId(client: GroupClient): MemberState | undefined {
    const instanceId = client.options?.instanceId
    if (instanceId === undefined) return undefined
    return [...this.members.values()].find((member) => member.client.options?.instanceId === instanceId)
  }

  private refuse(client: GroupClient, code: number, why: string): void {
    client.refused(fromCode(code, { action: `take part in group ${this.id}` }, why))
  }

  private refuseAsDuplicate(client: GroupClient): void {
    this.refuse(client, Code.fencedInstanceId, `another member has instanceId ${client.options?.instanceId}`)
  }

  private queue(client: GroupClient): void {
    const giveUp = () => {
      this.admitQueued()
      if (this.queued.delete(client)) this.refuseAsDuplicate(client)
    }
    this.queued.set(client, this.cluster.runtime.after(this.sessionTimeoutMs(client), giveUp))
  }

  private dequeue(client: GroupClient): void {
    this.queued.get(client)?.()
    this.queued.delete(client)
  }

  private admitQueued(): void {
    for (const client of this.queued.keys()) {
      const holder = this.holderOfInstanceId(client)
      if (holder !== undefined && holder.silence?.why !== "away") continue
      this.dequeue(client)
      this.join(client)
    }
  }

  /** A static member takes over its predecessor's share, and the others notice nothing. */
  private replace(member: MemberState, client: GroupClient): void {
    const previous = member.client
    this.drop(member)
    this.refuseAsDuplicate(previous)
    member.client = client
    member.assignment = "joining"
    member.mustRevokeAll = false
    this.members.set(client, member)
    // A classic coordinator misses a change of topics here (KAFKA-12759), so the drivers make it rebalance.
    if (String(previous.options?.topics) === String(client.options?.topics)) this.rebalancer.schedule()
    else this.rebalancer.invalidate()
  }

  private drop(member: MemberState): void {
    member.revoking?.release()
    member.silence?.cancel()
    member.silence = undefined
    this.rebalancer.free(member, [...member.owned])
    this.members.delete(member.client)
  }
}
