import * as Context from "effect/Context"
import * as Data from "effect/Data"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type { Order } from "./Order.ts"

/** The ledger cannot be reached; the same charge may succeed later. */
export class LedgerUnavailable extends Data.TaggedError("LedgerUnavailable") {}

/** The account cannot pay now, but may later. */
export class CardDeclined extends Data.TaggedError("CardDeclined") {}

/** The accounts that orders are charged to. */
export class Ledger extends Context.Service<
  Ledger,
  {
    /** Charges each order id once, because a message comes again after a crash. */
    readonly charge: (order: Order, cents: number) => Effect.Effect<void, CardDeclined | LedgerUnavailable>
    readonly total: (account: string) => Effect.Effect<number>
  }
>()("app/Ledger") {}

/** A ledger in memory, where a real app has its database. */
export const layerMemory: Layer.Layer<Ledger> = Layer.sync(Ledger, () => {
  const charged = new Set<string>()
  const totals = new Map<string, number>()
  return {
    charge: ({ account, id }, cents) =>
      Effect.sync(() => {
        if (!charged.has(id)) totals.set(account, (totals.get(account) ?? 0) + cents)
        charged.add(id)
      }),
    total: (account) => Effect.sync(() => totals.get(account) ?? 0)
  }
})
