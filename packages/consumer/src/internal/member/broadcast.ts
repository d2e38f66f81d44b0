import type * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Queue from "effect/Queue"
import * as Stream from "effect/Stream"

const capacity = 4096

/** Sends values to every running stream. One that falls behind loses its oldest, so a publisher never waits. */
export class Broadcast<A> {
  private readonly queues = new Set<Queue.Queue<A, Cause.Done>>()
  private isEnded = false

  readonly stream: Stream.Stream<A> = Stream.unwrap(
    Effect.acquireRelease(
      Effect.map(Queue.sliding<A, Cause.Done>(capacity), (queue) => {
        this.queues.add(queue)
        if (this.isEnded) Queue.endUnsafe(queue)
        return queue
      }),
      (queue) => Effect.sync(() => this.queues.delete(queue))
    ).pipe(Effect.map(Stream.fromQueue))
  )

  publish(value: A): void {
    for (const queue of this.queues) Queue.offerUnsafe(queue, value)
  }

  end(): void {
    this.isEnded = true
    for (const queue of this.queues) Queue.endUnsafe(queue)
  }
}
