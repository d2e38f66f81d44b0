import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type * as Port from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type { Cluster } from "../cluster/cluster.ts"
import { type Group, partitionsOf } from "../cluster/group.ts"
import type { Log } from "../cluster/log.ts"
import type { GroupClient } from "../cluster/rebalancer.ts"
import { closedClient, Connection, unreachable } from "../network/network.ts"
import type { Periodic } from "../network/requests.ts"
import { type Cancel, Signal } from "../runtime.ts"

// The broker's default for group.consumer.heartbeat.interval.ms.
const consumerHeartbeatIntervalMs = 5000

/** A member's client. It is also the `Membership` that transactions are given. */
export class Member implements GroupClient {
  readonly memberId: string
  readonly options: Port.MemberOptions
  readonly group: Group
  readonly port: Port.Member
  /** Hears of an eviction when the group decides it. */
  onEvicted: (() => void) | undefined
  private readonly cluster: Cluster
  private readonly connection: Connection
  private readonly heartbeats: Periodic
  private readonly signal: Signal
  private readonly claims = new Map<string, { readonly log: Log; mark?: number; isStale?: boolean; cutsSeen: number }>()
  private events: Array<Port.MemberEvent> = []
  private failure: KafkaError.KafkaError | undefined
  private cancelOutage: Cancel | undefined
  private cancelNotice: Cancel | undefined
  // Rises with each release, so that a commit which is still on its way cannot overwrite the next owner's.
  private generation = 0
  private settled = false
  // Commits are refused from an eviction until the assignment after it has been taken.
  private standing: "member" | "evicted" | "outside" | "rejoined" = "member"

  constructor(cluster: Cluster, options: Port.MemberOptions) {
    const { protocol } = options
    this.cluster = cluster
    this.options = options
    this.memberId = cluster.name("member")
    this.group = cluster.group(options.groupId)
    this.connection = new Connection(cluster.network)
    this.signal = new Signal(cluster.runtime)
    this.heartbeats = cluster.network.requests.periodic(
      "heartbeat",
      protocol.name === "classic" ? protocol.heartbeatIntervalMs : consumerHeartbeatIntervalMs
    )
    const progress = {
      settled: (settled: boolean) => {
        this.settled = settled
        cluster.changes.notify()
      },
      failed: (cause: Cause.Cause<unknown>) => {
        this.group.failure = Cause.combine(this.group.failure ?? Cause.empty, cause)
        cluster.onFailure?.(this.group, this)
        cluster.changes.notify()
      },
      marked: (of: Partition.TopicPartition, next: number) => {
        const claim = this.claims.get(Partition.label(of))
        if (claim === undefined) return
        claim.isStale = claim.isStale !== false && next === this.group.offsets.staleOffset(claim.log)
        claim.mark = next
        claim.cutsSeen = claim.log.cuts.length
        cluster.marks++
        if (next >= claim.log.limit("read_committed")) cluster.changes.notify()
      }
    }
    this.port = {
      next: this.signal.poll(() => this.take()),
      commit: (offsets) =>
        Effect.suspend(() => {
          const refusal = this.refusal()
          if (refusal !== undefined) return Effect.fail(refusal)
          const member = this.group.members.get(this)
          const { generation } = this
          return this.connection.request("commit", () => {
            // A commit that was held up is judged by the membership that sent it, not by a later one.
            if (member?.client !== this || this.group.members.get(this) !== member) throw this.notOwner()
            if (generation !== this.generation) throw this.staleGeneration()
            this.group.commit(offsets)
          })
        }),
      membership: this,
      progress
    }
    this.group.failure = undefined
    this.group.running.add(this)
    cluster.network.watchers.add(this.networkChanged)
    this.heartbeats.send()
    this.group.join(this)
  }

  /** Whether it has dealt with every event, and its sessions have started. */
  get isSettled(): boolean {
    return this.settled && this.events.length === 0 && this.standing === "member" && this.cancelNotice === undefined
  }

  /** The next offset to handle in a partition that it claims, unless the log has since been cut below that. */
  markOf(log: Log): number | undefined {
    const { cutsSeen, isStale, mark } = this.claims.get(Partition.label(log)) ?? {}
    if (mark === undefined || mark > log.end || isStale) return undefined
    return log.cuts.slice(cutsSeen).some((cut) => cut < mark) ? undefined : mark
  }

  /** Why a commit would be refused, if it would. */
  refusal(): KafkaError.KafkaError | undefined {
    const isMember = this.failure === undefined && this.standing === "member" && this.group.members.has(this)
    return isMember ? undefined : this.notOwner()
  }

