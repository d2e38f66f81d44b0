/** One cell of the matrix: a group of one member at a time, with default options, and what is seen of it. */
import { ConsumerGroup, WakeUp } from "@effect-sarama/consumer"
import { type Admin, type Connection, type Kafka, KafkaError, Producer } from "@effect-sarama/core"
import type { Cluster } from "@effect-sarama/tools/broker"
import { Cause, Context, Effect, Exit, Fiber, Layer, Option, Scope, Semaphore, Stream } from "effect"
import type { SqlClient } from "effect/sql"
import type { Observation } from "./checks.ts"
import type { HandlerKind } from "./handlers.ts"
import { replicas, type Topic } from "./topic.ts"

/** A driver, such as `Kafka.layer`. */
export type Driver = (options: Connection.Options) => Layer.Layer<Kafka.Kafka, KafkaError.KafkaError>

export interface Cell extends Pick<Observation, "outOfRange"> {
  readonly name: string
  readonly handler: HandlerKind
  readonly driver: Driver
  /** The options of the wake-up layer, if there is one. */
  readonly wakeUp: { readonly window: number; readonly maxWait: number } | undefined
}

/** How soon work must resume once the cluster is well. */
const resumeSeconds = 30

const stopSeconds = 60

// The `maxWait` of the wake-up layer or of a member, the 10 s of the promise, and 2 s for a busy machine.
const noticeMillis = ({ wakeUp }: Cell) => (wakeUp?.maxWait ?? 500) + 10_000 + 2000

// Making a native client blocks the event loop, which the proxy needs too, so members start one after another.
const starting = Semaphore.makeUnsafe(1)

interface Setting {
  readonly cluster: Cluster
  readonly topic: Topic
  readonly admin: Admin.Service
}

