/** The consumer processes, and what can be done to them. */
import type { History } from "@effect-sarama/testing"
import { startChild } from "@effect-sarama/tools/processes"
import { Effect, Scope } from "effect"
import { join } from "node:path"
import { groups } from "./groups.ts"
import type { Pulse } from "./pod.ts"
import { type Timings, timings } from "./timings.ts"
import { ChaosFailure, inTime, until } from "./waiting.ts"

export interface Setting {
  readonly brokers: ReadonlyArray<string>
  readonly folder: string
  readonly mode: Timings
  readonly note: (fact: History.DriverFact) => void
  readonly fail: (failure: ChaosFailure) => Effect.Effect<unknown>
}

const startProcess = Effect.fnUntraced(function* (setting: Setting, instanceId: string, name: string) {
  const pulses = new Map<string, Pulse>()
  const args = [
    join(import.meta.dirname, "pod.ts"),
    setting.brokers.join(),
    setting.folder,
    name,
    instanceId,
    setting.mode
  ]
  const child = yield* startChild({ name, program: process.execPath, args }, (line) => {
    const pulse = JSON.parse(line) as Pulse
    pulses.set(pulse.groupId, pulse)
  })
  let expected: number | string | undefined
  const exited = yield* Effect.flatMap(child.exited, (status) =>
    status === expected
      ? Effect.void
      : setting.fail(new ChaosFailure({ message: `${name} ended with ${status}:\n${child.stderr()}` }))
  ).pipe(Effect.cached)
  yield* Effect.forkScoped(exited)
  const describe = () =>
    [...pulses.values()].map(({ claims, groupId, state }) => `  ${name} in ${groupId}: ${state} ${claims}`).join("\n")
  /** Waits for a fresh pulse from every member. */
  const responds = (isWanted: (pulse: Pulse) => boolean) =>
    Effect.suspend(() => {
      const stale = new Set(pulses.values())
      const fresh = () => [...pulses.values()].filter((pulse) => !stale.has(pulse) && isWanted(pulse))
      return until(
        Effect.sync(() => fresh().length === groups.length),
        () => `${name} is silent, or not running in every group:\n${describe()}`
      )
    })
  return {
    name,
    pulses,
    describe,
    responds,
    signal: child.signal,
    end: (signal: "SIGTERM" | "SIGKILL") =>
      Effect.suspend(() => {
        expected = signal === "SIGTERM" ? 0 : signal
        child.signal(signal)
        return inTime(exited, () => `${name} has not ended on ${signal}:\n${describe()}`)
      })
  }
})

/** A place for one process after another, with the same instance id. */
export const startPod = Effect.fnUntraced(function* (setting: Setting, id: string) {
  const scope = yield* Effect.scope
  const runs: Array<Effect.Success<ReturnType<typeof startProcess>>> = []
  const current = () => runs.at(-1)!
  const start = Effect.gen(function* () {
    runs.push(yield* Scope.provide(startProcess(setting, id, `${id}${runs.length + 1}`), scope))
    yield* current().responds(() => true)
  })
  const stop = Effect.suspend(() => current().end("SIGTERM"))
  yield* start
  return {
    /** The start of its client ids. */
    id,
    stop,
    describe: () => current().describe(),
    /** The last pulse of each member that there has been. */
    pulses: () => runs.flatMap((run) => [...run.pulses.values()]),
    running: Effect.suspend(() => current().responds(({ state }) => state === "running")),
    restart: Effect.andThen(stop, start),
    kill: Effect.fnUntraced(function* (downMs: number) {
      yield* current().end("SIGKILL")
      setting.note({ _tag: "Crashed", member: current().name })
      yield* Effect.delay(start, downMs)
    }),
    freeze: Effect.fnUntraced(function* (beyondSessionMs: number) {
      setting.note({ _tag: "Evicted", member: current().name })
      current().signal("SIGSTOP")
      yield* Effect.sleep(timings[setting.mode].sessionTimeoutMs + beyondSessionMs)
      current().signal("SIGCONT")
    })
  }
})

export type Pod = Effect.Success<ReturnType<typeof startPod>>
