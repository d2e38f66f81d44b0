/** A native consumer and its poll loop, which parks no thread: it polls when the queue says that it holds something. */
import * as Effect from "effect/Effect"
import { setImmediate as nextTurn } from "node:timers/promises"
import type { PartitionOffset, TopicPartition } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import * as InFlight from "../../inFlight.ts"
import type { ConsumerHandle, Failure, Properties, RawMessage } from "./binding.ts"
import * as Client from "./client.ts"
import { Code } from "./errors.ts"
import * as Pool from "./pool.ts"

/** Hears what polling brings; polls are numbered from 1. */
export interface Listener extends Client.Listener {
  /** Called before any other native call runs. */
  readonly created?: (handle: ConsumerHandle) => void
  readonly messages?: (messages: ReadonlyArray<RawMessage>, ends: ReadonlyArray<PartitionOffset>, poll: number) => void
  /** The most messages for the next poll. */
  readonly pollSize?: () => number
  readonly error?: (failure: Failure) => void
  /** Must be answered, once; when the consumer disconnects, that is seen to. */
  readonly rebalance?: (code: number, partitions: ReadonlyArray<TopicPartition>) => void
  readonly committed?: (code: number | undefined) => void
}

/** A consumer that is being polled. */
export interface Consumer extends Client.Client<ConsumerHandle> {
  /** Polls soon. */
  readonly wake: () => void
  /** Runs a change of assignment while no poll is in flight, with the number of the first poll that will see it. */
  readonly betweenPolls: (change: (poll: number) => void) => void
}

const batchSize = 1000
const stuckMs = 250

// A poll tells librdkafka that the program lives, and picks up anything whose wake-up was missed.
const keepAliveMs = 1000

/** Connects a consumer. */
export const open = (driver: Client.Driver, properties: Properties, listener: Listener): Port.Client<Consumer> =>
  Effect.gen(function* () {
    const polls = InFlight.make()
    const changes: Array<(poll: number) => void> = []
    let handle: ConsumerHandle | undefined
    let keepAlive: NodeJS.Timeout | undefined
    let count = 0
    let polling = false
    let woken = false
    let revokeAnswered = false
    let phase: "polling" | "stopping" | "disconnecting" = "polling"

    const applyChanges = (): void => {
      for (const change of changes.splice(0)) change(count + 1)
    }

    const wake = (): void => {
      woken = true
      if (polling || phase !== "polling" || handle === undefined) return
      polling = true
      applyChanges()
      woken = false
      const poll = ++count
      polls.enter()
      keepAlive?.refresh()
      handle.consume(0, listener.pollSize?.() ?? batchSize, false, (failure, messages = [], ends = []) => {
        polling = false
        const brought = messages.length + ends.length > 0
        // The next poll runs on the pool while this one's messages are handled.
        if (woken || brought || failure) wake()
        if (failure) listener.error?.(failure)
        else if (brought) listener.messages?.(messages, ends, poll)
        polls.leave()
      })
    }

    const unassign = (): void => {
      try {
        handle?.unassign()
      } catch {
        // It has disconnected without the answer.
      }
    }

    // Disconnecting waits for its own revoke, but may overtake an older event, and an answer must not meet the
    // consumer as it is freed. So any other event is answered only once disconnecting is plainly stuck on it.
    const answerWhileDisconnecting = (code: number): void => {
      if (code === Code.assign || revokeAnswered) return void setTimeout(unassign, stuckMs).unref()
      revokeAnswered = true
      unassign()
    }

    const client = yield* Client.open<ConsumerHandle>(driver, {
      properties,
      listener,
      create: (all) => new driver.binding.KafkaConsumer(all, undefined),
      callbacks: {
        event: { queue_non_empty_cb: wake },
        global: {
          ...(listener.committed && { offset_commit_cb: listener.committed }),
          ...(listener.rebalance && {
            rebalance_cb: (code: number, partitions: ReadonlyArray<TopicPartition>) => {
              if (phase === "disconnecting") answerWhileDisconnecting(code)
              else listener.rebalance?.(code, partitions)
            }
          })
        }
      },
      connect: (made) =>
        Effect.map(
          Pool.native((done) => made.connect(done)),
          () => {
            handle = made
            listener.created?.(made)
            // A new consumer may not dial until its main thread next wakes, a second later. Any question wakes it.
            made.assignments()
            keepAlive = setInterval(wake, keepAliveMs)
            wake()
          }
        ),
      // Polling goes on while it waits for a thread, so that the group is not kept waiting for an answer.
      disconnect: (made) =>
        Effect.gen(function* () {
          phase = "stopping"
          clearInterval(keepAlive)
          yield* polls.idle
          // The last poll's callbacks come in the next turn of the event loop. Each needs its ordinary answer, since
          // the one for a consumer that is disconnecting counts only once librdkafka has begun to.
          yield* Effect.promise(() => nextTurn().then(() => nextTurn()))
          yield* Pool.native((done) => {
            applyChanges()
            phase = "disconnecting"
            made.disconnect(done)
          })
        }).pipe((closing) => Pool.limited("close", closing))
    })

    return {
      ...client,
      wake,
      betweenPolls: (change) => {
        if (phase === "disconnecting") return
        // Waiting for the end of this turn lets many changes share one call.
        if (changes.push(change) === 1) setImmediate(wake)
      }
    }
  })
