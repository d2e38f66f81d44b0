/**
 * Shares libuv's thread pool out, for the whole process. A native call that waits for a broker holds a thread, and so
 * do `consume`, file I/O and DNS, so one thread always stays free, and no kind of call takes all the others.
 */
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Semaphore from "effect/Semaphore"
import type { Done, Failure } from "./binding.ts"

const threads = Number(process.env["UV_THREADPOOL_SIZE"]) || 4
const slow = Semaphore.makeUnsafe(Math.max(1, threads - 1))
const lane = (): Semaphore.Semaphore => Semaphore.makeUnsafe(Math.max(1, threads - 2))
const lanes = { request: lane(), transaction: lane(), close: lane() }

/** A kind of slow call. */
export type Lane = keyof typeof lanes

/** Runs an effect when a thread can be spared. */
export const limited = <A, E>(kind: Lane, effect: Effect.Effect<A, E>): Effect.Effect<A, E> =>
  lanes[kind].withPermit(slow.withPermit(effect))

/** A native call, which nothing can cancel once it has started. */
export const native = <A = void>(start: (done: Done<A>) => void): Effect.Effect<A, Failure> =>
  Effect.uninterruptible(
    Effect.callback((resume) => {
      try {
        start((failure, value) => resume(failure ? Effect.fail(failure) : Effect.succeed(value)))
      } catch (error) {
        resume(Effect.fail(error as Failure))
      }
    })
  )

/** Lets the caller be interrupted at once, while a native call in the effect runs on and keeps what it holds. */
export const abandonable = <A, E>(effect: Effect.Effect<A, E>): Effect.Effect<A, E> =>
  Effect.acquireUseRelease(Effect.forkDetach(effect, { startImmediately: true }), Fiber.join, (fiber) =>
    Effect.sync(() => fiber.interruptUnsafe())
  )
