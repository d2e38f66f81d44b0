import * as Check from "@effect-sarama/core/internal/shared/check"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import type { NonEmptyReadonlyArray } from "effect/Array"
import type { Claim } from "../../Claim.ts"
import { type Batching, batchingOf, batchOptionNames, oneByOne } from "../handlers/batching.ts"
import type { Messages } from "../handlers/source.ts"
import type { LiveClaim } from "../partition/claim.ts"
import { Delivery } from "./deliveries.ts"

/** The user's view of a claim. */
export const makeClaim = (claim: LiveClaim): Claim => {
  const { buffer, offsets } = claim
  const stream = <A>(batching: Batching, shape: (messages: Messages) => NonEmptyReadonlyArray<A>): Stream.Stream<A> =>
    Stream.fromPull(
      Effect.sync(() =>
        Effect.map(claim.run(batching).pull, (messages) => {
          for (const message of messages) Delivery.note(message, offsets.seeks)
          return shape(messages)
        })
      )
    )
  const batchesOf: Claim["batchesOf"] = (options) =>
    Check.run(() => (Check.options("batch options", options, batchOptionNames), batchingOf(options))).pipe(
      Effect.match({
        onSuccess: (batching) => stream(batching, (messages) => [messages]),
        onFailure: (error) => (claim.failMember(error), Stream.empty)
      }),
      Stream.unwrap
    )
  return {
    topic: claim.topic,
    partition: claim.partition,
    initialOffset: offsets.mark,
    metadata: offsets.metadata,
    get highWaterMark() {
      return buffer.highWaterMark === undefined ? undefined : Math.max(buffer.highWaterMark, offsets.position)
    },
    // One message to an array, because a stream can only stop, pause or seek between arrays.
    messages: stream(oneByOne, (messages) => messages),
    batches: batchesOf({}),
    batchesOf
  }
}
