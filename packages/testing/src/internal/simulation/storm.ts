import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Io } from "@effect-sarama/core/Port"
import * as Producer from "@effect-sarama/core/Producer"
import type { Kafka } from "@effect-sarama/core/Kafka"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { Entry } from "../../History.ts"
import type { FaultKind } from "../../Simulation.ts"
import type { RequestKind } from "../../TestKafka.ts"
import type { Fleet, Instance } from "./fleet.ts"
import type { World } from "./world.ts"

// A fault waits for one of these, so that it lands where it can do harm.
const workAims: ReadonlyArray<Entry["_tag"]> = ["Delivered", "Marked", "Committed"]
const handOverAims: ReadonlyArray<Entry["_tag"]> = ["Opened", "CleaningUp", "Closed"]
// Long enough for a group to miss a crashed member, and get back to work.
const workMs = 12_000
const handOverMs = 1000
const extraPods = 2
const ownTransactionalId = "the simulation's records"

/** The part of a run in which the records arrive, in bursts, and each burst meets a fault. */
export class Storm {
  readonly struck: Array<FaultKind> = []
  private readonly world: World
  private readonly fleet: Fleet

  constructor(world: World, fleet: Fleet) {
    this.world = world
    this.fleet = fleet
  }

  get run(): Effect.Effect<void, KafkaError.KafkaError, Kafka | Scope.Scope> {
    return Effect.gen({ self: this }, function* () {
      const { fleet, world } = this
      const { cluster, dice, journal, loop, pace, settings } = world
      const { faults, records } = settings
      const deadly = faults.filter((kind) => kind === "crash" || kind === "evict")
      // Transaction markers leave gaps between offsets, as compaction does.
      const hasGaps = dice.oneIn(4)
      const producer = yield* Producer.make({ transactionalId: hasGaps ? ownTransactionalId : undefined })
      const send = (burst: typeof records): Io<unknown> =>
        hasGaps ? producer.transaction(producer.sendAll(burst)) : producer.sendAll(burst)

      for (let pod = 0; pod < settings.members; pod++) fleet.addPod(dice.below(500))
      const cuts = Array.from({ length: 2 + dice.below(6) }, () => dice.below(records.length + 1))
      let sent = 0
      for (const cut of [...cuts.toSorted((a, b) => a - b), records.length]) {
        if (fleet.failure !== undefined) break
        const burst = records.slice(sent, cut)
        sent = cut
        // A mark that is ahead of its work loses data only if a commit and then a crash come before that work.
        const isAmbush = deadly.length > 0 && burst.length > 0 && dice.oneIn(3)
        const isForHandOver = !isAmbush && (burst.length === 0 || dice.oneIn(3))
        // The hand-over is that of the fault before, so there is no waiting for it to pass.
        if (!isForHandOver) yield* loop.sleep(dice.below(dice.pick([100, 100, 1000, 2000, 10_000])))
        pace.lingerMs = isAmbush ? settings.autoCommitMs + 200 : undefined
        yield* send(burst)
        if (faults.length === 0) continue
        const name = yield* isForHandOver
          ? journal.next(dice.pick(handOverAims), handOverMs)
          : journal.next(isAmbush ? "Committed" : dice.pick(workAims), workMs)
        pace.lingerMs = undefined
        const kind = dice.pick(isAmbush ? deadly : faults)
        const victim = fleet.instances.find((instance) => instance.name === name) ?? dice.pick(fleet.instances)
        if (this.strike(kind, victim)) this.struck.push(kind)
      }
      yield* loop.sleep(dice.below(dice.pick([1000, 5000])))
      cluster.network.faults.clear()
      cluster.network.setUp(true)
      journal.note("the faults stop")
    })
  }

  /** False if the fault cannot happen now. */
  private strike(kind: FaultKind, victim: Instance | undefined): boolean {
    const { fleet } = this
    const { cluster, dice, journal, settings } = this.world
    // Within the session timeout and beyond it.
    const absenceMs = dice.below(dice.pick([500, 15_000]))
    switch (kind) {
      case "join":
        if (fleet.pods >= settings.members + extraPods) return false
        fleet.addPod(0)
        return true
      case "leave":
        if (victim === undefined || victim.restartInMs !== undefined) return false
        fleet.stop(victim, absenceMs)
        return true
      case "crash":
        if (victim !== undefined) fleet.crash(victim, absenceMs)
        return victim !== undefined
      case "evict":
        return cluster.network.up && (victim?.client?.evictUnawares(dice.below(3000)) ?? false)
      case "rebalance":
        journal.note("the group is made to rebalance")
        cluster.group(settings.group.groupId).rebalance()
        return true
      case "commit":
        return this.disturb(
          [...cluster.transactors.keys()].some((id) => id !== ownTransactionalId) && dice.oneIn(2)
            ? "transaction"
            : "commit"
        )
      case "request":
        return this.disturb(dice.pick(["lookup", "fetch"]))
      case "outage":
        return this.outage(1 + dice.below(dice.pick([1000, 5000, 30_000])))
    }
  }

  private disturb(kind: RequestKind): true {
    const { cluster, dice, journal } = this.world
    if (dice.oneIn(4)) {
      const ms = 1 + dice.below(5000)
      journal.note(`the next ${kind} request will take ${ms} ms`)
      cluster.network.faults.add(kind, { _tag: "Delay", ms }, 1)
    } else {
      const times = dice.pick([1, 2, 5, 100])
      const applied = dice.oneIn(2)
      const error = KafkaError.make({ _tag: "TimedOut", message: `The simulation made a ${kind} request time out.` })
      journal.note(`${times} of the next ${kind} requests will ${applied ? "lose their answers" : "be lost"}`)
      cluster.network.faults.add(kind, { _tag: "Fail", error, applied }, times)
    }
    return true
  }

  private outage(ms: number): boolean {
    const { cluster, journal, loop } = this.world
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
