/** Tells a message that was delivered before a seek from one delivered since. */
import type { Message } from "@effect-sarama/core/Message"

// Returning an object from a constructor makes a subclass put its private field there, where no copy or test sees it.
// oxlint-disable-next-line typescript/no-extraneous-class
class On {
  constructor(message: Message) {
    // oxlint-disable-next-line typescript/no-unsafe-class-instance-assignment
    return message
  }
}

export class Delivery extends On {
  #seeks = 0

  /** Notes that a message is delivered after so many seeks of its claim. */
  static note(message: Message, seeks: number): void {
    const delivery = #seeks in message ? message : new Delivery(message)
    delivery.#seeks = seeks
  }

  /** False for a copy, or a message rebuilt from its fields, which is judged by its offset alone. */
  static isOutdated(message: Message, seeks: number): boolean {
    return seeks > 0 && #seeks in message && message.#seeks !== seeks
  }
}
