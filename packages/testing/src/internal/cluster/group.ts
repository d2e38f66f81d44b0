import type * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { GroupDetails } from "@effect-sarama/core/Admin"
import { isEager, type Commit, type MemberOptions, type Protocol } from "@effect-sarama/core/Port"
import { assignors } from "@effect-sarama/core/internal/shared/assignors"
import { Code, fromCode } from "@effect-sarama/core/internal/shared/brokerErrors"
import type * as Cause from "effect/Cause"
import { eachOnItsOwn, type Network } from "../network/network.ts"
import type { Log } from "./log.ts"
import { Offsets, type Written } from "./offsets.ts"
import { type Cancel, coalesced, type Runtime, type Signal } from "../runtime.ts"
import type { Topics } from "./topics.ts"

/** The client's end of a membership. The coordinator calls it in mid-change, so it must not run a fiber. */
export interface GroupClient {
  readonly memberId: string
  /** Undefined for a stand-in, which goes along with the group. */
  readonly options: MemberOptions | undefined
  readonly assigned: (logs: ReadonlyArray<Log>) => void
  readonly revoked: (logs: ReadonlyArray<Log>, release: () => void) => void
  readonly evicted: () => void
  readonly refused: (error: KafkaError.KafkaError) => void
}

/** A member as the coordinator knows it. */
export interface MemberState {
  client: GroupClient
  readonly owned: Set<Log>
  /** Its share in the latest assignment. */
  share: ReadonlyArray<Log>
  /** What it may own for now: the cooperative protocol holds back, for a round, what another must give up first. */
  target: ReadonlySet<Log>
  /** `"joining"` until its first assignment, `"owed"` when it must hear of one even if that adds nothing. */
  assignment: "joining" | "owed" | "told"
  mustRevokeAll: boolean
  revoking: { readonly release: () => void } | undefined
  /** Set while no heartbeat comes: `"away"` is a static member that closed and said so. */
  silence: { readonly why: "dead" | "away"; readonly expiresAt: number; readonly cancel: Cancel } | undefined
}

/** What a coordinator uses of its cluster. */
interface Cluster {
  readonly runtime: Runtime
  readonly network: Network
  readonly topics: Topics
  readonly changes: Signal
  readonly settings: { readonly consumerSessionTimeoutMs: number; readonly minSessionTimeoutMs: number }
}

/** That of Kafka's clients, and under KIP-848 of its brokers. */
export const defaultSessionTimeoutMs = 45_000

const defaultProtocol: Protocol = {
  name: "classic",
  assignor: "cooperative-sticky",
  sessionTimeoutMs: defaultSessionTimeoutMs,
  heartbeatIntervalMs: 3000
}

// The broker's default for group.max.session.timeout.ms.
const maxSessionTimeoutMs = 1_800_000

/** Copies of the partitions' names, in order. */
export const partitionsOf = (logs: Iterable<Log>): Array<Partition.TopicPartition> =>
  Array.from(logs, ({ partition, topic }) => ({ topic, partition })).toSorted(Partition.compare)

/** The coordinator of one group. */
export class Group {
  readonly id: string
  readonly offsets: Offsets = new Offsets()
  readonly members: Map<GroupClient, MemberState> = new Map()
  /** The real members that are running, in or out of the group. */
  readonly running: Set<GroupClient> = new Set()
  /** Under KIP-848, members that wait for their `instanceId` to come free. */
  readonly queued: Map<GroupClient, Cancel> = new Map()
  protocol: Protocol = defaultProtocol
  /** False until a member joins or an offset is written, and again once the group is deleted. */
  exists = false
  /** What a handler has failed with, if one has since the latest member started. */
  failure: Cause.Cause<unknown> | undefined
  private readonly cluster: Cluster
  private readonly taken = new Set<Log>()
  private readonly wake: () => void
  private standInTopics: ReadonlyArray<MemberOptions["topics"]> = []
  private subscribed: ReadonlyArray<Log> = []
  private stale = false
  private reconciled = true

  constructor(cluster: Cluster, id: string) {
    this.cluster = cluster
    this.id = id
    this.wake = coalesced(cluster.runtime, () => this.reconcile())
  }

  /** Whether every member has been told of its share. */
  get stable(): boolean {
    return (
      this.reconciled &&
      !this.stale &&
      [...this.members.values()].every((member) => member.revoking === undefined && member.assignment === "told")
    )
  }

  sessionTimeoutMs(client: GroupClient): number {
    const protocol = client.options?.protocol ?? this.protocol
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
      const other = this.protocols(holder).find(
        ({ assignor, name }) => name === "classic" && assignor !== protocol.assignor
      )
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
    this.invalidate()
  }

  /** Removes a member at once, without telling it. */
  remove(client: GroupClient): void {
    this.dequeue(client)
    const member = this.members.get(client)
    if (member === undefined) return
    this.drop(member)
    this.invalidate()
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
    this.schedule()
  }

  /** Takes everything from everyone and shares it out again, whatever the protocol. */
  rebalance(): void {
    for (const member of this.members.values()) member.mustRevokeAll = member.owned.size > 0
    this.invalidate()
  }

  /** Rebalances if the subscriptions now take other partitions. */
  topicsChanged(): void {
    if (this.members.size === 0) return
    const now = this.subscriptions().logs
    if (now.length !== this.subscribed.length || now.some((log, at) => log !== this.subscribed[at])) this.invalidate()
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
    this.protocol = defaultProtocol
    this.offsets.delete()
  }

