import * as Effect from "effect/Effect"
import { timeout } from "../admin/adminClient.ts"
import type { Handle } from "./binding.ts"
import type { Client } from "./client.ts"
import { within } from "./time.ts"

/** How often librdkafka looks up the topics of assigned partitions that have no leader. */
const scanMs = 1000

/**
 * Looks topics up, so that their partitions are fetched as soon as they are assigned. It is only for a client that is
 * not fetching yet, since the request would wait behind a parked Fetch. A failure is left for the read to meet.
 */
export const learnLeaders = (client: Client<Handle>, topics: Iterable<string>): Effect.Effect<void> => {
  const lookUp = (topic: string): Effect.Effect<unknown, unknown> =>
    client.call<unknown>("request", (done) => client.handle.getMetadata({ topic, allTopics: false, timeout }, done))
  return within(Effect.ignore(Effect.forEach(topics, lookUp, { discard: true })), scanMs, () => Effect.void)
}
