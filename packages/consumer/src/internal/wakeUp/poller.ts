import type { Isolation } from "@effect-sarama/core/Message"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Batch, Io, Place, Port, Reader } from "@effect-sarama/core/Port"
import * as Cause from "effect/Cause"
import type * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import * as Option from "effect/Option"
import { Task } from "../task.ts"
import { millis } from "../time.ts"
import { copyOnDemand } from "./copy.ts"

/** One group's interest in a partition. */
export interface Subscriber {
  readonly of: TopicPartition
  readonly groupId: string | undefined
  /** Where the first message that it lacks would be. */
  readonly place: Place
  readonly onPolled: (batch: Batch) => void
  readonly onSlow: () => void
  /** The subscription is over; `error` is given if it is about this partition alone. */
  readonly onDropped: (error: KafkaError | undefined) => void
}

/** The poller's one read of a partition, for all its subscribers. */
interface Feed {
  readonly of: TopicPartition
  readonly subscribers: Set<Subscriber>
  readonly task: Task
  /** Undefined until a batch has proved that the partition is being fetched. */
  place: Place | undefined
}

interface Connection {
  readonly reader: Reader
  readonly failure: Deferred.Deferred<never, KafkaError>
}

/** False if the two may be in different logs, which only a Reader that starts at each can tell. */
export const agree = (a: Place, b: Place): boolean =>
  (a.topicId ?? b.topicId) === (b.topicId ?? a.topicId) &&
  (a.previous ?? b.previous)?.leaderEpoch === (b.previous ?? a.previous)?.leaderEpoch

const mebibyte = 2 ** 20
const firstPauseMs = 250
const longestPauseMs = 30_000

/** Long-polls the partitions that have subscribers, on one Reader that it makes when first needed. It keeps no batch. */
export class Poller {
  private readonly context: Context.Context<never>
  private readonly feeds = new Map<string, Feed>()
  private readonly wanted = Latch.makeUnsafe(false)
  private connection: Connection | undefined
  private groupId: string | undefined

  constructor(context: Context.Context<never>) {
    this.context = context
  }

  subscribe(subscriber: Subscriber): void {
    const { of } = subscriber
    const known = this.feeds.get(Partition.label(of))
    if (known !== undefined) return void known.subscribers.add(subscriber)
    const feed: Feed = { of, subscribers: new Set([subscriber]), task: new Task(this.context), place: undefined }
    this.feeds.set(Partition.label(of), feed)
    this.groupId = subscriber.groupId
    if (this.connection === undefined) this.wanted.openUnsafe()
    else this.start(feed, this.connection)
  }

  unsubscribe(subscriber: Subscriber): void {
    const feed = this.feeds.get(Partition.label(subscriber.of))
    if (feed?.subscribers.delete(subscriber) && feed.subscribers.size === 0) this.drop([feed])
  }

  /** Whether the partition is being fetched, in the subscriber's log and from no later than it needs. */
  covers(subscriber: Subscriber): boolean {
    const feed = this.feeds.get(Partition.label(subscriber.of))
    if (feed?.place === undefined || !feed.subscribers.has(subscriber)) return false
    return feed.place.offset <= subscriber.place.offset && agree(feed.place, subscriber.place)
  }

  /** Keeps a Reader for as long as it runs, and makes another after a failure. */
  run(kafka: Port, isolation: Isolation, maxWaitMs: number): Effect.Effect<never> {
    return Effect.gen({ self: this }, function* () {
      let failures = 0
      while (true) {
        yield* this.wanted.await
        const startedAt = yield* millis
        const cause = yield* Effect.flip(Effect.sandbox(this.serve(kafka, isolation, maxWaitMs)))
        if ((yield* millis) - startedAt > 2 * longestPauseMs) failures = 0
        yield* Effect.logWarning(
          `The wake-up poller failed, so members fetch for themselves until it is back: ${String(Cause.squash(cause))}`
        )
        yield* Effect.sleep(Math.min(firstPauseMs * 2 ** failures++, longestPauseMs))
      }
    }).pipe(Effect.orDie)
  }

  private serve(kafka: Port, isolation: Isolation, maxWaitMs: number): Io<never> {
    return Effect.gen({ self: this }, function* () {
      const reader = yield* kafka.reader({
        isolation,
        maxWaitMs,
        minBytes: 1,
        partitionFetchBytes: mebibyte,
        maxBufferBytes: 16 * mebibyte,
        groupId: this.groupId,
        // Partitions come back one by one, and the later ones would wait behind the first one's parked fetch.
        onDisconnect: () => this.dropAll()
      })
      const connection: Connection = { reader, failure: Deferred.makeUnsafe() }
      this.connection = connection
      for (const feed of Array.from(this.feeds.values())) this.start(feed, connection)
      return yield* Deferred.await(connection.failure)
    }).pipe(
      // Inside the Scope, so that no member waits for the Reader to close.
      Effect.ensuring(
        Effect.sync(() => {
          this.connection = undefined
          this.wanted.closeUnsafe()
          this.dropAll()
        })
      ),
      Effect.scoped
    )
  }

  private start(feed: Feed, { failure, reader }: Connection): void {
    if (feed.subscribers.size === 0) return
    const from = Array.from(feed.subscribers, ({ place }) => place).reduce((a, b) => (b.offset < a.offset ? b : a))
    const onFailure = (cause: Cause.Cause<KafkaError>): void => {
      const error = Option.getOrUndefined(Cause.findErrorOption(cause))
      const tag = error?.reason._tag
      if (tag === "OutOfRange" || tag === "UnknownTopic") this.drop([feed], error)
      else Deferred.doneUnsafe(failure, Effect.failCause(cause))
    }
    const receiver = {
      deliver: (batch: Batch) => this.handOut(feed, batch),
      onOutage: (error: KafkaError | undefined) => error && this.drop([feed], error),
      onSlow: () => feed.subscribers.forEach((subscriber) => subscriber.onSlow())
    }
    feed.task.read(reader, feed.of, from, receiver, onFailure)
  }

  private handOut(feed: Feed, batch: Batch): void {
    feed.place = batch.place
    const subscribers = [...feed.subscribers]
    // Nobody gets the original of a shared batch: a slower group may copy it long after a faster one has handled it.
    const shared = subscribers.length > 1 && batch.count > 0 ? copyOnDemand(batch) : batch
    for (const subscriber of subscribers) if (feed.subscribers.has(subscriber)) subscriber.onPolled(shared)
  }

  private dropAll(): void {
    this.drop([...this.feeds.values()])
  }

  private drop(feeds: ReadonlyArray<Feed>, error?: KafkaError): void {
    const subscribers = feeds.flatMap((feed) => Array.from(feed.subscribers))
    for (const feed of feeds) {
      this.feeds.delete(Partition.label(feed.of))
      feed.subscribers.clear()
      feed.task.stop()
    }
    for (const subscriber of subscribers) subscriber.onDropped(error)
  }
}
