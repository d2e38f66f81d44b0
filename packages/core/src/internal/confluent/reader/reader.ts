/** The port's Reader: its reads, and the native client that serves them, which is replaced when it cannot go on. */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Latch from "effect/Latch"
import * as Scope from "effect/Scope"
import type { KafkaError } from "../../../KafkaError.ts"
import { label } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import type { LookUps } from "../admin/lookUps.ts"
import { allOrNothing, closed, type Driver } from "../native/client.ts"
import { fromFailure } from "../native/errors.ts"
import { pause } from "../native/time.ts"
import * as Check from "./check.ts"
import * as Fetcher from "./fetcher.ts"
import { FetchSize } from "./fetchSize.ts"
import { Read } from "./read.ts"

// A claim may hold one batch beyond its share of the memory. Smaller ones would have it fetch the same bytes too often.
const minBatchBytes = 128 * 1024

const replaceIntervalMs = 500

/** Connects a Reader. */
export const make = (
  driver: Driver,
  acquireAdmin: Port.Client<LookUps>,
  options: Port.ReaderOptions
): Port.Client<Port.Reader> =>
  Effect.gen(function* () {
    const admin = yield* acquireAdmin
    // Made before the fibers below, so that they have stopped by the time that the clients close.
    const clients = yield* Scope.fork(yield* Effect.scope)
    const reads = new Map<string, Read>()
    const size = new FetchSize(options.maxBufferBytes)
    let mostReads = 0
    let isClosed = false

    const failAll = (error: KafkaError): void => {
      for (const read of Array.from(reads.values())) read.end(Effect.fail(error))
    }

    const connect = Effect.gen(function* () {
      const scope = yield* Scope.fork(clients)
      const close = Scope.close(scope, Exit.void)
      const isUnfit = Latch.makeUnsafe(false)
      const fetcher = yield* Fetcher.open(driver, options, {
        size,
        batchBytes: () => Math.max(minBatchBytes, options.maxBufferBytes / mostReads),
        check: (read) => check(read),
        replace: () => isUnfit.openUnsafe(),
        failAll
      }).pipe(
        Scope.provide(scope),
        Effect.onError(() => close)
      )
      return { fetcher, isUnfit, close }
    })
    let client = yield* connect

    const check: (read: Read) => void = yield* Check.make(admin, options, {
      current: () => client.fetcher,
      replace: () => client.isUnfit.openUnsafe()
    })

    // If no other client can be connected, the present one goes on, and asks again if it still needs to.
    yield* Effect.gen(function* () {
      const old = client
      yield* old.isUnfit.await
      client = yield* Effect.onError(connect, () => old.isUnfit.close)
      for (const read of reads.values()) {
        read.troubledSince = undefined
        read.enter(read.state)
      }
      yield* old.close
    }).pipe(Effect.ignore, Effect.andThen(pause(replaceIntervalMs)), Effect.forever, Effect.forkScoped)

    const whenClosed = (): KafkaError => fromFailure(closed, { action: "read" })
    yield* Effect.addFinalizer(() =>
      Effect.sync(() => {
        isClosed = true
        failAll(whenClosed())
      })
    )

    const changed = (read: Read): void => {
      if (read.state === "ended") reads.delete(label(read))
      if (read.state === "checking") check(read)
      client.fetcher.update(read)
    }

    return {
      read: (of, from, receiver) =>
        Effect.suspend(() => {
          const { demand } = receiver
          let read: Read | undefined
          const unwatch = demand?.watch(() => {
            if (demand.room > 0 && read?.state === "full") read.enter("fetching")
          })
          return Effect.callback<never, KafkaError>((resume) => {
            if (isClosed) return resume(Effect.fail(whenClosed()))
            reads.get(label(of))?.enter("ended")
            read = new Read(of, from, receiver, changed, resume)
            mostReads = Math.max(mostReads, reads.set(label(of), read).size)
            changed(read)
          }).pipe(Effect.ensuring(Effect.sync(() => (unwatch?.(), read?.enter("ended")))))
        })
    } satisfies Port.Reader
  }).pipe(allOrNothing)
