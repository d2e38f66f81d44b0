import { Kafka } from "@effect-sarama/core/Kafka"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Port } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import * as History from "../../History.ts"
import type { Member } from "../clients/member.ts"
import { portOf } from "../clients/port.ts"
import { Process } from "./process.ts"
import type { Environment } from "./environment.ts"

/** One life of a pod. */
export interface Instance {
  readonly name: string
  readonly pod: string
  readonly process: Process
  fiber?: Fiber.Fiber<unknown, unknown>
  /** Its client of the cluster, once it has one. */
  client?: Member
  /** Set once it has been asked to stop. */
  restartInMs?: number
}

const restartAfterFailureMs = 1000

// The faults themselves cause these, and a real deployment restarts the process.
const isTransient = (reason: Cause.Reason<unknown>): boolean => {
  const error = reason._tag === "Fail" ? reason.error : reason._tag === "Die" ? reason.defect : undefined
  return KafkaError.isKafkaError(error) && error.isRetryable
}

/** The members of a run, each in a process of its own, restarted as an orchestrator would. */
export class Deployment {
  /** The first failure that ends the run. */
  failure: { readonly member: string; readonly cause: Cause.Cause<unknown> } | undefined
  private readonly env: Environment
  private readonly state: unknown
  private readonly services: Context.Context<never>
  private readonly lives = new Map<string, number>()
  private readonly running = new Map<string, Instance>()
  private isWanted = true

  constructor(env: Environment, state: unknown, services: Context.Context<never>) {
    this.env = env
    this.state = state
    this.services = services
  }

  get pods(): number {
    return this.lives.size
  }

  get instances(): ReadonlyArray<Instance> {
    return [...this.running.values()]
  }

  addPod(inMs: number): void {
    const pod = `pod-${this.lives.size + 1}`
    this.lives.set(pod, 0)
    this.startLater(pod, inMs)
  }

  startAll(): void {
    this.isWanted = true
    for (const pod of this.lives.keys()) this.start(pod)
  }

  stopAll(): void {
    this.isWanted = false
    for (const instance of this.instances) this.stop(instance, 0)
  }

  killAll(): void {
    this.isWanted = false
    for (const { process } of this.running.values()) process.kill()
  }

  stop(instance: Instance, restartInMs: number): void {
    if (instance.restartInMs !== undefined) return
    instance.restartInMs = restartInMs
    this.env.journal.note(`${instance.name} is asked to stop`)
    instance.fiber?.interruptUnsafe()
  }

  crash(instance: Instance, restartInMs: number): void {
    instance.process.kill()
    instance.client?.crash()
    this.env.journal.add({ _tag: "Crashed", member: instance.name })
    this.running.delete(instance.pod)
    this.startLater(instance.pod, restartInMs)
  }

  private startLater(pod: string, ms: number): void {
    this.env.loop.after(ms, () => this.start(pod))
  }

  private start(pod: string): void {
    if (!this.isWanted || this.running.has(pod)) return
    const { random, journal, loop, pace } = this.env
    const life = this.lives.get(pod)! + 1
    const instance: Instance = { name: `${pod}.${life}`, pod, process: new Process(loop, random.fork(), pace) }
    this.lives.set(pod, life)
    this.running.set(pod, instance)
    journal.note(`${instance.name} starts`)
    const context = instance.process.enter(Context.add(this.services, Kafka, this.portFor(instance)))
    instance.fiber = Effect.runForkWith(context)(this.main(instance))
    instance.fiber.addObserver((exit) => this.onExit(instance, exit))
  }

  private portFor(instance: Instance): Port {
    return portOf(this.env.cluster, (client) => {
      instance.client = client
      client.onEvicted = () => this.env.journal.add({ _tag: "Evicted", member: instance.name })
    })
  }

  private main({ name, pod, process }: Instance): Effect.Effect<never, unknown, Kafka> {
    const { journal, loop, settings } = this.env
    const options = { ...settings.group, instanceId: settings.staticMembers ? pod : undefined }
    const write = (entry: History.Entry): void => {
      if (process.isDead) return
      journal.write(entry)
      process.maybePause(entry._tag === "Delivered")
    }
    return History.record(options, { member: name, write, now: () => loop.elapsed }).pipe(
      Effect.flatMap((group) => group.consume(settings.subscribed, settings.handler(this.state, { name: pod }))),
      Effect.scoped,
      Effect.provide(Layer.fresh(settings.memberLayer))
    )
  }

  private onExit(instance: Instance, exit: Exit.Exit<unknown, unknown>): void {
    const { journal, settings } = this.env
    if (instance.process.isDead) return
    // Fibers that it has left behind end with the process.
    instance.process.kill()
    this.running.delete(instance.pod)
    const reasons = Exit.isFailure(exit) ? exit.cause.reasons.filter((reason) => reason._tag !== "Interrupt") : []
    if (reasons.length > 0) {
      const cause = Cause.fromReasons(reasons)
      journal.note(`${instance.name} fails with ${String(Cause.squash(cause))}`)
      if (!settings.restarts && !reasons.every(isTransient)) this.failure ??= { member: instance.name, cause }
    }
    if (this.failure === undefined) this.startLater(instance.pod, instance.restartInMs ?? restartAfterFailureMs)
  }
}
