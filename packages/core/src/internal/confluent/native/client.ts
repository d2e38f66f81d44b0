/** The life of one native client: connecting, calls, what is known of its connections, and closing. */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"
import * as Check from "../../shared/check.ts"
import type { Login } from "../../shared/login.ts"
import type { Settings } from "../../../Connection.ts"
import * as KafkaError from "../../../KafkaError.ts"
import type * as Port from "../../../Port.ts"
import * as Brokers from "../../brokers.ts"
import * as InFlight from "../../inFlight.ts"
import type { Binding, Callbacks, Done, Failure, Handle, LogLine, Properties } from "./binding.ts"
import { diagnose, type Diagnosis } from "./diagnosis.ts"
import { type Attempt, Code, fromFailure, fromFatalLine } from "./errors.ts"
import * as Pool from "./pool.ts"
import { complete } from "./properties.ts"
import { persist, within } from "./time.ts"
import * as TlsPort from "./tlsPort.ts"
import * as Tokens from "./tokens.ts"

/** What the clients of one layer share. */
export interface Driver {
  readonly binding: Binding
  readonly settings: Settings
  readonly log: (line: LogLine) => void
  readonly login: Login
}

/** Hears what happens to a client. */
export interface Listener {
  readonly line?: ((line: LogLine) => void) | undefined
  readonly statistics?: ((json: string) => void) | undefined
  /** librdkafka has given up on this client. */
  readonly fatal?: ((failure: Failure) => void) | undefined
  /** A broker has refused the credentials or the TLS handshake, and trying again will not help. */
  readonly refused?: ((error: KafkaError.KafkaError) => void) | undefined
}

/** How one kind of client is made and ended. */
export interface Spec<H extends Handle> {
  readonly properties: Properties
  readonly create: (properties: Properties) => H
  readonly callbacks?: Partial<Callbacks>
  readonly listener?: Listener
  readonly connect: (handle: H) => Effect.Effect<void, Failure>
  readonly disconnect: (handle: H) => Effect.Effect<void, Failure>
}

/** A connected client. */
export interface Client<H extends Handle> {
  readonly handle: H
  /** Disconnecting waits for what is counted here, since it would crash a native call. */
  readonly busy: InFlight.InFlight
  readonly isClosed: () => boolean
  /** Runs a call that waits for a broker. Calls take turns: the binding would make them wait on a pool thread. */
  readonly call: <A = void>(lane: Pool.Lane, start: (done: Done<A>) => void) => Effect.Effect<A, Failure>
  /** The error for a failure or a bare code, with the cause that the log has told, if any. */
  readonly explain: (failure: Failure | number, attempt: Attempt) => KafkaError.KafkaError
  /** Forgets the last failed connection, when a broker has answered since. */
  readonly answered: () => void
}

/** The failure of a call on a client that is closed. */
export const closed: Failure = { code: Code.destroyed, message: "too late" }

// Past this, closing goes on in the background: a dead broker can hold it for a whole session timeout.
const closeWaitMs = 2000

const errorOf = ({ _tag, message }: Diagnosis): KafkaError.KafkaError => KafkaError.make({ _tag, message })

/** The binding never lets go of some callbacks, so it gets wrappers that can drop what they refer to. */
const detachable = (callbacks: Callbacks): { readonly wrappers: Callbacks; readonly detach: () => void } => {
  const targets = new Map(Object.entries({ ...callbacks.global, ...callbacks.event }))
  const wrap = (names: ReadonlyArray<string>): Callbacks["event"] =>
    Object.fromEntries(names.map((name) => [name, (...args: Array<never>) => targets.get(name)?.(...args)]))
  return {
    wrappers: { global: wrap(Object.keys(callbacks.global)), event: wrap(Object.keys(callbacks.event)) },
    detach: () => targets.clear()
  }
}

/** Runs an acquisition in a Scope of its own, which closes at once if it fails or is interrupted. */
export const allOrNothing = <A>(acquire: Port.Client<A>): Port.Client<A> =>
  Effect.uninterruptibleMask((restore) =>
    Effect.flatMap(
      Effect.flatMap(Effect.scope, (parent) => Scope.fork(parent)),
      (scope) =>
        Effect.onError(restore(Scope.provide(acquire, scope)), (cause) => Scope.close(scope, Exit.failCause(cause)))
    )
  )

