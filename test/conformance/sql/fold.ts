/** What `SqlOffsets.fold` promises on any database and any cluster. */
import { SqlOffsets } from "@effect-sarama/consumer"
import { describe, expect } from "@effect/vitest"
import { Effect } from "effect"
import { range, type Target, until } from "../../support/harness.ts"
import { type Database, sqlTestsOn, type Store } from "./behaviour.ts"

/** Its state is the list of offsets that were copied, which it changes in place. */
const folding = (store: Store, after: (offset: number) => Effect.Effect<unknown, string> = () => Effect.void) => {
  const states: Array<Array<number>> = []
  const counts = { loads: 0 }
  const handler = SqlOffsets.fold({
    load: ({ partition }) => (counts.loads++, store.copied(partition)),
    apply: (state, messages) =>
      Effect.gen(function* () {
        states.push([...state])
        state.push(...messages.map(({ offset }) => offset))
        yield* Effect.andThen(store.copy(messages), after(messages[0].offset))
        return state
      }),
    table: store.table,
    maxSize: 1,
    retry: { times: 1 }
  })
  return { counts, handler, states }
}

export const fold = (target: Target, database: Database) =>
  describe("fold", () => {
    const test = sqlTestsOn(target, database)

    test("loads a state once for each owner, and keeps it between batches", 1, function* (world, store) {
      const { counts, handler, states } = folding(store)
      for (const end of [3, 6]) {
        const member = yield* world.join(handler)
        yield* Effect.all([world.produce(3), store.storedReaches(end), member.stop])
      }
      expect([states, counts.loads]).toEqual([range(6).map((count) => range(count)), 2])
    })

    test("loads it again after a rollback", 1, function* (world, store) {
      let failures = 0
      const { counts, handler, states } = folding(store, (offset) =>
        offset === 1 && failures++ === 0 ? Effect.fail("once") : Effect.void
      )
      yield* Effect.all([world.produce(3), world.join(handler), store.storedReaches(3)])
      expect([states, counts.loads]).toEqual([[[], [0], [0], [0, 1]], 2])
    })

    for (const [to, expected] of [
      ["earliest", [[], [0], [0, 1]]],
      ["latest", [[]]]
    ] as const) {
      test(`loads it again after a reset to the ${to} offset that clears it`, 1, function* (world, store) {
        const { handler, states } = folding(store)
        yield* Effect.all([world.produce(2), world.join(handler), store.storedReaches(2)])
        yield* store.sql.withTransaction(Effect.andThen(store.reset(to), store.clear))
        yield* world.produce(1)
        yield* until("the last message", () => states.length === 2 + expected.length)
        expect(states.slice(2)).toEqual(expected)
      })
    }
  })
