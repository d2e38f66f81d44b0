/**
 * Subscribes a member. A pattern is matched here and subscribed to by names, because librdkafka and the broker each
 * have a dialect of their own, and neither is JavaScript's.
 */
import * as Effect from "effect/Effect"
import type * as Port from "../../../Port.ts"
import type { Admin } from "../admin/admin.ts"
import type { Consumer } from "../native/consumer.ts"
import { metadataIntervalMs } from "../native/properties.ts"
import { pause, persist } from "../native/time.ts"

/** What a member is subscribed to. */
export interface Subscription {
  /** Whether no topic has matched yet, so that there is nothing to join for. */
  readonly isEmpty: () => boolean
}

const internalTopics: ReadonlySet<string> = new Set([
  "__consumer_offsets",
  "__transaction_state",
  "__share_group_state"
])

/** Subscribes, and for a pattern keeps the subscription up to date until the Scope closes. */
export const make = (
  consumer: Consumer,
  acquireAdmin: Port.Client<Admin>,
  topics: Port.MemberOptions["topics"]
): Port.Client<Subscription> =>
  Effect.gen(function* () {
    let subscribed = ""
    // librdkafka takes no empty list; topics that have all been deleted are revoked without one.
    const subscribe = (names: ReadonlyArray<string>): Port.Io<void> =>
      Effect.suspend(() => {
        const key = names.toSorted().join()
        if (key === subscribed || names.length === 0) return Effect.void
        const code = consumer.handle.subscribe(names)
        if (code !== 0) return Effect.fail(consumer.explain(code, { action: `subscribe to ${key}` }))
        subscribed = key
        return Effect.void
      })

    if (topics instanceof RegExp) {
      const admin = yield* acquireAdmin
      const refresh = Effect.flatMap(admin.topics, (names) =>
        subscribe(names.filter((name) => !internalTopics.has(name) && topics.test(name)))
      )
      yield* persist(refresh, metadataIntervalMs, (error) => error.isRetryable)
      // An outage is reported through the coordinator.
      yield* pause(metadataIntervalMs).pipe(Effect.andThen(Effect.ignore(refresh)), Effect.forever, Effect.forkScoped)
    } else {
      yield* subscribe(topics)
    }
    return { isEmpty: () => subscribed === "" }
  })
