/** Ends a test whose handler has failed an assertion, which would otherwise wait for ever for that handler. */
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as FiberSet from "effect/FiberSet"
import * as Predicate from "effect/Predicate"
import type * as Scope from "effect/Scope"
import type { Cluster } from "../cluster/cluster.ts"
import type { Group } from "../cluster/group.ts"
import type { GroupClient } from "../cluster/rebalancer.ts"
import { sleepForReal } from "../runtime.ts"

// As chai and node:assert, Jest, and Vitest's snapshots and custom matchers throw them.
const isAssertion = (error: unknown): boolean =>
  Predicate.hasProperty(error, "name") &&
  (error.name === "AssertionError" || "matcherResult" in error || ("actual" in error && "expected" in error))

/** The failed assertion that a handler died of, if any. */
export const assertionIn = (cause: Cause.Cause<unknown> | undefined): unknown =>
  cause?.reasons.filter(Cause.isDieReason).find(({ defect }) => isAssertion(defect))?.defect

// Real time, in which the test may still move its clock to let the other claims finish.
const drainMs = 100

/** Watches the members of a cluster, and gives an effect by which the test's fiber makes itself known. */
export const watch = Effect.fnUntraced(function* (
  cluster: Cluster
): Effect.fn.Return<Effect.Effect<void>, never, Scope.Scope> {
  let test: Fiber.Fiber<unknown, unknown> | undefined
  let unheard: unknown
  const noteTest = Effect.withFiber((fiber) => {
    if (test === undefined || test.pollUnsafe() !== undefined) test = fiber
    return Effect.void
  })

  const endTest = Effect.fnUntraced(function* (group: Group, member: GroupClient, waiting: typeof test) {
    // A member that has lost its partitions does not drain them. One that outlives the layer needs that too.
    const evict = Effect.sync(() => cluster.runtime.isVirtual && group.running.has(member) && group.evict(member))
    yield* Effect.ensuring(sleepForReal(drainMs), evict)
    yield* sleepForReal(cluster.settings.patienceMs)
    // By now a test that has seen the failure has ended, or has started another member.
    if (waiting === undefined || waiting.pollUnsafe() !== undefined) return
    unheard = assertionIn(group.failure)
    if (unheard !== undefined) waiting.interruptUnsafe()
  })

  // An interruption carries no error, so the closing layer adds it.
  yield* Effect.addFinalizer(() => (unheard === undefined ? Effect.void : Effect.die(unheard)))
  const fork = yield* FiberSet.makeRuntime()
  cluster.onFailure = (group, member) => {
    if (assertionIn(group.failure) !== undefined) fork(endTest(group, member, test))
  }
  yield* noteTest
  return noteTest
})