  assigned(logs: ReadonlyArray<Log>): void {
    for (const log of logs) this.claims.set(Partition.label(log), { log, cutsSeen: 0 })
    this.push({ _tag: "Assigned", partitions: partitionsOf(logs) })
  }

  revoked(logs: ReadonlyArray<Log>, release: () => void): void {
    // A dead process answers nothing.
    const answer = Effect.sync(() => {
      if (this.failure !== undefined) return
      this.generation++
      release()
    })
    this.push({ _tag: "Revoked", partitions: partitionsOf(logs), release: answer })
  }

  evicted(): void {
    if (this.standing === "evicted" || this.standing === "outside") return
    if (this.cancelNotice === undefined) this.onEvicted?.()
    this.cancelNotice?.()
    this.cancelNotice = undefined
    this.standing = "evicted"
    this.push({ _tag: "Lost" })
  }

  /** Evicts it, but tells it only after `ms`, or by a refused commit. False if it is not in the group. */
  evictSilently(ms: number): boolean {
    if (this.refusal() !== undefined) return false
    this.onEvicted?.()
    this.group.remove(this)
    this.cancelNotice = this.cluster.runtime.after(ms, () => this.evicted())
    return true
  }

  refused(error: KafkaError.KafkaError): void {
    if (this.failure !== undefined) return
    this.failure = error
    this.heartbeats.stop()
    this.cancelOutage?.()
    this.cancelNotice?.()
    this.cluster.network.watchers.delete(this.networkChanged)
    this.group.running.delete(this)
    this.cluster.changes.notify()
    this.signal.notify()
  }

  crash(): void {
    const message = `${this.memberId} of group ${this.group.id} was crashed by TestKafka.`
    this.refused(KafkaError.make({ _tag: "Fenced", message }))
    this.group.silence(this, "dead")
  }

  close(): void {
    this.connection.close()
    if (this.failure !== undefined) return
    this.refused(closedClient())
    if (!this.cluster.network.up) this.group.silence(this, "dead")
    else if (this.options.instanceId !== undefined) this.group.silence(this, "away")
    else this.group.remove(this)
  }

  private notOwner(): KafkaError.KafkaError {
    const message = `${this.memberId} is no longer a member of group ${this.group.id}, so it cannot commit offsets.`
    return KafkaError.make({ _tag: "NotOwner", message })
  }

  private staleGeneration(): KafkaError.KafkaError {
    const message = `Group ${this.group.id} has rebalanced since ${this.memberId} sent this commit. Try again.`
    return KafkaError.make({ _tag: "Rebalancing", message })
  }

  private push(event: Port.MemberEvent): void {
    this.events.push(event)
    this.signal.notify()
  }

  private take(): Port.Io<Port.MemberEvent> | undefined {
    if (this.failure !== undefined) return Effect.fail(this.failure)
    const event = this.events.shift()
    if (event === undefined) return undefined
    if (event._tag !== "Down" && event._tag !== "Up") this.settled = false
    if (event._tag === "Assigned" && this.standing === "rejoined") this.standing = "member"
    if (event._tag === "Lost") {
      this.standing = "outside"
      this.rejoin()
    }
    this.cluster.network.steps++
    this.cluster.changes.notify()
    return Effect.succeed(event)
  }

  private rejoin(): void {
    if (this.standing !== "outside" || !this.cluster.network.up) return
    this.standing = "rejoined"
    this.group.join(this)
  }

  private readonly networkChanged = (): void => {
    if (this.cluster.network.up) {
      this.cancelOutage?.()
      this.heartbeats.send()
      this.push({ _tag: "Up" })
      return this.rejoin()
    }
    this.heartbeats.stop()
    this.push({ _tag: "Down", error: unreachable() })
    // Under KIP-848 only the broker keeps the session's time, and it starts counting anew when it comes back.
    if (this.options.protocol.name === "classic") {
      this.cancelOutage = this.cluster.runtime.after(this.group.sessionTimeoutMs(this), () => this.group.evict(this))
    }
  }
}

/** A member that takes its share of a group's partitions, reads nothing, and releases at once. */
export class StandIn implements GroupClient {
  readonly memberId: string
  readonly options: undefined
  readonly group: Group

  constructor(cluster: Cluster, groupId: string) {
    this.memberId = cluster.name("stand-in")
    this.group = cluster.group(groupId)
    this.group.join(this)
  }

  assigned(): void {}

  revoked(_logs: ReadonlyArray<Log>, release: () => void): void {
    release()
  }

  evicted(): void {
    this.group.join(this)
  }

  refused(): void {}

  crash(): void {
    this.group.silence(this, "dead")
  }
}
