import { assignors } from "@effect-sarama/core/internal/shared/assignors"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import { isEager, type MemberOptions, type Protocol } from "@effect-sarama/core/Port"
import type { Network } from "../network/network.ts"
import { type Cancel, coalesced, type Runtime, type Signal } from "../runtime.ts"
import type { Log } from "./log.ts"
import type { Topics } from "./topics.ts"

/** The client's end of a membership. The coordinator calls it in mid-change, so it must not run a fiber. */
export interface GroupClient {
  readonly memberId: string
  /** Undefined for a stand-in, which goes along with the group. */
  readonly options: MemberOptions | undefined
  readonly assigned: (logs: ReadonlyArray<Log>) => void
  readonly revoked: (logs: ReadonlyArray<Log>, release: () => void) => void
  readonly evicted: () => void
  readonly refused: (error: KafkaError) => void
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
export interface Surroundings {
  readonly runtime: Runtime
  readonly network: Network
  readonly topics: Topics
  readonly changes: Signal
}

interface Hooks {
  readonly beforeRound: () => void
  readonly evict: (client: GroupClient) => void
}

/** That of Kafka's clients, and under KIP-848 of its brokers. */
export const defaultSessionTimeoutMs = 45_000

/** That of a group which has only had stand-ins. */
export const defaultProtocol: Protocol = {
  name: "classic",
  assignor: "cooperative-sticky",
  sessionTimeoutMs: defaultSessionTimeoutMs,
  heartbeatIntervalMs: 3000
}

/** Shares a group's partitions out among its members, in rounds of revoking and assigning. */
export class Rebalancer {
  protocol: Protocol = defaultProtocol
  private readonly cluster: Surroundings
  private readonly members: ReadonlyMap<GroupClient, MemberState>
  private readonly hooks: Hooks
  private readonly taken = new Set<Log>()
  private readonly wake: () => void
  private standInTopics: ReadonlyArray<MemberOptions["topics"]> = []
  private subscribed: ReadonlyArray<Log> = []
  private stale = false
  private reconciled = true

  constructor(cluster: Surroundings, members: ReadonlyMap<GroupClient, MemberState>, hooks: Hooks) {
    this.cluster = cluster
    this.members = members
    this.hooks = hooks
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

  /** Rebalances if the subscriptions now take other partitions. */
  topicsChanged(): void {
    if (this.members.size === 0) return
    const now = this.subscriptions().logs
    if (now.length !== this.subscribed.length || now.some((log, at) => log !== this.subscribed[at])) this.invalidate()
  }

  /** Has the coordinator look at the group in a later turn. */
  schedule(): void {
    this.reconciled = false
    this.cluster.network.steps++
    this.wake()
  }

  /** Asks for a new assignment. */
  invalidate(): void {
    this.stale = true
    this.schedule()
  }

  protocols(except?: MemberState): Array<Protocol> {
    return [...this.members.values()].flatMap((member) =>
      member === except ? [] : (member.client.options?.protocol ?? [])
    )
  }

  free(member: MemberState, logs: ReadonlyArray<Log>): void {
    for (const log of logs) {
      member.owned.delete(log)
      this.taken.delete(log)
    }
  }

  /** A broker runs a group under KIP-848 while any member speaks it, so that members can migrate one by one. */
  private chooseProtocol(): void {
    const spoken = this.protocols()
    const chosen = spoken.find(({ name }) => name === "consumer") ?? spoken[0] ?? this.protocol
    this.stale ||= chosen.name !== this.protocol.name || chosen.assignor !== this.protocol.assignor
    this.protocol = chosen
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
    this.hooks.beforeRound()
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
      client.options && this.cluster.runtime.after(client.options.rebalanceTimeoutMs, () => this.hooks.evict(client))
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
