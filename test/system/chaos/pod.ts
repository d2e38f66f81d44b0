/**
 * One consumer process, with a member in every group. It records their histories in files, prints a `Pulse` a few times
 * a second, and on SIGTERM must come to an end by itself. Arguments: brokers, folder, name, instance id.
 */
import { Handler, WakeUp } from "@effect-sarama/consumer"
import { Kafka, type Message } from "@effect-sarama/core"
import { DirectFetch } from "@effect-sarama/fetch"
import { History } from "@effect-sarama/testing"
import { Cause, Context, Effect, Exit, Layer, Logger, Random, Stream } from "effect"
import { openSync, writeSync } from "node:fs"
import { flushCompileCache } from "node:module"
import { join } from "node:path"
import { type Group, groups, topic } from "./groups.ts"

/** A sign of life from one member. */
export interface Pulse {
  readonly groupId: string
  readonly state: string
  readonly claims: string
  readonly sleeps: number
  readonly wakes: number
}

const [brokers, folder, member, instanceId] = process.argv.slice(2) as [string, string, string, string]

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

const layerOf = ({ reader, wakeUp }: Group) => {
  const kafka = { Kafka, DirectFetch }[reader].layer({ brokers, clientId: member, connectTimeout: "2 minutes" })
  return wakeUp ? Layer.provide(WakeUp.layer({ window: "1 second", wakeAt: 4 }), kafka) : kafka
}

const runMember = Effect.fnUntraced(
  function* (group: Group) {
    const { groupId } = group.options
    const file = openSync(join(folder, `${groupId}.jsonl`), "a")
    const running = yield* History.record(
      { ...group.options, instanceId: group.isStatic ? instanceId : undefined },
      { member, write: (entry) => writeSync(file, `${JSON.stringify(entry)}\n`) }
    )
    const wakeUp = Context.getOrUndefined(yield* Effect.context(), WakeUp.WakeUp)
    yield* Effect.gen(function* () {
      const { claims, state } = yield* running.status
      const { sleeps, wakes } = wakeUp === undefined ? { sleeps: 0, wakes: 0 } : yield* wakeUp.status
      const places = claims.map((claim) => `${claim.partition}@${claim.mark}`).join(" ")
      console.log(JSON.stringify({ groupId, state, claims: places, sleeps, wakes } satisfies Pulse))
    }).pipe(Effect.delay(250), Effect.forever, Effect.forkScoped)
    return yield* running.consume([topic], handlerOf(group))
  },
  Effect.scoped,
  (running, group) => Effect.provide(running, layerOf(group)),
  // A failure while the pod is stopping would otherwise pass for the interruption.
  Effect.onExit((exit) => Effect.sync(() => Exit.isFailure(exit) && report(exit.cause)))
)

const report = (cause: Cause.Cause<unknown>): void => {
  if (Cause.hasInterruptsOnly(cause)) return
  console.error(Cause.pretty(cause))
  process.exitCode = 1
}

const log = openSync(join(folder, "pods.log"), "a")
const toFile = Logger.map(Logger.formatLogFmt, (line) => writeSync(log, `${member} ${line}\n`))

const fiber = Effect.forEach(groups, runMember, { concurrency: "unbounded" }).pipe(
  Effect.provide(Logger.layer([toFile])),
  Effect.runFork
)
process.once("SIGTERM", () => fiber.interruptUnsafe())
