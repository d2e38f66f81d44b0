/**
 * Sizes fetches by what they decompress to. librdkafka expands a whole response at once, and limits only its size on
 * the wire, which is fixed when the client is made. So a Reader starts with small fetches, and moves to another client
 * once the traffic has shown what fits.
 */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Queue from "effect/Queue"
import * as Scope from "effect/Scope"
import type * as Port from "../../../Port.ts"
import { queuedMessageOverhead } from "../native/properties.ts"

/** The settings that differ between a Reader's clients. */
export interface Sizing {
  readonly fetchBytes: number
  readonly statistics: (json: string) => void
}

/** What a client has received: on the wire, and as messages in memory. */
interface Traffic {
  readonly wire: number
  readonly memory: number
}

// About what a run of one byte compresses by.
const assumedExpansion = 1024

// Only the totals have these names and come after the partitions, which may take a megabyte to parse.
const trafficOf = (json: string): Traffic => {
  const totals = JSON.parse(`{${json.slice(json.lastIndexOf('"rx_bytes"'))}`) as Record<string, number>
  return { wire: totals["rx_bytes"]!, memory: totals["rxmsg_bytes"]! + totals["rxmsgs"]! * queuedMessageOverhead }
}

/** A Reader whose responses take about `maxBufferBytes` or less each, once decompressed. */
export const adapt = (
  { maxBufferBytes }: Port.ReaderOptions,
  connect: (sizing: Sizing) => Port.Client<Port.Reader>
): Port.Client<Port.Reader> =>
  Effect.gen(function* () {
    // Made before the fiber below, so that the fiber has stopped by the time that its clients close.
    const scope = yield* Scope.fork(yield* Effect.scope)
    const wanted = yield* Queue.sliding<number>(1)
    const sizeFor = (expansion: number): number => maxBufferBytes / Math.max(expansion, 4)

    const open = Effect.fnUntraced(function* (fetchBytes: number) {
      let before: Traffic = { wire: 0, memory: 0 }
      const statistics = (json: string): void => {
        const now = trafficOf(json)
        const memory = now.memory - before.memory
        const fits = sizeFor(memory / (now.wire - before.wire))
        before = now
        // A trickle says little, and is served as well by any size.
        const isTooSmall = fits > 3 * fetchBytes && memory > 2 * fetchBytes
        const isTooLarge = fits < fetchBytes / 2 && memory > maxBufferBytes
        if (isTooSmall || isTooLarge) Queue.offerUnsafe(wanted, fits)
      }
      const own = yield* Scope.fork(scope)
      const close = Scope.close(own, Exit.void)
      return {
        close,
        reader: yield* Effect.onError(Scope.provide(connect({ fetchBytes, statistics }), own), () => close)
      }
    })
    let current = yield* open(sizeFor(assumedExpansion))

    // If no other client can be connected, the present one goes on, and its statistics will ask again.
    yield* Effect.gen(function* () {
      const replaced = current
      current = yield* Effect.flatMap(Queue.take(wanted), open)
      yield* replaced.close
      yield* Queue.clear(wanted)
    }).pipe(Effect.ignore, Effect.forever, Effect.forkScoped)

    const read: Port.Reader["read"] = (of, from, receiver) =>
      Effect.suspend(() => {
        const client = current
        let next = from
        const reading = client.reader.read(of, from, {
          ...receiver,
          deliver: (batch) => {
            next = batch.place
            receiver.deliver(batch)
          }
        })
        // Closing a client fails its reads.
        return Effect.catch(reading, (error) => (client === current ? Effect.fail(error) : read(of, next, receiver)))
      })
    return { read }
  })
