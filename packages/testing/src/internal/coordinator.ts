import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { GroupDetails } from "@effect-sarama/core/Admin"
import { isEager, type Commit, type MemberOptions, type Protocol } from "@effect-sarama/core/Port"
import { assignors } from "./assignors.ts"
import type { Cluster } from "./cluster.ts"
import type { Log } from "./log.ts"
import { Offsets, type Written } from "./offsets.ts"
import { type Cancel, coalesced } from "./runtime.ts"

/** The client's end of a membership. The coordinator calls it in mid-change, so it must not run a fiber. */
export interface Peer {
  readonly memberId: string
  /** Undefined for a stand-in, which goes along with the group. */
  readonly options: MemberOptions | undefined
  readonly assigned: (logs: ReadonlyArray<Log>) => void
  readonly revoked: (logs: ReadonlyArray<Log>, release: () => void) => void
  readonly evicted: () => void
  readonly refused: (error: KafkaError.KafkaError) => void
}

/** A member as the coordinator knows it. */
export interface Seat {
  peer: Peer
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

const defaultProtocol: Protocol = {
  name: "classic",
  assignor: "cooperative-sticky",
  sessionTimeoutMs: 10_000,
  heartbeatIntervalMs: 3000
}

// The broker's default for offset.metadata.max.bytes.
const maxMetadataLength = 4096

/** Copies of the partitions' names, in order. */
export const partitionsOf = (logs: Iterable<Log>): Array<Partition.TopicPartition> =>
  Array.from(logs, ({ partition, topic }) => ({ topic, partition })).toSorted(Partition.compare)

/** The coordinator of one group. */
export class Group {
  readonly id: string
  readonly offsets: Offsets = new Offsets()
  readonly seats: Map<Peer, Seat> = new Map()
  /** Under KIP-848, members that wait for their `instanceId` to come free. */
  readonly queued: Map<Peer, Cancel> = new Map()
  protocol: Protocol = defaultProtocol
  /** False until a member joins or an offset is written, and again once the group is deleted. */
  exists = false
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
      [...this.seats.values()].every((seat) => seat.revoking === undefined && seat.assignment === "told")
    )
  }

  sessionTimeoutMs(peer: Peer): number {
    const protocol = peer.options?.protocol ?? this.protocol
    return protocol.name === "classic" ? protocol.sessionTimeoutMs : this.cluster.settings.consumerSessionTimeoutMs
  }

  join(peer: Peer): void {
    const protocol = peer.options?.protocol
    const twin = this.twinOf(peer)
    if (protocol?.name === "classic") {
      const rival = this.protocols(twin).find(
        ({ assignor, name }) => name === "classic" && assignor !== protocol.assignor
      )
      if (rival !== undefined) {
        const message = `Group ${this.id} uses the assignor "${rival.assignor}", but this member asks for "${protocol.assignor}". Give all members the same.`
        return peer.refused(KafkaError.make({ _tag: "AssignorMismatch", message }))
      }
    } else if (twin !== undefined && twin.silence?.why !== "away") return this.queue(peer)
    if (twin !== undefined) return this.replace(twin, peer)
    this.exists = true
    this.seats.set(peer, {
      peer,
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
  remove(peer: Peer): void {
    this.dequeue(peer)
    const seat = this.seats.get(peer)
    if (seat === undefined) return
    this.vacate(seat)
    this.invalidate()
  }

  evict(peer: Peer): void {
    this.remove(peer)
    peer.evicted()
  }

  /** Keeps a member's place for the session timeout, which is how long the group takes to miss it. */
  silence(peer: Peer, why: "dead" | "away"): void {
    this.dequeue(peer)
    const seat = this.seats.get(peer)
    if (seat === undefined || seat.silence !== undefined) return
    const { runtime } = this.cluster
    const timeout = this.sessionTimeoutMs(peer)
    seat.silence = { why, expiresAt: runtime.now() + timeout, cancel: runtime.after(timeout, () => this.remove(peer)) }
    this.schedule()
  }

  /** Takes everything from everyone and shares it out again, whatever the protocol. */
  rebalance(): void {
    for (const seat of this.seats.values()) seat.mustRevokeAll = seat.owned.size > 0
    this.invalidate()
  }

  /** Rebalances if the subscriptions now take other partitions. */
  topicsChanged(): void {
    if (this.seats.size === 0) return
    const now = this.subscriptions().logs
    if (now.length !== this.subscribed.length || now.some((log, at) => log !== this.subscribed[at])) this.invalidate()
  }

  /** Writes offsets that count once they are settled; it writes none if one is refused. */
  propose(commits: ReadonlyArray<Commit>): Array<Written> {
    const logs = commits.map((commit) => {
      if (commit.metadata.length <= maxMetadataLength) return this.cluster.topics.log(commit)
      const message = `The metadata for ${Partition.label(commit)} is longer than the broker's limit of ${maxMetadataLength} characters.`
      throw KafkaError.make({ _tag: "InvalidConfig", field: "metadata", message })
    })
    this.exists = true
    return commits.map((commit, at) => this.offsets.propose(logs[at]!, commit))
  }

  commit(commits: ReadonlyArray<Commit>): void {
    for (const written of this.propose(commits)) this.offsets.settle(written, true)
  }

  delete(): void {
    this.exists = false
    this.protocol = defaultProtocol
    this.offsets.delete()
  }

  describe(): GroupDetails {
    const empty = this.seats.size === 0
    return {
      groupId: this.id,
      state: !this.exists ? "Dead" : empty ? "Empty" : this.stable ? "Stable" : "Rebalancing",
      protocol: this.protocol.name,
      assignor: empty && this.protocol.name === "classic" ? "" : this.protocol.assignor,
      members: Array.from(this.seats.values(), ({ owned, peer }) => ({
        memberId: peer.memberId,
        instanceId: peer.options?.instanceId,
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

  private protocols(except?: Seat): Array<Protocol> {
    return [...this.seats.values()].flatMap((seat) => (seat === except ? [] : (seat.peer.options?.protocol ?? [])))
  }

  /** A broker runs a group under KIP-848 while any member speaks it, so that members can migrate one by one. */
  private chooseProtocol(): void {
    const spoken = this.protocols()
    const chosen = spoken.find(({ name }) => name === "consumer") ?? spoken[0] ?? this.protocol
    this.stale ||= chosen.name !== this.protocol.name || chosen.assignor !== this.protocol.assignor
    this.protocol = chosen
  }

  private twinOf(peer: Peer): Seat | undefined {
    const instanceId = peer.options?.instanceId
    if (instanceId === undefined) return undefined
    return [...this.seats.values()].find((seat) => seat.peer.options?.instanceId === instanceId)
  }

  private duplicate(peer: Peer): KafkaError.KafkaError {
    const message = `Another member of group ${this.id} has instanceId ${peer.options?.instanceId}. Give each member its own.`
    return KafkaError.make({ _tag: "Fenced", message })
  }

  private queue(peer: Peer): void {
    const giveUp = () => {
      this.admitQueued()
      if (this.queued.delete(peer)) peer.refused(this.duplicate(peer))
    }
    this.queued.set(peer, this.cluster.runtime.after(this.sessionTimeoutMs(peer), giveUp))
  }

  private dequeue(peer: Peer): void {
    this.queued.get(peer)?.()
    this.queued.delete(peer)
  }

  private admitQueued(): void {
    for (const peer of this.queued.keys()) {
      const twin = this.twinOf(peer)
      if (twin !== undefined && twin.silence?.why !== "away") continue
      this.dequeue(peer)
      this.join(peer)
    }
  }

  /** A static member takes over its predecessor's share, and the others notice nothing. */
  private replace(seat: Seat, peer: Peer): void {
    const previous = seat.peer
    this.vacate(seat)
    previous.refused(this.duplicate(peer))
    seat.peer = peer
    seat.assignment = "joining"
    seat.mustRevokeAll = false
    this.seats.set(peer, seat)
    this.stale ||= String(previous.options?.topics) !== String(peer.options?.topics)
    this.schedule()
  }

  private vacate(seat: Seat): void {
    seat.revoking?.release()
    seat.silence?.cancel()
    seat.silence = undefined
    this.free(seat, [...seat.owned])
    this.seats.delete(seat.peer)
  }

  private free(seat: Seat, logs: ReadonlyArray<Log>): void {
    for (const log of logs) {
      seat.owned.delete(log)
      this.taken.delete(log)
    }
  }

  private subscriptions(): { readonly topicsOf: (seat: Seat) => Set<string>; readonly logs: ReadonlyArray<Log> } {
    const { topics } = this.cluster
    const seats = [...this.seats.values()]
    const asked = seats.flatMap(({ peer }) => (peer.options === undefined ? [] : [peer.options.topics]))
    if (asked.length > 0) this.standInTopics = asked
    const all = new Set(this.standInTopics.flatMap((subscription) => topics.matching(subscription)))
    return {
      topicsOf: ({ peer }) => (peer.options === undefined ? all : new Set(topics.matching(peer.options.topics))),
      logs: seats.length === 0 ? [] : [...all].toSorted().flatMap((name) => topics.get(name).logs)
    }
  }

  private reconcile(): void {
    if (!this.cluster.network.up) return
    this.admitQueued()
    this.chooseProtocol()
    this.reconciled = true
    const seats = [...this.seats.values()]
    const classic = this.protocol.name === "classic"
    const eager = isEager(this.protocol)
    const isFree = (seat: Seat) => seat.silence === undefined && seat.revoking === undefined
    for (const seat of seats.filter(isFree)) {
      if (seat.mustRevokeAll || (eager && this.stale && seat.assignment === "told")) this.revoke(seat, [...seat.owned])
    }
    // A classic round waits until every member has rejoined, which a silent or draining one has not.
    if (this.stale && (!classic || seats.every(isFree))) this.assign(seats)
    if (!(eager && this.stale)) for (const seat of seats.filter(isFree)) this.converge(seat)
    this.cluster.changes.notify()
  }

  private assign(seats: ReadonlyArray<Seat>): void {
    const { logs, topicsOf } = this.subscriptions()
    // Static members go first and by name, so that their shares do not depend on who started when.
    const name = (seat: Seat) => seat.peer.options?.instanceId ?? "\uffff"
    const ordered = seats.toSorted((a, b) => (name(a) === name(b) ? 0 : name(a) < name(b) ? -1 : 1))
    const candidates = ordered.map((seat) => ({ topics: topicsOf(seat), previous: seat.share }))
    const shares = assignors[this.protocol.assignor](candidates, logs)
    const classic = this.protocol.name === "classic"
    this.subscribed = logs
    this.stale = false
    ordered.forEach((seat, at) => {
      seat.share = shares[at]!
      seat.target = new Set(seat.share.filter((log) => !classic || seat.owned.has(log) || !this.taken.has(log)))
      if (seat.target.size < seat.share.length) this.stale = true
      if (classic) seat.assignment = "owed"
    })
  }

  private converge(seat: Seat): void {
    const losing = [...seat.owned].filter((log) => !seat.target.has(log))
    const gaining = [...seat.target].filter((log) => !this.taken.has(log))
    // In a group that is migrating, an eager member still gives up everything for each change.
    const startsOver = isEager(seat.peer.options?.protocol) && seat.assignment === "told"
    if (startsOver && losing.length + gaining.length > 0) return this.revoke(seat, [...seat.owned])
    if (losing.length > 0) return this.revoke(seat, losing)
    const isStandby = seat.assignment === "joining" && seat.target.size === 0 && !this.stale
    if (gaining.length === 0 && seat.assignment !== "owed" && !isStandby) return
    for (const log of gaining) {
      seat.owned.add(log)
      this.taken.add(log)
    }
    seat.assignment = "told"
    seat.peer.assigned(gaining)
  }

  private revoke(seat: Seat, logs: ReadonlyArray<Log>): void {
    const { peer } = seat
    const cancel = peer.options && this.cluster.runtime.after(peer.options.rebalanceTimeoutMs, () => this.evict(peer))
    const revoking = {
      release: () => {
        if (seat.revoking !== revoking) return
        cancel?.()
        seat.revoking = undefined
        this.free(seat, logs)
        this.schedule()
      }
    }
    seat.revoking = revoking
    seat.mustRevokeAll = false
    seat.assignment = "owed"
    peer.revoked(logs, revoking.release)
  }
}
