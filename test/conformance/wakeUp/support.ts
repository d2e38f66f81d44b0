import type { Isolation } from "@effect-sarama/core/Message"
import { WakeUp } from "@effect-sarama/consumer"
import { Kafka } from "@effect-sarama/core"
import type * as Port from "@effect-sarama/core/Port"
import { describe, expect, it } from "@effect/vitest"
import { Context, Effect, Layer } from "effect"
import { consumerConformance } from "../consumer.ts"
import { type Target, until } from "../../support/harness.ts"
import { readerSuite } from "../reader.ts"

/** A call of `read` below the layer. */
export interface Read {
  readonly byPoller: boolean
  readonly partition: number
  isOpen: boolean
  /** While set, batches are kept in it instead of being delivered. */
  held: Array<Port.Batch> | undefined
  readonly release: () => void
}

/** The poller's wait, by which its Reader is told from a member's. */
export const pollerWaitMs = 250

/** Builds the layer over a port whose Readers a test can watch and hold up. */
export const wakeUp = Effect.fnUntraced(function* (
  options: WakeUp.Options = {},
  makePoller: (make: Port.Client<Port.Reader>) => Port.Client<Port.Reader> = (make) => make
) {
  const below = yield* Kafka.Kafka
  const maxWait = options.maxWait ?? pollerWaitMs
  const reads: Array<Read> = []
  const pollers: Array<Isolation> = []
  const holdNew = { poller: false, member: false }
  const watched = (reader: Port.Reader, byPoller: boolean): Port.Reader => ({
    read: (of, from, { deliver, ...receiver }) =>
      Effect.suspend(() => {
        const read: Read = {
          byPoller,
          partition: of.partition,
          isOpen: true,
          held: holdNew[byPoller ? "poller" : "member"] ? [] : undefined,
          release: () => {
            const { held = [] } = read
            read.held = undefined
            for (const batch of held) deliver(batch)
          }
        }
        reads.push(read)
        const reading = reader.read(of, from, {
          ...receiver,
          deliver: (batch) => (read.held ? read.held.push(batch) : deliver(batch))
        })
        return Effect.ensuring(
          reading,
          Effect.sync(() => (read.isOpen = false))
        )
      })
  })
  const reader: Port.Port["reader"] = (settings) => {
    const byPoller = settings.maxWaitMs === maxWait
    if (byPoller) pollers.push(settings.isolation)
    const make = Effect.map(below.reader(settings), (made) => watched(made, byPoller))
    return byPoller ? makePoller(make) : make
  }
  const context = yield* Layer.build(WakeUp.layer({ window: 100, ...options, maxWait })).pipe(
    Effect.provideService(Kafka.Kafka, { ...below, reader })
  )
  const { status } = Context.get(context, WakeUp.WakeUp)
  const port = Context.get(context, Kafka.Kafka)
  const reaches = (what: string, holds: (status: WakeUp.Status) => boolean) =>
    Effect.andThen(until(what, Effect.map(status, holds)), status)
  return {
    port,
    via: () => port,
    status,
    reaches,
    asleep: (count: number) =>
      reaches(`${count} asleep`, ({ asleep, awake }) => asleep.length === count && awake.length === 0),
    pollers,
    holdNew,
    open: (by: "poller" | "member") => reads.filter((read) => read.isOpen && read.byPoller === (by === "poller"))
  }
})

/** Runs the consumer's and the Reader's contracts with a window so short that partitions sleep and wake all the time. */
export const conformanceUnderWakeUp = (name: string, target: Target) => {
  const totals = { sleeps: 0, wakes: 0 }
  const add = ({ sleeps, wakes }: WakeUp.Status) => {
    totals.sleeps += sleeps
    totals.wakes += wakes
  }
  const layer = WakeUp.WakeUp.use(({ status }) => Effect.addFinalizer(() => Effect.map(status, add))).pipe(
    Layer.effectDiscard,
    Layer.provideMerge(WakeUp.layer({ window: 5, wakeAt: 4, maxWait: 50 })),
    Layer.provideMerge(Layer.orDie(target.layer))
  )
  describe("under the wake-up layer", () => {
    consumerConformance(name, { ...target, layer })
    readerSuite(layer, target.lacks)
    it("had partitions sleep and wake during those tests", () => {
      expect(totals.sleeps).toBeGreaterThan(100)
      expect(totals.wakes).toBeGreaterThan(5)
    })
  })
}
