/** Looks committed offsets up over the connection that brought the member its assignment. */
import * as Effect from "effect/Effect"
import type { PartitionOffset, TopicPartition } from "../../../Partition.ts"
import type { RawCommitted } from "../native/binding.ts"
import { toCommits } from "../native/commits.ts"
import type { Consumer } from "../native/consumer.ts"
import { within } from "../native/time.ts"

// Short, because the request may queue behind the member's own JoinGroup, and holds a pool thread meanwhile.
const waitMs = 500

/** Undefined unless every partition is answered in time. */
export const confirmOffsets = (
  consumer: Consumer,
  partitions: ReadonlyArray<TopicPartition>
): Effect.Effect<ReadonlyArray<PartitionOffset> | undefined> => {
  const answer = consumer
    .call<ReadonlyArray<RawCommitted | Error>>("request", (done) => consumer.handle.committed(partitions, waitMs, done))
    .pipe(
      Effect.map((results) =>
        results.some((result) => result instanceof Error)
          ? undefined
          : toCommits(results as ReadonlyArray<RawCommitted>)
      ),
      Effect.orElseSucceed(() => undefined)
    )
  return within(answer, 2 * waitMs, () => Effect.succeed(undefined))
}
