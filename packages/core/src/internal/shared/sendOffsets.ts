/** Commits a group's offsets in a producer's transaction. Only a consumer has a membership, so this is not public. */
import * as Effect from "effect/Effect"
import type * as Port from "../../Port.ts"
import * as Check from "./check.ts"

/** The key under which a producer holds the operation; a spread copies it. */
export const SendOffsets: unique symbol = Symbol.for("@effect-sarama/core/Producer/sendOffsets")

/** A producer that `Producer.make` made, or a copy of one. */
export interface SendsOffsets {
  readonly [SendOffsets]: Port.Producer["sendOffsets"]
}

/** Adds a member's offsets, with their metadata, to the calling fiber's transaction. */
export const sendOffsets = (
  producer: object,
  membership: Port.Membership,
  commits: ReadonlyArray<Port.Commit>
): Port.Io<void> =>
  (producer as Partial<SendsOffsets>)[SendOffsets]?.(membership, commits) ??
  Effect.fail(Check.invalid("producer", "must come from Producer.make"))

/** The `transactionTimeout` of a producer that names none. */
export const defaultTransactionTimeout = "1 minute"
