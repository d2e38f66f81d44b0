/** Takes one contender through every case. */
import { Admin, Producer } from "@effect-sarama/core"
import { Effect, Schedule } from "effect"
import { fork } from "node:child_process"
import { once } from "node:events"
import { quantile } from "../compare/figures.ts"
import { type Command, members, now, partitions, type Report, type Setup } from "./protocol.ts"

export interface Load {
  /** By type, per minute. */
  readonly requests: Readonly<Record<string, number>>
  /** As a part of one core. */
  readonly cpu: number
}

export interface Figures {
  readonly idle: Load
  readonly trickle: Load
  readonly p50Ms: number
  readonly p99Ms: number
  readonly burstRate: number
  readonly inheritedMs: number
}

export interface Method {
  readonly seconds: number
  readonly bursts: number
  readonly requestCounts: Effect.Effect<Record<string, number>, unknown>
}

const burstSize = 100_000
const timedMessages = 400
// The broker counts a consumer's fetch as `Fetch` too, and talks to its own controller.
const notFromMembers = new Set(["Fetch", "FetchFollower", "Produce", "BrokerHeartbeat", "AllocateProducerIds"])
const all = Array.from({ length: partitions }, (_, partition) => partition)

const startMembers = Effect.fnUntraced(function* (setup: Setup) {
  const child = fork(new URL("members.ts", import.meta.url), [JSON.stringify(setup)])
  const exited = once(child, "exit")
  yield* Effect.addFinalizer(() => Effect.promise(() => (child.kill("SIGKILL"), exited)))
  const died = Effect.andThen(
    Effect.promise(() => exited),
    Effect.die(`The members of "${setup.contender}" ended early.`)
  )
  const answer = (before: () => void): Effect.Effect<Report> =>
    Effect.raceFirst(
      Effect.callback<Report>((resume) => {
        child.once("message", (report: Report) => resume(Effect.succeed(report)))
        before()
      }),
      died
    )
  yield* answer(() => {})
  return (command: Command) => answer(() => child.send(command))
})

export const measure = Effect.fnUntraced(function* (setup: Setup, { bursts, requestCounts, seconds }: Method) {
  const { topic } = setup
  yield* Effect.scoped(Effect.flatMap(Admin.make, (admin) => admin.ensureTopic({ name: topic, partitions })))
  const producer = yield* Producer.make({ linger: 0 })
  const ask = yield* startMembers(setup)
  const until = (
    holds: (report: Report) => boolean,
    everyMs = 100,
    meanwhile: Effect.Effect<unknown, unknown> = Effect.void
  ) =>
    Effect.andThen(meanwhile, ask("report")).pipe(
      Effect.repeat({ until: holds, schedule: Schedule.spaced(everyMs) }),
      Effect.timeout("2 minutes")
    )
  let sent = 0
  const send = (key: string, to: ReadonlyArray<number>) =>
    Effect.suspend(() => {
      sent += to.length
      return producer.sendAll(to.map((partition) => ({ topic, partition, key, value: String(now()) })))
    })
  const allHandled = until(({ handled }) => handled >= sent)
  // A message ends the poller's parked fetch, which spares the run the wait for it.
  const atRest = Effect.all([
    Effect.sleep("5 seconds"),
    until(({ asleep = partitions }) => asleep === partitions, 300, send("nudge", all)),
    allHandled
  ])

  const loadDuring = Effect.fnUntraced(function* (activity: Effect.Effect<unknown, unknown>) {
    const [before, first] = [yield* requestCounts, yield* ask("report")]
    yield* Effect.forkScoped(activity)
    yield* Effect.sleep(1000 * seconds)
    const [after, last] = [yield* requestCounts, yield* ask("report")]
    const elapsedMs = last.at - first.at
    const perMinute = Object.entries(after)
      .filter(([type]) => !notFromMembers.has(type))
      .map(([type, count]) => [type, (60_000 * (count - (before[type] ?? 0))) / elapsedMs] as const)
    return { requests: Object.fromEntries(perMinute), cpu: (last.cpuMs - first.cpuMs) / elapsedMs } satisfies Load
  }, Effect.scoped)

  // In one transaction the burst appears all at once, so the members set the pace and not the producer.
  const burst = Effect.gen(function* () {
    const writer = yield* Producer.make({ transactionalId: topic })
    const value = Buffer.alloc(100, "x")
    const records = Array.from({ length: burstSize }, (_, n) => ({ topic, partition: n % partitions, value }))
    yield* atRest
    const releasedAt = yield* writer.transaction(Effect.map(writer.sendAll(records), now))
    sent += burstSize
    return (1000 * burstSize) / ((yield* allHandled).handledAt - releasedAt)
  }).pipe(Effect.scoped)

  yield* until(({ claims }) => claims.every((share) => share.length === partitions / members))
  yield* atRest
  for (let n = 0; n < timedMessages; n++) yield* Effect.delay(send(n < 100 ? "warm-up" : "timed", [n % partitions]), 15)
  const { delaysMs } = yield* allHandled
  // The commits and checks that follow messages are over by then.
  yield* Effect.sleep("7 seconds")
  const idle = yield* loadDuring(Effect.void)
  const trickle = yield* loadDuring(
    Effect.repeat(
      Effect.suspend(() => send("trickle", [sent % partitions])),
      Schedule.fixed("2 seconds")
    )
  )
  const rates = yield* Effect.replicateEffect(burst, bursts)

  const [, { claims }] = yield* atRest
  yield* ask("stop one")
  yield* send("inherited", claims.at(-1)!)
  const { inheritedMs } = yield* allHandled

  return {
    idle,
    trickle,
    p50Ms: quantile(delaysMs, 0.5),
    p99Ms: quantile(delaysMs, 0.99),
    burstRate: quantile(rates, 0.5),
    inheritedMs: quantile(inheritedMs, 0.5)
  } satisfies Figures
}, Effect.scoped)
