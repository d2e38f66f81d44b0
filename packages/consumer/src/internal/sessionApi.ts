import * as Check from "@effect-sarama/core/internal/shared/check"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Message } from "@effect-sarama/core/Message"
import * as Partition from "@effect-sarama/core/Partition"
import type { TopicPartition } from "@effect-sarama/core/Partition"
import type { Io } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import type { EndCause, Session } from "../Session.ts"
import type { LiveClaim } from "./claim.ts"
import type { Runtime } from "./runtime.ts"

// The broker's default for `offset.metadata.max.bytes`; one longer text would fail the commit of every partition.
const maxMetadataBytes = 4096

const metadataOf = (value: string | undefined): string | undefined => {
  if (value === undefined) return undefined
  const bytes = Buffer.byteLength(Check.text("metadata", value))
  if (bytes > maxMetadataBytes)
    throw Check.invalid("metadata", `must be at most ${maxMetadataBytes} bytes, but has ${bytes}`)
  return value
}

/** The handler's view of a session. */
export const makeSession = (options: {
  readonly id: number
  readonly claims: ReadonlyArray<LiveClaim>
  readonly runtime: Runtime
  readonly isOpen: () => boolean
  readonly done: Effect.Effect<EndCause>
}): Session => {
  const { claims, done, id, isOpen, runtime } = options
  const { committer, emit, locator, member, settings } = runtime
  const holdings = claims.map((claim) => claim.cursor.holding)
  const byTopic = new Map<string, Map<number, LiveClaim>>()
  for (const claim of claims) {
    const { topic, partition } = claim.cursor.holding
    byTopic.getOrInsertComputed(topic, () => new Map()).set(partition, claim)
  }
  // Marks come in long runs for one claim.
  let found: LiveClaim | undefined
  const find = ({ topic, partition }: TopicPartition): LiveClaim | undefined => {
    const last = found?.cursor.holding
    if (last?.partition !== partition || last?.topic !== topic) found = byTopic.get(topic)?.get(partition)
    return found
  }

  const notOwner = (message: string): Io<never> => Effect.fail(KafkaError.make({ _tag: "NotOwner", message }))
  const whileOpen = <A>(effect: () => Io<A>): Io<A> =>
    Effect.suspend(() =>
      isOpen() ? effect() : notOwner(`Session ${id} has ended, and its partitions may be another member's now.`)
    )
  const withClaim = (of: TopicPartition, use: (claim: LiveClaim) => Io<void>): Io<void> =>
    whileOpen(() => {
      const claim = find(of)
      return claim ? use(claim) : notOwner(`${Partition.label(of)} is not among the claims of session ${id}.`)
    })

  let warned = false
  const ignoreStranger = (of: TopicPartition): Effect.Effect<void> => {
    if (warned || !isOpen()) return Effect.void
    warned = true
    return Effect.logWarning(`A mark for ${Partition.label(of)} was ignored: session ${id} does not claim it.`)
  }
  const mark = (of: TopicPartition, next: number, metadata: string | undefined): Effect.Effect<void> => {
    const claim = find(of)
    if (claim === undefined) return ignoreStranger(of)
    if (isOpen()) claim.mark(next, metadata)
    return Effect.void
  }

  const markPlainly = (message: Message, metadata: string | undefined): Effect.Effect<void> => {
    const claim = find(message)
    if (claim === undefined) return Effect.suspend(() => ignoreStranger(message))
    return Effect.sync(() => {
      if (isOpen() && claim.cursor.isCurrent(message)) claim.mark(message.offset + 1, metadata)
    })
  }

  const markMessage = (message: Message, metadata?: string): Io<void> => {
    if (!Number.isSafeInteger(message?.offset)) {
      return Effect.die(Check.expected("message.offset", "the offset of a message from a claim", message?.offset))
    }
    if (metadata === undefined) return markPlainly(message, undefined)
    return Effect.flatMap(
      Check.run(() => metadataOf(metadata)),
      (text) => markPlainly(message, text)
    )
  }

  return {
    id,
    groupId: settings.groupId,
    claims: holdings.map(({ topic, partition }) => ({ topic, partition })),
    done,
    markMessage: markMessage as Session["markMessage"],
    markOffset: (of, next, metadata) =>
      Effect.flatten(
        Check.run(() =>
          // Only a stranger can be malformed, and pools mark too often to check each time.
          mark(
            find(of) ? of : Check.topicPartition("topicPartition", of),
            Check.offset("next", next),
            metadataOf(metadata)
          )
        )
      ),
    commit: whileOpen(() => committer.flush(holdings)),
    commitAsync: Effect.suspend(() => (isOpen() ? committer.request(true) : Effect.void)),
    seek: Effect.fnUntraced(function* (of, position) {
      const at = yield* Check.run(() => Check.topicPartition("topicPartition", of))
      const target = yield* Check.run(() => Check.position("position", position))
      yield* withClaim(at, ({ cursor }) =>
        Effect.flatMap(locator.resolve(cursor.holding, target), (offset) =>
          whileOpen(() => {
            cursor.seek(offset)
            emit({ _tag: "Sought", ...at, offset })
            return Effect.void
          })
        )
      )
    }),
    addToTransaction: (producer, message) =>
      withClaim(message, ({ cursor }) => {
        const { topic, partition } = message
        const offset = cursor.pastMarkers(message.offset + 1)
        return Effect.tapError(producer.sendOffsets(member.membership, [{ topic, partition, offset }]), (error) =>
          Effect.sync(() => error.reason._tag === "NotOwner" && isOpen() && runtime.onRefused(error))
        )
      })
  }
}
