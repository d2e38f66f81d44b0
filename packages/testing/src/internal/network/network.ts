import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Client, Io } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import { Faults } from "./faults.ts"
import { type Kind, Requests } from "./requests.ts"
import { type Cancel, coalesced, type Runtime } from "../runtime.ts"

/** The error of a request made during an outage. */
export const unreachable = (): KafkaError.KafkaError =>
  KafkaError.make({ _tag: "Unreachable", message: "No broker answered: TestKafka is down. Bring it back with `up`." })

/** The error of a call on a client whose Scope has closed. */
export const closedClient = (): KafkaError.KafkaError =>
  KafkaError.make({ _tag: "InvalidState", message: "The client is closed. Use it only inside its Scope." })

/** Runs the broker's side of a request, which throws its errors. */
export const attempt = <A>(perform: () => A): Exit.Exit<A, KafkaError.KafkaError> => {
  try {
    return Exit.succeed(perform())
  } catch (error) {
    return KafkaError.isKafkaError(error) ? Exit.fail(error) : Exit.die(error)
  }
}

/** Performs each part of a request, and then throws the first error, as a broker answers for each partition. */
export const eachOnItsOwn = <A>(parts: ReadonlyArray<A>, perform: (part: A) => void): void => {
  const failure = parts.map((part) => attempt(() => perform(part))).find(Exit.isFailure)
  if (failure !== undefined) throw Cause.squash(failure.cause)
}

/** What lies between the clients and the brokers: outages, faults and the count of requests. */
export class Network {
  readonly faults: Faults = new Faults()
  readonly requests: Requests
  readonly runtime: Runtime
  /** Called when the cluster goes down or comes back. */
  readonly watchers: Set<() => void> = new Set()
  up = true
  /** Rises with each step that a client takes on its way into a group. */
  steps = 0
  private readonly connectTimeoutMs: number

  constructor(runtime: Runtime, connectTimeoutMs: number) {
    this.runtime = runtime
    this.requests = new Requests(runtime)
    this.connectTimeoutMs = connectTimeoutMs
  }

  setUp(up: boolean): void {
    if (this.up === up) return
    this.up = up
    for (const watcher of this.watchers) watcher()
  }

  /** Opens a client once the cluster is up, and closes it with the Scope. */
  connect<A>(open: () => { readonly client: A; readonly close: () => void }): Client<A> {
    const reach = Effect.callback<void, KafkaError.KafkaError>(
      (resume) => {
        this.steps++
        if (this.up) return resume(Effect.void)
        const stop = () => {
          cancel()
          this.watchers.delete(watcher)
        }
        const end = (result: Io<void>) => {
          stop()
          this.runtime.defer(() => resume(result))
        }
        const watcher = () => end(Effect.void)
        const cancel = this.runtime.after(this.connectTimeoutMs, () => end(Effect.fail(unreachable())))
        this.watchers.add(watcher)
        return Effect.sync(stop)
      },
      { blockedOn: this }
    )
    const opened = Effect.acquireRelease(
      Effect.suspend(() => attempt(open)),
      ({ close }) => Effect.sync(close)
    )
    return Effect.map(Effect.andThen(reach, opened), ({ client }) => client)
  }
}

interface Call {
  readonly kind: Kind
  readonly perform: () => unknown
  readonly answer: (exit: Exit.Exit<unknown, KafkaError.KafkaError>) => void
  readonly timeoutMs: number | undefined
  sent: boolean
  cancelTimeout: Cancel | undefined
}

/** Carries requests in the order of the calls. One that is on its way arrives even if its caller has given up. */
export class Connection {
  private readonly calls = new Set<Call>()
  private readonly network: Network
  private readonly wake: () => void
  private delayed = false
  private closed = false

  constructor(network: Network) {
    this.network = network
    this.wake = coalesced(network.runtime, () => this.carry())
  }

  /** Fails at once during an outage, unless it has a `timeoutMs` to wait for. */
  request<A>(kind: Kind, perform: () => A, timeoutMs?: number): Io<A> {
    return Effect.callback(
      (resume) => {
        if (this.closed) return resume(Effect.fail(closedClient()))
        if (kind === "admin" || kind === "lookup") this.network.steps++
        const answer: Call["answer"] = (exit) => resume(exit as Io<A>)
        this.calls.add({ kind, perform, answer, timeoutMs, sent: false, cancelTimeout: undefined })
        this.wake()
      },
      { blockedOn: this }
    )
  }

  close(): void {
    this.closed = true
    this.wake()
  }

  private carry(): void {
    const { faults, requests, runtime, watchers } = this.network
    watchers.delete(this.wake)
    for (const call of this.calls) {
      if (this.delayed) break
      if (!this.network.up) {
        if (call.timeoutMs !== undefined && !this.closed) watchers.add(this.wake)
        else this.finish(call, Exit.fail(unreachable()))
      } else if (call.sent) this.finish(call, attempt(call.perform))
      else {
        call.sent = true
        requests.count(call.kind)
        const fault = faults.take(call.kind)
        if (fault === undefined) this.finish(call, attempt(call.perform))
        else if (fault._tag === "Fail") {
          if (fault.applied) attempt(call.perform)
          this.finish(call, Exit.fail(fault.error))
        } else {
          this.delayed = true
          runtime.after(fault.ms, () => {
            this.delayed = false
            this.wake()
          })
        }
      }
    }
    // Only a call that is held up gets a timer, so that a jump of a test clock cannot overtake a healthy one.
    for (const call of this.calls) {
      if (call.timeoutMs !== undefined) call.cancelTimeout ??= runtime.after(call.timeoutMs, () => this.expire(call))
    }
  }

  private expire(call: Call): void {
    if (!call.sent) this.calls.delete(call)
    const message = `The ${call.kind} request was not answered within ${call.timeoutMs} ms: TestKafka is down or delays it.`
    call.answer(Exit.fail(KafkaError.make({ _tag: "TimedOut", message })))
  }

  private finish(call: Call, exit: Exit.Exit<unknown, KafkaError.KafkaError>): void {
    this.calls.delete(call)
    call.cancelTimeout?.()
    // In a later turn, so that the caller cannot act between two calls that are being carried.
    this.network.runtime.defer(() => call.answer(exit))
  }
}
