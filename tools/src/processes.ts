import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { type ChildProcess, spawn } from "node:child_process"
import { appendFileSync, closeSync, mkdtempSync, openSync, readFileSync, rmSync, statSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { createInterface } from "node:readline"
import { ServerError } from "./ServerError.ts"

/** A program to run, optionally as another user. */
export interface Command {
  /** What errors call it. */
  readonly name: string
  readonly program: string
  readonly args: ReadonlyArray<string>
  readonly as?: { readonly uid: number; readonly gid: number; readonly cwd: string } | undefined
}

/** A server process that has reported itself ready. */
export interface Server {
  readonly pid: number
  readonly isRunning: () => boolean
  readonly signal: (signal: NodeJS.Signals) => void
  /** Waits for the process to end. */
  readonly exited: Effect.Effect<void>
  /** Sends a signal, and waits for the process to end. */
  readonly end: (signal: NodeJS.Signals) => Effect.Effect<void>
}

// The shell waits on a pipe that closes when this process dies, even by SIGKILL, where no finalizer runs.
const ifOrphaned = (script: string, ...args: ReadonlyArray<string>): ChildProcess =>
  spawn("sh", ["-c", `read _; ${script}`, "sh", ...args], { detached: true, stdio: ["pipe", "ignore", "ignore"] })

const killIfOrphaned = (child: ChildProcess, signal: NodeJS.Signals): void => {
  if (child.pid === undefined) return
  const watchdog = ifOrphaned('kill -s "$1" "$2"', signal.slice("SIG".length), String(child.pid))
  child.once("exit", () => watchdog.kill())
}

const failure = (command: Command, problem: string, output: string): ServerError =>
  new ServerError({
    message: `${command.name} ${problem}. Its output ends:\n${output.trimEnd().split("\n").slice(-40).join("\n")}`
  })

/** A temporary folder that is removed with the scope, or when this process dies. */
export const temporaryFolder = (name: string): Effect.Effect<string, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.sync(() => {
      const path = mkdtempSync(join(tmpdir(), `effect-sarama-${name}-`))
      // The pause lets the servers that write there be killed first.
      return { path, watchdog: ifOrphaned('sleep 1; rm -rf "$1"', path) }
    }),
    ({ path, watchdog }) =>
      Effect.sync(() => {
        rmSync(path, { recursive: true, force: true, maxRetries: 3 })
        watchdog.kill()
      })
  ).pipe(Effect.map(({ path }) => path))

/** Runs a command to its end and gives its stdout, or fails with its output. */
export const runCommand = (command: Command, stdin = ""): Effect.Effect<string, ServerError> =>
  Effect.callback((resume) => {
    const child = spawn(command.program, command.args, { ...command.as })
    killIfOrphaned(child, "SIGKILL")
    let stdout = ""
    let stderr = ""
    child.stdout.setEncoding("utf8").on("data", (text: string) => (stdout += text))
    child.stderr.setEncoding("utf8").on("data", (text: string) => (stderr += text))
    child.on("error", (error) => (stderr += error.message))
    // A command may end without reading its input; its exit code tells whether that is a failure.
    child.stdin.on("error", () => {}).end(stdin)
    child.once("close", (code, signal) =>
      resume(
        code === 0
          ? Effect.succeed(stdout)
          : Effect.fail(failure(command, `ended with ${signal ?? code}`, stdout + stderr))
      )
    )
    return Effect.sync(() => child.kill("SIGKILL"))
  })

/** A process whose output is being followed. */
export interface Child {
  readonly signal: (signal: NodeJS.Signals) => void
  /** Waits for the process and its output to end, and gives its exit code or the signal that ended it. */
  readonly exited: Effect.Effect<number | string>
  /** Sends a signal, and gives what `exited` does. */
  readonly end: (signal: NodeJS.Signals) => Effect.Effect<number | string>
  /** The end of what it has written to stderr. */
  readonly stderr: () => string
}

/** Starts a command that is killed with the scope, or when this process dies, and hands over each line of its stdout. */
export const startChild = (
  command: Command,
  onLine: (line: string) => void
): Effect.Effect<Child, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.sync((): Child => {
      const child = spawn(command.program, command.args, { ...command.as, stdio: ["ignore", "pipe", "pipe"] })
      killIfOrphaned(child, "SIGKILL")
      let stderr = ""
      createInterface(child.stdout).on("line", onLine)
      child.stderr.setEncoding("utf8").on("data", (text: string) => (stderr = (stderr + text).slice(-20_000)))
      child.on("error", (error) => (stderr += error.message))
      const closed = Deferred.makeUnsafe<number | string>()
      child.once("close", (code, signal) => Deferred.doneUnsafe(closed, Effect.succeed(signal ?? code!)))
      const exited = Deferred.await(closed)
      return {
        signal: (signal) => child.kill(signal),
        exited,
        end: (signal) => Effect.suspend(() => (child.kill(signal), exited)),
        stderr: () => stderr
      }
    }),
    (child) => child.end("SIGKILL")
  )

/** How to start a server, and how to tell that it serves. */
export interface ServerOptions extends Command {
  readonly logFile: string
  /** The text that it logs once it serves. */
  readonly readyText: string
  /** The signal that ends it at once. */
  readonly killSignal: NodeJS.Signals
}

const spawnServer = (options: ServerOptions): Server => {
  const log = openSync(options.logFile, "a")
  // Detached, so that Ctrl-C does not take the server away from clients that are still shutting down.
  const child = spawn(options.program, options.args, { ...options.as, detached: true, stdio: ["ignore", log, log] })
  closeSync(log)
  killIfOrphaned(child, options.killSignal)
  const closed = Deferred.makeUnsafe<void>()
  child.on("error", (error) => appendFileSync(options.logFile, error.message))
  child.once("close", () => Deferred.doneUnsafe(closed, Effect.void))
  const exited = Deferred.await(closed)
  return {
    pid: child.pid ?? Number.NaN,
    isRunning: () => !Deferred.isDoneUnsafe(closed),
    signal: (signal) => child.kill(signal),
    exited,
    end: (signal) =>
      Effect.andThen(
        Effect.sync(() => child.kill(signal)),
        exited
      )
  }
}

// Real time, because a server must also start under a test's TestClock.
const pause = Effect.promise(() => new Promise((resolve) => setTimeout(resolve, 50)))

const startTimeoutSeconds = 120

/** Starts a server that ends with the scope, or when this process dies, and waits until it serves. */
export const startServer = (options: ServerOptions): Effect.Effect<Server, ServerError, Scope.Scope> =>
  Effect.gen(function* () {
    const earlierRuns = statSync(options.logFile, { throwIfNoEntry: false })?.size ?? 0
    const server = yield* Effect.acquireRelease(
      Effect.sync(() => spawnServer(options)),
      (started) => started.end(options.killSignal)
    )
    const deadline = performance.now() + startTimeoutSeconds * 1000
    const ready = Effect.gen(function* () {
      while (true) {
        yield* pause
        const log = readFileSync(options.logFile).subarray(earlierRuns).toString()
        if (!server.isRunning()) return yield* failure(options, "ended while starting", log)
        if (log.includes(options.readyText)) return server
        if (performance.now() > deadline) {
          return yield* failure(options, `was not ready after ${startTimeoutSeconds} s`, log)
        }
      }
    })
    return yield* Effect.onError(ready, () => server.end(options.killSignal))
  })
