import * as KafkaError from "@effect-sarama/core/KafkaError"
import { label } from "@effect-sarama/core/Partition"
import type { Io } from "@effect-sarama/core/Port"
import * as Producer from "@effect-sarama/core/Producer"
import type { Kafka } from "@effect-sarama/core/Kafka"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { Log } from "../cluster/log.ts"
import type { Entry } from "../history/entries.ts"
import type { FaultKind } from "./options.ts"
import type { RequestKind } from "../controls/service.ts"
import type { Deployment, Instance } from "./deployment.ts"
import { type Environment, startAtZero } from "./environment.ts"

// A fault waits for one of these, so that it lands where it can do harm.
const workSteps: ReadonlyArray<Entry["_tag"]> = ["Delivered", "Marked", "Committed"]
const handOverSteps: ReadonlyArray<Entry["_tag"]> = ["Opened", "CleaningUp", "Closed"]
const handOverMs = 1000
const extraPods = 2
const ownTransactionalId = "the simulation's records"

/** The part of a run in which the records arrive, in bursts, and each burst meets a fault. */
export class FaultInjector {
  readonly injected: Array<FaultKind> = []
  private readonly env: Environment
  private readonly deployment: Deployment

  constructor(env: Environment, deployment: Deployment) {
    this.env = env
    this.deployment = deployment
  }

  get run(): Effect.Effect<void, KafkaError.KafkaError, Kafka | Scope.Scope> {
    return Effect.gen({ self: this }, function* () {
      const { deployment, env } = this
      const { cluster, random, journal, loop, pace, settings } = env
      const { faults, records } = settings
      // Long enough for a group to miss a crashed member, and get back to work.
      const workMs = settings.sessionTimeoutMs + 2000
      const causingRepeats = faults.filter((kind) => kind === "crash" || kind === "evict")
      // Transaction markers leave gaps between offsets, as compaction does.
      // A marker in the place of the last record that a group read would hide a truncation from any client.
      const hasGaps = random.oneIn(4) && !faults.includes("truncate")
      const producer = yield* Producer.make({ transactionalId: hasGaps ? ownTransactionalId : undefined })
      const send = (burst: typeof records): Io<unknown> =>
        hasGaps ? producer.transaction(producer.sendAll(burst)) : producer.sendAll(burst)

      for (let pod = 0; pod < settings.members; pod++) deployment.addPod(random.below(500))
      const burstEnds = Array.from({ length: 2 + random.below(6) }, () => random.below(records.length + 1))
      let sent = 0
      for (const end of [...burstEnds.toSorted((a, b) => a - b), records.length]) {
        if (deployment.failure !== undefined) break
        const burst = records.slice(sent, end)
        sent = end
        // A mark that is ahead of its work loses data only if a commit and then a crash come before that work.
        const isAfterCommit = causingRepeats.length > 0 && burst.length > 0 && random.oneIn(3)
        const isForHandOver = !isAfterCommit && (burst.length === 0 || random.oneIn(3))
        // The hand-over is that of the fault before, so there is no waiting for it to pass.
        if (!isForHandOver) yield* loop.sleep(random.below(random.pick([100, 100, 1000, 2000, 10_000])))
        pace.longPauseMs = isAfterCommit ? settings.autoCommitMs + 200 : undefined
        yield* send(burst)
        this.letRead()
        if (faults.length === 0) continue
        const name = yield* isForHandOver
          ? journal.next(random.pick(handOverSteps), handOverMs)
          : journal.next(isAfterCommit ? "Committed" : random.pick(workSteps), workMs)
        pace.longPauseMs = undefined
        const kind = random.pick(isAfterCommit ? causingRepeats : faults)
        const victim =
          deployment.instances.find((instance) => instance.name === name) ?? random.pick(deployment.instances)
        if (this.inject(kind, victim)) this.injected.push(kind)
      }
      yield* loop.sleep(random.below(random.pick([1000, 5000])))
      this.letRead()
      cluster.network.faults.clear()
      cluster.network.setUp(true)
      journal.note("the faults stop")
    })
  }

