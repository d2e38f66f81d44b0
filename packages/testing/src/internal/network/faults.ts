import type { KafkaError } from "@effect-sarama/core/KafkaError"
import type { Kind } from "./requests.ts"

/** The kinds of request that can be failed or delayed. */
export const kinds = ["commit", "lookup", "fetch", "produce", "transaction", "admin"] as const satisfies Array<Kind>

/** What happens to one request; with `applied`, it takes effect and only its answer is lost. */
export type Fault =
  | { readonly _tag: "Fail"; readonly error: KafkaError; readonly applied: boolean }
  | { readonly _tag: "Delay"; readonly ms: number }

/** The faults that wait for a request, in the order asked for. */
export class Faults {
  private waiting: Array<{ readonly kind: Kind; readonly fault: Fault; times: number }> = []

  add(kind: Kind, fault: Fault, times: number): void {
    this.waiting.push({ kind, fault, times })
  }

  take(kind: Kind): Fault | undefined {
    const index = this.waiting.findIndex((entry) => entry.kind === kind)
    const entry = this.waiting[index]
    if (entry !== undefined && --entry.times === 0) this.waiting.splice(index, 1)
    return entry?.fault
  }

  clear(): void {
    this.waiting = []
  }
}
