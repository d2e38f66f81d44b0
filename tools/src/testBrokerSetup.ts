import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Scope from "effect/Scope"
import type { TestProject } from "vitest/node"
import { startCluster } from "./broker.ts"

/** Vitest's global set-up: starts the shared broker, unless TEST_KAFKA_BROKERS names a running one. */
export const setup = async (project: TestProject): Promise<() => Promise<void>> => {
  const scope = Scope.makeUnsafe()
  const close = Scope.close(scope, Exit.void)
  const brokers =
    process.env.TEST_KAFKA_BROKERS?.match(/[^\s,]+/g) ??
    (await startCluster().pipe(
      Effect.map((cluster) => cluster.brokers),
      Scope.provide(scope),
      Effect.onError(() => close),
      Effect.runPromise
    ))
  project.provide("brokers", [...brokers])
  return () => Effect.runPromise(close)
}
