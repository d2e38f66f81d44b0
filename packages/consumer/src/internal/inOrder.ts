import type { Message } from "@effect-sarama/core/Message"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import type { Claim } from "../Claim.ts"
import type { Session } from "../Session.ts"

/** Marks a message, and takes the next if there is no need to wait for it. */
type Advance = (finished: Message) => Message | undefined

// Keyed by identity, so that a handler that wraps its session or claim still sees every pull and mark.
const shortcuts = new WeakMap<Claim, { readonly session: Session; readonly advance: Advance }>()

/** Lets `inOrder` go from message to message without the stream, which costs more than a quick handler does. */
export const offerShortcut = (session: Session, claim: Claim, advance: Advance): void => {
  shortcuts.set(claim, { session, advance })
}

/** The `consumeClaim` that calls `f` for one message after another, and marks each when `f` has succeeded. */
export const inOrder =
  <E, R>(f: (message: Message) => Effect.Effect<unknown, E, R>) =>
  (session: Session, claim: Claim): Effect.Effect<void, E, R> => {
    const shortcut = shortcuts.get(claim)
    return Stream.runForEach(claim.messages, (first) => {
      if (shortcut?.session !== session) return Effect.flatMap(f(first), () => session.markMessage(first))
      let message: Message | undefined = first
      return Effect.whileLoop({
        while: () => message !== undefined,
        body: () => f(message!),
        step: () => (message = shortcut.advance(message!))
      })
    })
  }