/** Makes a client, and waits until a broker has answered it. */
export const open = <H extends Handle>(
  { binding, settings, log, login }: Driver,
  spec: Spec<H>
): Port.Client<Client<H>> =>
  Effect.gen(function* () {
    const busy = InFlight.make()
    const turn = Semaphore.makeUnsafe(1)
    const hungUpOn = Latch.makeUnsafe(false)
    let hasConnected = false
    let isClosed = false
    let diagnosis: Diagnosis | undefined
    let fatal: Failure | undefined

    const onLine = (line: LogLine): void => {
      log(line)
      if (line.fac === "FATAL" && fatal === undefined) {
        fatal = fromFatalLine(line, binding.err2str)
        spec.listener?.fatal?.(fatal)
      } else if (line.fac === "FAIL" && line.severity < 7) {
        let found = diagnose(line, settings, hasConnected)
        if (found.certain) {
          const error = login.refused(errorOf(found))
          if (error.isRetryable) found = { _tag: "Unreachable", message: error.message, certain: false }
        }
        if (found.certain || !diagnosis?.certain) diagnosis = found
        if (settings.tls === undefined && line.message.includes("state APIVERSION_QUERY")) hungUpOn.openUnsafe()
        if (found.certain) spec.listener?.refused?.(errorOf(found))
      }
      spec.listener?.line?.(line)
    }

    const { wrappers, detach } = detachable({
      global: spec.callbacks?.global ?? {},
      event: {
        ...spec.callbacks?.event,
        event_cb: (type: string, event: LogLine) => {
          if (type === "log") onLine(event)
          else if (type === "stats") spec.listener?.statistics?.(event.message)
        }
      }
    })

    const connect = Effect.try({
      try: () => spec.create(complete(settings, spec.properties)),
      catch: (error) => error as Failure
    }).pipe(
      Effect.tap((handle) => {
        handle.configureCallbacks(true, wrappers)
        return spec.connect(handle)
      }),
      Effect.mapError((failure) => {
        detach()
        return Check.invalid("rdkafka", `or another setting is refused by librdkafka: ${failure.message}`)
      })
    )

    const close = (handle: H): Effect.Effect<void> =>
      Effect.gen(function* () {
        isClosed = true
        const closing = yield* busy.idle.pipe(
          Effect.andThen(Effect.ignore(spec.disconnect(handle))),
          Effect.andThen(Effect.sync(detach)),
          Effect.forkDetach({ startImmediately: true })
        )
        yield* within(Effect.interruptible(Fiber.join(closing)), closeWaitMs, () => Effect.void)
      })

    const handle = yield* Effect.acquireRelease(connect, close)

    const guarded = <A>(call: Effect.Effect<A, Failure>): Effect.Effect<A, Failure> =>
      busy.track(() => (isClosed ? closed : undefined), call)

    if (login.token !== undefined) {
      yield* Tokens.supply(login.token, settings.connectTimeoutMs, (...token) =>
        turn.withPermit(
          guarded(Effect.try({ try: () => handle.setOAuthBearerToken(...token), catch: (error) => error as Failure }))
        )
      )
    }

    // The id is there once a broker has sent metadata. Asking without a wait holds no thread.
    yield* persist(
      guarded(Pool.native<string>((done) => handle.clusterId(0, done))),
      settings.connectTimeoutMs,
      () => !diagnosis?.certain,
      10
    ).pipe(
      Effect.mapError(() => {
        if (diagnosis !== undefined && diagnosis._tag !== "Unreachable") return errorOf(diagnosis)
        const waited = `Could not reach ${Brokers.format(settings.brokers)} within ${settings.connectTimeoutMs} ms.`
        const message = `${waited} ${diagnosis?.message ?? "Check brokers, or raise connectTimeout."}`
        return KafkaError.make({ _tag: "Unreachable", message })
      }),
      Effect.raceFirst(Effect.andThen(hungUpOn.await, TlsPort.detect(settings.brokers)))
    )

    const answered = (): void => {
      diagnosis = undefined
      login.accepted()
    }
    hasConnected = true
    answered()

    return {
      handle,
      busy,
      answered,
      isClosed: () => isClosed,
      call: <A>(lane: Pool.Lane, start: (done: Done<A>) => void) =>
        Pool.abandonable(turn.withPermit(Pool.limited(lane, guarded(Pool.native(start))))),
      explain: (given, attempt) => {
        const failure = typeof given === "number" ? { code: given, message: binding.err2str(given) } : given
        const error = fromFailure(fatal ?? failure, attempt)
        const { _tag } = error.reason
        if (diagnosis === undefined || (_tag !== "TimedOut" && _tag !== "Unreachable")) return error
        // A record that timed out may have been written before the connection broke, which only TimedOut says.
        const uncertain = failure.code === Code.messageTimedOut ? "TimedOut" : "Unreachable"
        const message = `Could not ${attempt.action}. ${diagnosis.message}`
        return KafkaError.make({ _tag: diagnosis.certain ? diagnosis._tag : uncertain, message })
      }
    } satisfies Client<H>
  }).pipe(allOrNothing)
