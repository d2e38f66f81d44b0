/**
 * One consumer process, with a member in every group. It records their histories in files, prints a `Pulse` a few times
 * a second, and on SIGTERM must come to an end by itself. Arguments: brokers, folder, name, instance id, timings.
 */
import { ConsumerGroup, Handler, WakeUp } from "@effect-sarama/consumer"
import { Kafka, type Message } from "@effect-sarama/core"
import { DirectFetch } from "@effect-sarama/fetch"
import { History } from "@effect-sarama/testing"
import { Cause, Context, Effect, Exit, Layer, Random, Stream } from "effect"
import { openSync, writeSync } from "node:fs"
import { flushCompileCache } from "node:module"
import { join } from "node:path"
import { logTo } from "../logFile.ts"
import { type Group, groups, handledFile, readers, rewrittenTopic, topic } from "./groups.ts"
import { type Timings, timings } from "./timings.ts"

/** A sign of life from one member. */
export interface Pulse {
  readonly groupId: string
  readonly state: string
  readonly claims: string
  readonly sleeps: number
  readonly wakes: number
}

const [brokers, folder, member, instanceId, mode] = process.argv.slice(2) as [string, string, string, string, Timings]

// It is otherwise written on exit, which a killed process never reaches.
flushCompileCache()

const work = (message: Message.Message) =>
  Effect.andThen(Effect.flatMap(Random.nextIntBetween(0, 30), Effect.sleep), History.finished(message))

const handlerOf = ({ handler }: Group): Handler.Handler =>
  handler === "session"
    ? Handler.make({
        consumeClaim: (session, claim) =>
          Stream.runForEach(claim.messages, (message) => Effect.andThen(work(message), session.markMessage(message)))
      })
    : Handler.eachMessage(work, { ordering: handler })

const layerOf = (groupId: string, reader: Group["reader"], wakeUp: boolean) => {
  // A pod may start while every broker is down.
  const connection = { brokers, clientId: `${member}-${groupId}`, connectTimeout: "2 minutes" } as const
  const kafka = { Kafka, DirectFetch }[reader].layer(connection)
  return wakeUp ? Layer.provide(WakeUp.layer({ window: "1 second", wakeAt: 4 }), kafka) : kafka
}

const timed = (options: ConsumerGroup.Options): ConsumerGroup.Options =>
  options.protocol === "consumer" ? options : { ...options, ...timings[mode].classic }

const runMember = Effect.fnUntraced(
  function* (group: Group) {
    const { groupId } = group.options
    const file = openSync(join(folder, `${groupId}.jsonl`), "a")
    const running = yield* History.record(
      { ...timed(group.options), instanceId: group.isStatic ? instanceId : undefined },
      { member, write: (entry) => writeSync(file, `${JSON.stringify(entry)}\n`) }
    )
    const wakeUp = Context.getOrUndefined(yield* Effect.context(), WakeUp.WakeUp)
    let lastStates = ""
    yield* Effect.gen(function* () {
      const { claims, state } = yield* running.status
      const { sleeps, wakes } = wakeUp === undefined ? { sleeps: 0, wakes: 0 } : yield* wakeUp.status
      const places = claims.map((claim) => `${claim.partition}@${claim.mark} (${claim.state})`).join(" ")
      const states = `${state} ${claims.map((claim) => `${claim.partition}`).join()}`
      if (states !== lastStates) yield* Effect.log(`${groupId}: ${state} ${places}`)
      lastStates = states
      console.log(JSON.stringify({ groupId, state, claims: places, sleeps, wakes } satisfies Pulse))
    }).pipe(Effect.delay(250), Effect.forever, Effect.forkScoped)
    return yield* running.consume([topic], handlerOf(group))
  },
  Effect.scoped,
  (running, { options, reader, wakeUp }) => Effect.provide(running, layerOf(options.groupId, reader, wakeUp))
)

const readRewritten = (reader: Group["reader"]) => {
  const groupId = `${rewrittenTopic}-${reader}`
  const file = openSync(handledFile(folder, reader), "a")
  const handler = Handler.eachMessage(({ value }) => Effect.sync(() => writeSync(file, `${String(value)}\n`)))
  return ConsumerGroup.make(timed({ groupId, outOfRange: "earliest" })).pipe(
    Effect.flatMap((group) => group.consume([rewrittenTopic], handler)),
    Effect.scoped,
    Effect.provide(layerOf(groupId, reader, false))
  )
}

const report = (cause: Cause.Cause<unknown>): void => {
  if (Cause.hasInterruptsOnly(cause)) return
  console.error(Cause.pretty(cause))
  process.exitCode = 1
}

const fiber = Effect.forEach(
  [...groups.map((group) => runMember(group)), ...readers.map(readRewritten)],
  // A failure while the pod is stopping would otherwise pass for the interruption.
  (running) => Effect.onExit(running, (exit) => Effect.sync(() => Exit.isFailure(exit) && report(exit.cause))),
  { concurrency: "unbounded" }
).pipe(Effect.annotateLogs({ pod: member }), Effect.provide(logTo(join(folder, "pods.log"))), Effect.runFork)
process.once("SIGTERM", () => fiber.interruptUnsafe())
