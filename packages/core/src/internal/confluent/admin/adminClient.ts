import * as Effect from "effect/Effect"
import { label } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import type { AdminHandle, Done, Failure, Handle, PartitionResult } from "../native/binding.ts"
import * as Client from "../native/client.ts"
import { type Attempt, Code } from "../native/errors.ts"
import { within } from "../native/time.ts"

/** A native admin client, and the ways in which its answers can fail. */
export interface AdminClient {
  readonly handle: AdminHandle
  readonly explain: Client.Client<Handle>["explain"]
  /** Runs a call that has been given `ms` as its own time-out. */
  readonly request: <A = void>(attempt: Attempt, start: (done: Done<A>) => void, ms?: number) => Port.Io<A>
  /** Fails if the result holds an error. */
  readonly whole: <A extends { readonly error?: Failure }>(result: A, attempt: Attempt) => Port.Io<A>
  /** Fails if any partition's result holds an error; the partition's name continues `action`. */
  readonly each: <A extends PartitionResult>(results: ReadonlyArray<A>, action: string) => Port.Io<ReadonlyArray<A>>
}

/** The time-out of a look-up, in milliseconds. */
export const timeout = 5000

// The wait for a turn, behind other users of the client.
const queueMs = 5000

/** Admin calls on a handle, in the turns and the lifetime of the client that it works through. */
export const make = (client: Client.Client<Handle>, handle: AdminHandle): AdminClient => {
  // A call that ends without a failure may still hold one, so only a whole result shows that a broker has answered.
  const answered = <A>(result: A): Port.Io<A> => Effect.as(Effect.sync(client.answered), result)
  const whole: AdminClient["whole"] = (result, attempt) =>
    result.error === undefined ? answered(result) : Effect.fail(client.explain(result.error, attempt))
  return {
    handle,
    explain: client.explain,
    whole,
    request: (attempt, start, ms = timeout) =>
      within(client.call("request", start), ms + queueMs, () => Effect.fail(Code.timedOut)).pipe(
        Effect.mapError((failure) => client.explain(failure, attempt))
      ),
    each: (results, action) => {
      const failed = results.find((result) => result.error !== undefined)
      if (failed === undefined) return answered(results)
      return Effect.as(whole(failed, { action: `${action} ${label(failed)}`, topic: failed.topic }), results)
    }
  }
}

/** Connects an admin client. */
export const open = (driver: Client.Driver): Port.Client<AdminClient> => {
  const succeeds = (code: number): Effect.Effect<void, Failure> =>
    code === 0 ? Effect.void : Effect.fail({ code, message: driver.binding.err2str(code) })
  const connected = Client.open<AdminHandle>(driver, {
    // A connection that has fallen silent is closed only when a request on it has taken this long.
    properties: { "socket.timeout.ms": 2 * timeout },
    create: (all) => new driver.binding.AdminClient(all),
    connect: (made) => Effect.suspend(() => succeeds(made.connect())),
    disconnect: (made) => Effect.suspend(() => succeeds(made.disconnect()))
  })
  return Effect.map(connected, (client) => make(client, client.handle))
}
