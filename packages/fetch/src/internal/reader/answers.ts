/** Shares a response out among the reads that its Fetch named. */
import { Code } from "@effect-sarama/core/internal/shared/brokerErrors"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Isolation } from "@effect-sarama/core/Message"
import type { Outcome } from "./delivery.ts"
import type { Read } from "./read.ts"
import { type Asked, topicKey } from "./request.ts"
import type { FetchResponse } from "./response.ts"

/** The ways to take a read away from its broker. */
export interface Routing {
  /** Looks its leader up again; an error counts as a failure. */
  readonly relocate: (read: Read, error?: KafkaError) => void
  readonly redirect: (read: Read, follower: number) => void
  /** Fails it, if the rest of the cluster confirms that this broker leads. */
  readonly outOfRange: (read: Read, why: string) => void
}

/** Moves each read on, puts those that were served last in `reads`, and gives what is to be delivered. */
export const apply = (
  response: FetchResponse,
  { asked, version }: { readonly asked: ReadonlyArray<Asked>; readonly version: number },
  reads: Set<Read>,
  routing: Routing,
  isolation: Isolation,
  share: number
): Array<readonly [Read, Outcome]> => {
  const outcomes: Array<readonly [Read, Outcome]> = []
  const refuse = (read: Read, code: number): void => {
    const error = read.refusal(code)
    // Metadata decides whether a topic is gone.
    if (error.isRetryable || error.reason._tag === "UnknownTopic") routing.relocate(read, error)
    else outcomes.push([read, [error]])
  }
  const unanswered = new Map<string, Map<number, Asked>>()
  for (const [topic, entries] of Map.groupBy(asked, (entry) => entry.topic)) {
    unanswered.set(topicKey(topic, version), new Map(entries.map((entry) => [entry.fields.partition, entry])))
  }
  let isEmptySoFar = true
  for (const answer of response.partitions) {
    const hadRoom = isEmptySoFar
    isEmptySoFar &&= answer.size === 0
    const entry = unanswered.get(answer.topic)?.get(answer.partition)
    if (entry === undefined) continue
    unanswered.get(answer.topic)!.delete(answer.partition)
    const { check, fields, offset, read, topic } = entry
    // Meanwhile it may have stopped, or have been to another broker and back.
    if (!reads.has(read) || read.fetchOffset !== offset || read.check !== check) continue
    if (read.leader!.topic !== topic || read.leader!.epoch !== fields.currentLeaderEpoch) continue
    if (answer.follower >= 0 && answer.errorCode === 0 && read.follower === undefined) {
      routing.redirect(read, answer.follower)
      continue
    }
    const finding = read.verify(answer, isolation, hadRoom)
    if (finding !== undefined) {
      if ("next" in finding) read.check = finding.next
      // What was fetched before goes first; the question then comes up again.
      else if (!read.delivery.isHolding) routing.outOfRange(read, finding.why)
    } else if (answer.errorCode !== 0) refuse(read, answer.errorCode)
    else {
      const outcome = read.accept(answer, isolation, share, hadRoom)
      outcomes.push([read, outcome ?? []])
      // One that gets nothing though there is room has had its turn too, or it could keep the others out for ever.
      if ((outcome !== undefined || hadRoom) && reads.delete(read)) reads.add(read)
    }
  }
  // A throttled response names no partition.
  if (response.errorCode === 0 && response.throttleMs > 0) return outcomes
  for (const { read } of unanswered.values().flatMap((entries) => entries.values())) {
    if (reads.has(read)) refuse(read, response.errorCode || Code.unknownServerError)
  }
  return outcomes
}