  describe(): GroupDetails {
    const empty = this.members.size === 0
    return {
      groupId: this.id,
      state: !this.exists ? "Dead" : empty ? "Empty" : this.stable ? "Stable" : "Rebalancing",
      protocol: this.protocol.name,
      assignor: empty && this.protocol.name === "classic" ? "" : this.protocol.assignor,
      members: Array.from(this.members.values(), ({ owned, client }) => ({
        memberId: client.memberId,
        instanceId: client.options?.instanceId,
        clientId: "effect-sarama",
        host: "/127.0.0.1",
        assignment: partitionsOf(owned)
      }))
    }
  }

  /** Has the coordinator look at the group in a later turn. */
  schedule(): void {
    this.reconciled = false
    this.cluster.network.steps++
    this.wake()
  }

  private invalidate(): void {
    this.stale = true
    this.schedule()
  }

  private protocols(except?: MemberState): Array<Protocol> {
    return [...this.members.values()].flatMap((member) =>
      member === except ? [] : (member.client.options?.protocol ?? [])
    )
  }

  /** A broker runs a group under KIP-848 while any member speaks it, so that members can migrate one by one. */
  private chooseProtocol(): void {
    const spoken = this.protocols()
    const chosen = spoken.find(({ name }) => name === "consumer") ?? spoken[0] ?? this.protocol
    this.stale ||= chosen.name !== this.protocol.name || chosen.assignor !== this.protocol.assignor
    this.protocol = chosen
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
    this.stale ||= String(previous.options?.topics) !== String(client.options?.topics)
    this.schedule()
  }

  private drop(member: MemberState): void {
    member.revoking?.release()
    member.silence?.cancel()
    member.silence = undefined
    this.free(member, [...member.owned])
    this.members.delete(member.client)
  }

  private free(member: MemberState, logs: ReadonlyArray<Log>): void {
    for (const log of logs) {
      member.owned.delete(log)
      this.taken.delete(log)
    }
  }

  private subscriptions(): {
    readonly topicsOf: (member: MemberState) => Set<string>
    readonly logs: ReadonlyArray<Log>
  } {
    const { topics } = this.cluster
    const members = [...this.members.values()]
    const asked = members.flatMap(({ client }) => (client.options === undefined ? [] : [client.options.topics]))
    if (asked.length > 0) this.standInTopics = asked
    const all = new Set(this.standInTopics.flatMap((subscription) => topics.matching(subscription)))
    return {
      topicsOf: ({ client }) => (client.options === undefined ? all : new Set(topics.matching(client.options.topics))),
      logs: members.length === 0 ? [] : [...all].toSorted().flatMap((name) => topics.get(name).logs)
    }
  }

  private reconcile(): void {
    if (!this.cluster.network.up) return
    this.admitQueued()
    this.chooseProtocol()
    this.reconciled = true
    const members = [...this.members.values()]
    const classic = this.protocol.name === "classic"
    const eager = isEager(this.protocol)
    const isFree = (member: MemberState) => member.silence === undefined && member.revoking === undefined
    for (const member of members.filter(isFree)) {
      if (member.mustRevokeAll || (eager && this.stale && member.assignment === "told"))
        this.revoke(member, [...member.owned])
    }
    // A classic round waits until every member has rejoined, which a silent or draining one has not.
    if (this.stale && (!classic || members.every(isFree))) this.assign(members)
    if (!(eager && this.stale)) for (const member of members.filter(isFree)) this.converge(member)
    this.cluster.changes.notify()
  }

  private assign(members: ReadonlyArray<MemberState>): void {
    const { logs, topicsOf } = this.subscriptions()
    // Static members go first and by name, so that their shares do not depend on who started when.
    const name = (member: MemberState) => member.client.options?.instanceId ?? "\uffff"
    const ordered = members.toSorted((a, b) => (name(a) === name(b) ? 0 : name(a) < name(b) ? -1 : 1))
    const candidates = ordered.map((member) => ({ topics: topicsOf(member), previous: member.share }))
    const shares = assignors[this.protocol.assignor](candidates, logs)
    const classic = this.protocol.name === "classic"
    this.subscribed = logs
    this.stale = false
    ordered.forEach((member, at) => {
      member.share = shares[at]!
      member.target = new Set(member.share.filter((log) => !classic || member.owned.has(log) || !this.taken.has(log)))
      if (member.target.size < member.share.length) this.stale = true
      if (classic) member.assignment = "owed"
    })
  }

  private converge(member: MemberState): void {
    const losing = [...member.owned].filter((log) => !member.target.has(log))
    const gaining = [...member.target].filter((log) => !this.taken.has(log))
    // In a group that is migrating, an eager member still gives up everything for each change.
    const startsOver = isEager(member.client.options?.protocol) && member.assignment === "told"
    if (startsOver && losing.length + gaining.length > 0) return this.revoke(member, [...member.owned])
    if (losing.length > 0) return this.revoke(member, losing)
    const isStandby = member.assignment === "joining" && member.target.size === 0 && !this.stale
    if (gaining.length === 0 && member.assignment !== "owed" && !isStandby) return
    for (const log of gaining) {
      member.owned.add(log)
      this.taken.add(log)
    }
    member.assignment = "told"
    member.client.assigned(gaining)
  }

  private revoke(member: MemberState, logs: ReadonlyArray<Log>): void {
    const { client } = member
    const cancel =
      client.options && this.cluster.runtime.after(client.options.rebalanceTimeoutMs, () => this.evict(client))
    const revoking = {
      release: () => {
        if (member.revoking !== revoking) return
        cancel?.()
        member.revoking = undefined
        this.free(member, logs)
        this.schedule()
      }
    }
    member.revoking = revoking
    member.mustRevokeAll = false
    member.assignment = "owed"
    client.revoked(logs, revoking.release)
  }
}
