/** Sorts the records of each send by topic, and replaces a native producer that has failed for good. */
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as FiberSet from "effect/FiberSet"
import * as Scope from "effect/Scope"
import type { KafkaError } from "../../../KafkaError.ts"
import type { PartitionOffset } from "../../../Partition.ts"
import type * as Port from "../../../Port.ts"
import type { Driver } from "../native/client.ts"
import { Code } from "../native/errors.ts"
import { pause } from "../native/time.ts"
import * as Connection from "./connection.ts"
import { type Outlet, type Send, TopicQueue } from "./topicQueue.ts"

const metadataTimeoutMs = 2000

// These come from librdkafka's cached metadata, which may be older than a new topic, partition or permission.
const fromCache: ReadonlySet<number> = new Set([
  Code.unknownTopic,
  Code.unknownPartition,
  Code.unknownTopicOrPartition,
  Code.topicAuthorizationFailed
])

/** A producer's sends, and the native producer that takes them now. */
export interface Outbox {
  readonly send: Port.Producer["send"]
  readonly connection: () => Connection.Connection
  /** With a transactionalId this fences any other producer, so it is only for one that knows that it is not fenced. */
  readonly replace: Port.Io<void>
}

/** Connects. */
export const make = Effect.fnUntraced(function* (
  driver: Driver,
  options: Port.ProducerOptions
): Effect.fn.Return<Outbox, KafkaError, Scope.Scope> {
  const clients = yield* Scope.fork(yield* Effect.scope)
  const run = yield* FiberSet.makeRuntimePromise()
  let scope = yield* Scope.fork(clients)
  let current = yield* Scope.provide(Connection.open(driver, options), scope)
  let isClosed = false
  yield* Effect.addFinalizer(() => Effect.sync(() => (isClosed = true)))

  const attempt = (effect: Port.Io<unknown>): Promise<KafkaError | undefined> =>
    // Closing interrupts it, and the records then fail on the closed connection.
    run(Effect.match(effect, { onSuccess: () => undefined, onFailure: (error) => error })).catch(() => undefined)

  const replace = Effect.gen(function* () {
    yield* Scope.close(scope, Exit.void)
    scope = yield* Scope.fork(clients)
    current = yield* Scope.provide(Connection.open(driver, options), scope)
  })
  let replacing: Promise<KafkaError | undefined> | undefined

  const refresh = (topic: string): Effect.Effect<void> =>
    Effect.ignore(
      current.call<unknown>("request", 2 * metadataTimeoutMs, (done) =>
        current.client.handle.getMetadata({ topic, allTopics: false, timeout: metadataTimeoutMs }, done)
      )
    )

  const outlet: Outlet = {
    options,
    connection: () => current,
    recover: (code, topic) => {
      if (isClosed) return undefined
      if (fromCache.has(code)) return attempt(refresh(topic))
      if (code !== Code.fatal && code !== Code.destroyed) return undefined
      // The cause of a fatal error comes through the log, a moment later.
      if (options.transaction) return attempt(pause(2))
      return (replacing ??= attempt(replace).finally(() => (replacing = undefined)))
    }
  }

  const queues = new Map<string, TopicQueue>()
  const send: Port.Producer["send"] = (records) =>
    Effect.callback((resume) => {
      const call: Send = {
        // oxlint-disable-next-line unicorn/no-new-array -- reports fill it in any order
        places: new Array<PartitionOffset>(records.length),
        resume,
        startedAt: performance.now(),
        refused: [],
        unsettled: records.length,
        isOver: false,
        error: undefined
      }
      const used = new Set<TopicQueue>()
      let queue: TopicQueue
      records.forEach((record, index) => {
        if (index === 0 || record.topic !== records[index - 1]!.topic) {
          used.add((queue = queues.getOrInsertComputed(record.topic, () => new TopicQueue(outlet))))
        }
        queue.add(call, index, record)
      })
      for (const each of used) each.pump()
      return Effect.sync(() => (call.isOver = true))
    })

  return { send, replace, connection: outlet.connection }
})
