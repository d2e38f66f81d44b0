import * as Check from "@effect-sarama/core/internal/shared/check"
import * as CommitMetadata from "@effect-sarama/core/internal/shared/commitMetadata"
import { sendOffsets } from "@effect-sarama/core/internal/shared/sendOffsets"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import * as Partition from "@effect-sarama/core/Partition"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Io, Membership, Place } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import type { GroupEvent } from "../../GroupEvent.ts"
import type { EndCause, Session } from "../../Session.ts"
import type { OpenSession } from "../handlers/source.ts"
import type { LiveClaim } from "../partition/claim.ts"
import type { Committer } from "../partition/committer.ts"
import type { Locator } from "../partition/locator.ts"
import type { Observe } from "../shared/observer.ts"
import { makeClaim } from "./claimApi.ts"
import { Delivery } from "./deliveries.ts"

/** What a session's calls need from the member. */
export interface Group {
  readonly groupId: string
  readonly membership: Membership
  readonly committer: Committer
  readonly locator: Locator
  readonly emit: (event: GroupEvent) => void
  readonly observe: Observe
  /** A transaction's offsets were refused for want of membership. */
  readonly onRefused: (error: KafkaError.KafkaError) => void
}

// One text that is too long for the broker would fail the commit of every partition.
const metadataOf = (value: string | undefined): string | undefined => {
  const bytes = value === undefined ? 0 : Buffer.byteLength(Check.text("metadata", value))
  if (bytes <= CommitMetadata.maxTextBytes) return value
  throw Check.invalid("metadata", `must be at most ${CommitMetadata.maxTextBytes} bytes, but has ${bytes}`)
}

/** The handler's view of a session. */
export const makeSession = (
  { committer, emit, groupId, locator, membership, observe, onRefused }: Group,
  state: {
    readonly id: number
    readonly claims: ReadonlyArray<LiveClaim>
    readonly isOpen: () => boolean
    readonly done: Effect.Effect<EndCause>
    readonly drainTimeoutMs: number
  }
): OpenSession<LiveClaim> => {
  const { claims, done, drainTimeoutMs, id, isOpen } = state
  const byTopic = new Map<string, Map<number, LiveClaim>>()
  for (const claim of claims) byTopic.getOrInsertComputed(claim.topic, () => new Map()).set(claim.partition, claim)
  // Marks come in long runs for one claim.
  let found: LiveClaim | undefined
  const find = ({ topic, partition }: TopicPartition): LiveClaim | undefined => {
    if (found?.partition !== partition || found?.topic !== topic) found = byTopic.get(topic)?.get(partition)
    return found
  }

  const notOwner = (message: string): Io<never> => Effect.fail(KafkaError.make({ _tag: "NotOwner", message }))
  const whileOpen = <A>(effect: () => Io<A>): Io<A> =>
    Effect.suspend(() =>
      isOpen() ? effect() : notOwner(`Session ${id} has ended, and its partitions may be another member's now.`)
    )

  let hasWarned = false
  const ignoreUnclaimed = (of: TopicPartition): Effect.Effect<void> =>
    Effect.suspend(() => {
      if (hasWarned || !isOpen()) return Effect.void
      hasWarned = true
      return Effect.logWarning(`A mark for ${Partition.label(of)} was ignored: session ${id} does not claim it.`)
    })

  const mark = (message: Message, metadata: string | undefined): Effect.Effect<void> => {
    const claim = find(message)
    if (claim === undefined) return ignoreUnclaimed(message)
    return Effect.sync(() => {
      if (!Delivery.isOutdated(message, claim.offsets.seeks)) claim.finish(message.offset + 1, metadata)
    })
  }

  const markMessage = (message: Message, metadata?: string): Io<void> => {
    if (!Number.isSafeInteger(message?.offset)) {
      return Effect.die(Check.expected("message.offset", "the offset of a message from a claim", message?.offset))
    }
    if (metadata === undefined) return mark(message, undefined)
    return Effect.flatMap(
      Check.run(() => metadataOf(metadata)),
      (text) => mark(message, text)
    )
  }

  const markOffset: Session["markOffset"] = (of, next, metadata) =>
    Effect.flatten(
      Check.run(() => {
        const claim = find(of) ?? find(Check.topicPartition("topicPartition", of))
        const [offset, text] = [Check.offset("next", next), metadataOf(metadata)]
        claim?.finish(offset, text)
        return claim === undefined ? ignoreUnclaimed(of) : Effect.void
      })
    )

  const seek = (claim: LiveClaim, announced: number, resolve: Io<Place>): Io<void> =>
    whileOpen(() => {
      observe?.({ _tag: "Seeking", ...claim.buffer.of, offset: announced })
      return Effect.flatMap(resolve, (to) =>
        whileOpen(() => {
          claim.seek(to)
          emit({ _tag: "Sought", ...claim.buffer.of, offset: to.offset })
          return Effect.void
        })
      )
    })

  const owned = claims.map((claim) => claim.offsets)
  const session: Session = {
    id,
    groupId,
    claims: claims.map(({ topic, partition }) => ({ topic, partition })),
    done,
    markMessage: markMessage as Session["markMessage"],
    markOffset,
    commit: whileOpen(() => committer.flush(owned)),
    commitAsync: Effect.suspend(() => (isOpen() ? committer.request(true) : Effect.void)),
    seek: Effect.fnUntraced(function* (of, position) {
      const at = yield* Check.run(() => Check.topicPartition("topicPartition", of))
      const to = yield* Check.run(() => Check.position("position", position))
      const claim = find(at)
      yield* claim === undefined
        ? whileOpen(() => notOwner(`${Partition.label(at)} is not among the claims of session ${id}.`))
        : seek(claim, typeof to === "number" ? to : 0, locator.resolve(claim.offsets, to))
    })
  }

  return {
    session,
    sources: claims,
    drainTimeoutMs,
    claimOf: makeClaim,
    seek: (claim, to) => seek(claim, to.offset, Effect.succeed(to)),
    sendOffsets: (producer, claim, place) =>
      whileOpen(() => {
        const at = { ...claim.buffer.of, offset: place.offset }
        observe?.({ _tag: "Marked", ...at })
        const commit = { ...at, metadata: CommitMetadata.encode("", place) }
        return Effect.tapError(sendOffsets(producer, membership, [commit]), (error) =>
          Effect.sync(() => error.reason._tag === "NotOwner" && isOpen() && onRefused(error))
        )
      })
  }
}
