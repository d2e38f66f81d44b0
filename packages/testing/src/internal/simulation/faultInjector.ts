import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Io } from "@effect-sarama/core/Port"
import * as Producer from "@effect-sarama/core/Producer"
import type { Kafka } from "@effect-sarama/core/Kafka"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { Entry } from "../history/entries.ts"
import type { FaultKind } from "./options.ts"
import type { RequestKind } from "../controls/service.ts"
import type { Deployment, Instance } from "./deployment.ts"
import type { Environment } from "./environment.ts"

// A fault waits for one of these, so that it lands where it can do harm.
const workSteps: ReadonlyArray<Entry["_tag"]> = ["Delivered", "Marked", "Committed"]
const handOverSteps: ReadonlyArray<Entry["_tag"]> = ["Opened", "CleaningUp", "Closed"]
// Long enough for a group to miss a crashed member, and get back to work.
const workMs = 12_000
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
      const causingRepeats = faults.filter((kind) => kind === "crash" || kind === "evict")
      // Transaction markers leave gaps between offsets, as compaction does.
      const hasGaps = random.oneIn(4)
      const producer = yield* Producer.make({ transactionalId: hasGaps ? ownTransactionalId : undefined })
      const send = (burst: typeof records): Io<unknown> =>
        hasGaps ? producer.transaction(producer.sendAll(burst)) : producer.sendAll(burst)

      for (let pod = 0; pod < settings.members; pod++) deployment.addPod(random.below(500))
      const cuts = Array.from({ length: 2 + random.below(6) }, () => random.below(records.length + 1))
      let sent = 0
      for (const cut of [...cuts.toSorted((a, b) => a - b), records.length]) {
        if (deployment.failure !== undefined) break
        const burst = records.slice(sent, cut)
        sent = cut
        // A mark that is ahead of its work loses data only if a commit and then a crash come before that work.
        const isAfterCommit = causingRepeats.length > 0 && burst.length > 0 && random.oneIn(3)
        const isForHandOver = !isAfterCommit && (burst.length === 0 || random.oneIn(3))
        // The hand-over is that of the fault before, so there is no waiting for it to pass.
        if (!isForHandOver) yield* loop.sleep(random.below(random.pick([100, 100, 1000, 2000, 10_000])))
        pace.longPauseMs = isAfterCommit ? settings.autoCommitMs + 200 : undefined
        yield* send(burst)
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
    const absenceMs = random.below(random.pick([500, 15_000]))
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
        return this.outage(1 + random.below(random.pick([1000, 5000, 30_000])))
    }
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