export const makeGroup = Effect.fnUntraced(function* ({ admin, cluster, topic }: Setting, cell: Cell, index: number) {
  const groupId = `${topic.name}-${index}-${cell.name.replace(/\W/g, "-")}`
  const calls = new Set<number>()
  const work = yield* cell.handler.make({
    topic,
    groupId,
    outputPartition: index,
    called: ({ value }) => (calls.add(Number(String(value))), Number(String(value)))
  })
  const unclean: Array<number> = []
  const resets: Array<number> = []
  const overdue: Array<string> = []
  let failure: Observation["failure"]
  let hiddenMillis = 0
  let status = "not started"
  let isAsleep = false

  // A retry topic holds messages of every partition.
  const affected = (of: { topic: string; partition: number }) =>
    of.topic === topic.name ? [of.partition] : [...replicas.keys()]

  const watch = Effect.fnUntraced(function* (group: ConsumerGroup.ConsumerGroup) {
    const { claims, state } = yield* group.status
    const latest = `${state} ${claims.map((it) => `[${it.partition} ${it.state} mark ${it.mark} lag ${it.lag}]`).join("")}`
    if (latest.replace(/\d/g, "") !== status.replace(/\d/g, "")) yield* Effect.log(latest)
    status = latest
    const wakeUp = yield* Effect.serviceOption(WakeUp.WakeUp)
    isAsleep =
      Option.isSome(wakeUp) &&
      (yield* wakeUp.value.status).asleep.length === claims.length &&
      claims.length >= replicas.length
    if (state !== "running") return
    const showsNoLag = (partition: number) =>
      claims.every((claim) => claim.topic !== topic.name || claim.partition !== partition || claim.lag === 0)
    // A message that a later one has passed is lost, not waiting.
    for (const [partition, log] of Map.groupBy(topic.sent, (message) => message.partition)) {
      const waiting = log[log.findLastIndex(({ id }) => calls.has(id)) + 1]
      if (waiting && showsNoLag(partition)) hiddenMillis = Math.max(hiddenMillis, performance.now() - waiting.at)
    }
  })

  const kafka = cell.driver({ brokers: cluster.brokers, clientId: groupId })
  const member = Effect.gen(function* () {
    const scope = yield* Scope.fork(yield* Effect.scope)
    const group = yield* Scope.provide(ConsumerGroup.make({ groupId, outOfRange: cell.outOfRange }), scope)
    const recording = yield* Stream.runForEach(group.events, (event) => {
      if (event._tag === "SessionEnded" && !event.clean) unclean.push(...event.claims.flatMap(affected))
      if (event._tag === "OffsetReset") resets.push(event.partition)
      return event._tag === "Committed" ? Effect.void : Effect.log(JSON.stringify(event))
    }).pipe(Effect.forkScoped({ startImmediately: true }))
    yield* watch(group).pipe(Effect.delay(250), Effect.forever, Effect.forkScoped)
    // The last events come as the member stops, and the stream ends with the group's scope.
    yield* Effect.addFinalizer(() => Effect.andThen(Scope.close(scope, Exit.void), Fiber.await(recording)))
    return yield* group.consume(work.topics ?? [topic.name], work.handler)
  }).pipe(
    Effect.scoped,
    Effect.provide(work.needsProducer ? Producer.layer() : (Layer.empty as Layer.Layer<Producer.Producer>)),
    Effect.provide(cell.wakeUp ? Layer.provide(WakeUp.layer(cell.wakeUp), kafka) : kafka),
    Effect.provide(work.services ?? (Context.empty() as Context.Context<SqlClient.SqlClient>)),
    Effect.onError((cause) =>
      Effect.sync(() => {
        if (Cause.hasInterruptsOnly(cause)) return
        const error = Cause.squash(cause)
        failure ??= { reason: KafkaError.isKafkaError(error) ? error.reason._tag : undefined, text: String(error) }
      })
    ),
    Effect.annotateLogs({ group: cell.name })
  )

  const isOut = () => failure !== undefined || overdue.length > 0
  const within = <E>(seconds: number, what: string, effect: Effect.Effect<unknown, E>) =>
    Effect.timeoutOrElse(effect, {
      duration: seconds * 1000,
      orElse: () => Effect.sync(() => overdue.push(`No ${what} in ${seconds} s; status: ${status}.`))
    })
  /** Waits for a state, unless the group has already failed. */
  const until = (what: string, holds: Effect.Effect<boolean>, seconds = resumeSeconds) =>
    within(
      seconds,
      what,
      Effect.gen(function* () {
        while (!isOut() && !(yield* holds)) yield* Effect.sleep(200)
      })
    )

  let running: Fiber.Fiber<never, unknown> | undefined
  // Detached, so that a member that never stops is reported and does not hold up the run.
  const start = Effect.gen(function* () {
    if (!isOut()) running = yield* Effect.forkDetach(member)
    yield* Effect.sleep(30)
  }).pipe(starting.withPermits(1))
  const stop = Effect.suspend(() => {
    const fiber = running
    running = undefined
    fiber?.interruptUnsafe()
    return fiber === undefined ? Effect.void : within(stopSeconds, "stop", Fiber.await(fiber))
  })
  yield* Effect.addFinalizer(() => stop)

  const caughtUp = Effect.fnUntraced(function* (seconds?: number) {
    const messages = [...topic.sent]
    const lasts = [...Map.groupBy(messages, ({ partition }) => partition).values()].map((log) => log.at(-1)!)
    const isDone = Effect.gen(function* () {
      const effects = yield* work.effects
      const awaited = cell.handler.order === "none" ? messages : lasts
      if (!awaited.every(({ id }) => effects.includes(id))) return false
      const commits = yield* Effect.orElseSucceed(admin.committedOffsets(groupId), () => [])
      return lasts.every((last) =>
        commits.some((it) => it.topic === topic.name && it.partition === last.partition && it.offset > last.offset)
      )
    })
    yield* until("commit of the last messages", isDone, seconds)
  })

  return {
    cell,
    /** The network as this group's clients see it. */
    network: cluster.proxy.only({ clientId: groupId }),
    start,
    stop,
    handOver: Effect.andThen(stop, start),
    until,
    /** Waits until the messages written so far have taken effect and are committed. */
    caughtUp,
    evicted: until(
      "eviction",
      admin
        .describeGroup(groupId)
        .pipe(
          Effect.delay(2000),
          Effect.match({ onSuccess: ({ members }) => members.length === 0, onFailure: () => false })
        ),
      90
    ),
    /** Waits until the wake-up layer, if there is one, reads every partition through its poller. */
    asleep: until(
      "sleep",
      Effect.sync(() => isAsleep || !cell.wakeUp),
      60
    ),
    observation: Effect.map(work.effects, (effects): Observation => ({
      promises: cell.handler,
      outOfRange: cell.outOfRange,
      sent: topic.sent,
      rewrite: topic.rewrite(),
      effects,
      unclean,
      resets,
      failure,
      overdue,
      hiddenMillis,
      noticeMillis: noticeMillis(cell)
    }))
  }
})

export type Group = Effect.Success<ReturnType<typeof makeGroup>>