  /** False if the fault cannot happen now. */
  private inject(kind: FaultKind, victim: Instance | undefined): boolean {
    const { deployment } = this
    const { cluster, random, journal, settings } = this.env
    // Within the session timeout and beyond it.
    const absenceMs = random.below(random.pick([500, 1.5 * settings.sessionTimeoutMs]))
    switch (kind) {
      case "join":
        if (deployment.pods >= settings.members + extraPods) return false
        deployment.addPod(0)
        return true
      case "leave":
        if (victim === undefined || victim.restartInMs !== undefined) return false
        deployment.stop(victim, absenceMs)
        return true
      case "crash":
        if (victim !== undefined) deployment.crash(victim, absenceMs)
        return victim !== undefined
      case "evict":
        return cluster.network.up && (victim?.client?.evictSilently(random.below(3000)) ?? false)
      case "rebalance":
        journal.note("the group is made to rebalance")
        cluster.group(settings.group.groupId).rebalance()
        return true
      case "commit":
        return this.disturb(
          [...cluster.producerEpochs.keys()].some((id) => id !== ownTransactionalId) && random.oneIn(2)
            ? "transaction"
            : "commit"
        )
      case "request":
        return this.disturb(random.pick(["lookup", "fetch"]))
      case "outage":
        return this.outage(1 + random.below(random.pick([1000, 5000, 2 * settings.sessionTimeoutMs])))
      case "election": {
        const log = random.pick(this.env.logs)
        journal.note(`${label(log)} gets a new leader, and loses nothing`)
        log.electLeader()
        return true
      }
      case "truncate":
        return this.truncate()
      case "recreate":
        return this.recreate(random.pick(settings.subscribed))
    }
  }

  private truncate(): boolean {
    const { logs, random } = this.env
    const log = random.pick<Log | undefined>(logs.filter(({ end, start }) => end > start))
    if (log === undefined) return false
    const lost = 1 + random.below(Math.min(log.end - log.start, random.pick([3, Infinity])))
    this.beforeCut("Truncated", [log], log.end - lost)
    log.truncate(log.end - lost)
    return true
  }

  private recreate(topic: string): true {
    const { logs } = this.env.cluster.topics.get(topic)
    this.beforeCut("Recreated", logs, 0)
    this.env.cluster.recreateTopic(topic)
    startAtZero(this.env, logs)
    return true
  }

  private beforeCut(_tag: "Truncated" | "Recreated", logs: ReadonlyArray<Log>, offset: number): void {
    const { journal, random } = this.env
    // The hard case is a log that has grown past a member's offset by the time that the member looks.
    const growsFirst = !random.oneIn(3)
    for (const log of logs) {
      journal.add({ _tag, topic: log.topic, partition: log.partition, offset, end: log.end })
      if (growsFirst) log.setReadable(false)
    }
    journal.startOver()
  }

  private letRead(): void {
    for (const log of this.env.logs) if (!log.isReadable) log.setReadable(true)
  }

  private disturb(kind: RequestKind): true {
    const { cluster, random, journal } = this.env
    if (random.oneIn(4)) {
      const ms = 1 + random.below(5000)
      journal.note(`the next ${kind} request will take ${ms} ms`)
      cluster.network.faults.add(kind, { _tag: "Delay", ms }, 1)
    } else {
      const times = random.pick([1, 2, 5, 100])
      const applied = random.oneIn(2)
      const error = KafkaError.make({ _tag: "TimedOut", message: `The simulation made a ${kind} request time out.` })
      journal.note(`${times} of the next ${kind} requests will ${applied ? "lose their answers" : "be lost"}`)
      cluster.network.faults.add(kind, { _tag: "Fail", error, applied }, times)
    }
    return true
  }

  private outage(ms: number): boolean {
    const { cluster, journal, loop } = this.env
    if (!cluster.network.up) return false
    journal.note("the cluster goes down")
    cluster.network.setUp(false)
    loop.after(ms, () => {
      if (!cluster.network.up) journal.note("the cluster comes back")
      cluster.network.setUp(true)
    })
    return true
  }
}
