import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import { isArrayNonEmpty, type NonEmptyReadonlyArray } from "effect/Array"
import type * as Pull from "effect/Pull"
import * as Stream from "effect/Stream"

interface Subscriber<A> {
  pending: Array<readonly [key: unknown, change: A]>
  compactAt: number
  readonly hasNews: Latch.Latch
}

const keptWhole = 4096

/** Sends changes to every running stream. One that falls behind keeps the last of each key, so a table never waits. */
export class Changes<A, E> {
  private readonly subscribers = new Set<Subscriber<A>>()
  private ending: Cause.Cause<E | Cause.Done> | undefined

  readonly stream: Stream.Stream<A, E> = Stream.unwrap(
    Effect.acquireRelease(
      Effect.sync(() => {
        const subscriber: Subscriber<A> = { pending: [], compactAt: keptWhole, hasNews: Latch.makeUnsafe() }
        this.subscribers.add(subscriber)
        return subscriber
      }),
      (subscriber) => Effect.sync(() => this.subscribers.delete(subscriber))
    ).pipe(Effect.map((subscriber) => Stream.fromPull(Effect.succeed(this.pull(subscriber)))))
  ) as Stream.Stream<A, E>

  get isWatched(): boolean {
    return this.subscribers.size > 0
  }

  add(key: unknown, change: A): void {
    for (const subscriber of this.subscribers) {
      if (subscriber.pending.push([key, change]) <= subscriber.compactAt) continue
      subscriber.pending = [...new Map(subscriber.pending)]
      subscriber.compactAt = keptWhole + 2 * subscriber.pending.length
    }
  }

  /** Lets the streams take what was added. */
  flush(): void {
    for (const { hasNews } of this.subscribers) hasNews.openUnsafe()
  }

  end(cause: Cause.Cause<E | Cause.Done> = Cause.fail(Cause.Done())): void {
    this.ending ??= cause
    this.flush()
  }

  private pull(subscriber: Subscriber<A>): Pull.Pull<NonEmptyReadonlyArray<A>, E> {
    return Effect.suspend(() => {
      const changes = subscriber.pending.splice(0).map(([, change]) => change)
      subscriber.compactAt = keptWhole
      if (isArrayNonEmpty(changes)) return Effect.succeed(changes)
      if (this.ending !== undefined) return Effect.failCause(this.ending)
      subscriber.hasNews.closeUnsafe()
      return Effect.andThen(subscriber.hasNews.await, this.pull(subscriber))
    })
  }
}
