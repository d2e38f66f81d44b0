/** All that a kind of handler sees of its session and its claims. */
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Io, Place } from "@effect-sarama/core/Port"
import type * as Producer from "@effect-sarama/core/Producer"
import type { NonEmptyReadonlyArray } from "effect/Array"
import type * as Effect from "effect/Effect"
import type * as Pull from "effect/Pull"
import type { Claim } from "../../Claim.ts"
import type { Session } from "../../Session.ts"
import type { Batching } from "./batching.ts"

export type Messages = NonEmptyReadonlyArray<Message>

/** The one way to take a claim's messages. It ends with the session, or when another run starts. */
export interface Run {
  readonly pull: Pull.Pull<Messages>
  /** Marks a message, and takes the next unless that means waiting: a pull costs more than a quick handler does. */
  readonly advance: (finished: Message) => Message | undefined
}

/** Runs the work on an offset as one call. */
export type Watch = <A, E, R>(offset: number, work: Effect.Effect<A, E, R>) => Effect.Effect<A, E, R>

/** A claim, as a handler's kind sees it. */
export interface Source extends TopicPartition {
  readonly mark: number
  /** The text that goes with the mark. */
  readonly metadata: string
  readonly isPaused: boolean
  /** About how long the slower of the recent watched calls took. */
  readonly slowCallMs: number
  /** Set to say that the next owner will repeat finished messages, which makes the hand-over unclean. */
  leavesRepeats: boolean
  onResume: (() => void) | undefined
  /** Wraps the step in which `outOfRange` fails, or gives the offset to go on from. Reading starts after `setup`. */
  aroundReset: ((decide: Io<number>) => Effect.Effect<number, unknown>) | undefined
  /** Starts at the mark. */
  run(batching: Batching): Run
  /** Says that everything before `next` is finished, and that the message after that is at `until` or later. */
  finish(next: number, metadata?: string, until?: number): void
  /** Where `finish` would put the mark, for the offset after a delivered message. */
  placeAt(next: number): Place
  /** From here on `stallTimeout`, `status` and the handling time go by watched calls, and not by pulls and marks. */
  watchCalls(): Watch
  /** Runs a wait that is no stall, ahead of the call for an offset. False if the session has ended meanwhile. */
  waitFor<E, R>(offset: number, wait: Effect.Effect<unknown, E, R>): Effect.Effect<boolean, E, R>
  /** Says that the work at the mark has failed and is tried again, which counts as no progress until the mark moves. */
  retrying(error: KafkaError): void
}

/** A session, as a handler's kind sees it. */
export interface OpenSession<S extends Source = Source> {
  readonly session: Session
  readonly sources: ReadonlyArray<S>
  readonly drainTimeoutMs: number
  claimOf(source: S): Claim
  /** Seeks with no look-up: the Reader finds out whether the place is in the log. */
  seek(source: S, to: Place): Io<void>
  /** Makes the producer's open transaction commit a place. */
  sendOffsets(producer: Producer.Service, source: S, place: Place): Io<void>
}
