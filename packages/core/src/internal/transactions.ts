/** Runs the transactions of one producer in turn, and keeps work from outside out of them. */
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Schedule from "effect/Schedule"
import * as Semaphore from "effect/Semaphore"
import * as KafkaError from "../KafkaError.ts"
import type * as Port from "../Port.ts"
import * as InFlight from "./inFlight.ts"

interface Transaction {
  readonly writes: InFlight.InFlight
  /** A part of it did not finish, so committing the rest would not be atomic. */
  mustAbort: boolean
}

/** The transactions, of any producer, that a fiber was started in. */
const Enclosing = Context.Reference<ReadonlyArray<Transaction>>("@effect-sarama/core/Transactions", {
  defaultValue: () => []
})

/** The two ways into a transactional producer. */
export interface Transactions {
  readonly run: <A, E, R>(body: Effect.Effect<A, E, R>) => Effect.Effect<A, E | KafkaError.KafkaError, R>
  /** Runs a write as a part of the calling fiber's transaction. */
  readonly write: <A>(io: Port.Io<A>) => Port.Io<A>
}

const outside = (): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "InvalidState",
    message: "A producer with a transactionalId writes only inside its transaction. Wrap the call in `transaction`."
  })

const partFailed = (): KafkaError.KafkaError =>
  KafkaError.make({
    _tag: "TransactionAborted",
    message: "The transaction was aborted, because a write or a nested transaction in it failed or was interrupted."
  })

const outcomeIsOpen = (error: KafkaError.KafkaError): boolean =>
  error.isRetryable && error.reason._tag !== "TransactionAborted"

const partOf = <A, E, R>(transaction: Transaction, effect: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
  Effect.onError(effect, () =>
    Effect.sync(() => {
      transaction.mustAbort = true
    })
  )

/** A commit whose outcome is open is tried again for `timeoutMs`, after which the broker has decided it. */
export const make = (port: Port.Producer, timeoutMs: number): Transactions => {
  const turn = Semaphore.makeUnsafe(1)
  let open: Transaction | undefined
  // The end that the last transaction still needs before another can begin.
  let pendingEnd: "commit" | "abort" | undefined

  const end = (how: "commit" | "abort"): Port.Io<void> =>
    Effect.suspend(() => {
      pendingEnd = how
      return port[how]
    }).pipe(
      Effect.map(() => void (pendingEnd = undefined)),
      Effect.uninterruptible
    )

  // Schedule.upTo would measure with the wall clock.
  const keepEnding = (how: "commit" | "abort"): Port.Io<void> =>
    Clock.clockWith((clock) => {
      const start = clock.monotonicTimeNanosUnsafe()
      const hasTime = (): boolean => Number(clock.monotonicTimeNanosUnsafe() - start) / 1e6 < timeoutMs
      return Effect.retry(end(how), {
        while: (error) => outcomeIsOpen(error) && hasTime(),
        schedule: Schedule.spaced(100)
      })
    })

  // An open transaction hides everything behind it from readers, so its abort cannot wait for the next one to begin.
  const abortLater = Effect.suspend(() => Effect.forkDetach(Effect.ignore(turn.withPermit(settleLast))))

  // One attempt, so that an interruption stays prompt in an outage.
  const abort: Effect.Effect<unknown> = Effect.catch(end("abort"), (error) =>
    error.isRetryable
      ? Effect.andThen(Effect.logWarning(`A transaction could not be aborted yet. ${error.message}`), abortLater)
      : Effect.void
  )

  const commit = Effect.tapError(keepEnding("commit"), (error) => (outcomeIsOpen(error) ? Effect.void : abort))

  const settleLast: Port.Io<void> = Effect.suspend(() => {
    if (pendingEnd === undefined) return Effect.void
    if (pendingEnd === "abort") return keepEnding("abort")
    return Effect.catch(commit, (error) => (outcomeIsOpen(error) ? Effect.fail(error) : settleLast))
  })

  const begin = <A, E, R>(body: Effect.Effect<A, E, R>, enclosing: ReadonlyArray<Transaction>) =>
    Effect.uninterruptibleMask((restore) =>
      Effect.gen(function* () {
        yield* restore(settleLast)
        yield* port.begin
        const transaction: Transaction = { writes: InFlight.make(), mustAbort: false }
        open = transaction
        const exit = yield* Effect.provideService(body, Enclosing, [...enclosing, transaction]).pipe(
          Effect.ensuring(Effect.sync(() => (open = undefined))),
          Effect.tap(transaction.writes.idle),
          Effect.tap(() => (transaction.mustAbort ? Effect.fail(partFailed()) : Effect.void)),
          restore,
          Effect.exit
        )
        // An interruption may come before the body starts, or before the commit does.
        open = undefined
        pendingEnd = "abort"
        yield* Exit.isSuccess(exit) ? Effect.onInterrupt(restore(commit), () => abortIfPending) : abort
        return yield* exit
      })
    )

  const abortIfPending = Effect.suspend(() => (pendingEnd === "abort" ? abort : Effect.void))

  return {
    run: (body) =>
      Enclosing.use((enclosing) =>
        open !== undefined && enclosing.includes(open) ? partOf(open, body) : turn.withPermit(begin(body, enclosing))
      ),
    write: (io) =>
      Enclosing.use((enclosing) => {
        const transaction = open
        if (transaction === undefined || !enclosing.includes(transaction)) return Effect.fail(outside())
        return transaction.writes.track(() => (open === transaction ? undefined : outside()), partOf(transaction, io))
      })
  }
}
