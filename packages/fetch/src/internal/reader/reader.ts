/** Makes a Reader: reaches the cluster, then hands over to the Router. */
import type * as Port from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import * as FiberSet from "effect/FiberSet"
import type { Cluster } from "../cluster/cluster.ts"
import { Router } from "./router.ts"

/** The maker of Readers, each of which connects for itself. */
export const make = (connect: Port.Client<Cluster>): Port.Port["reader"] =>
  Effect.fnUntraced(function* (options) {
    const cluster = yield* connect
    const router = new Router(options, cluster, yield* FiberSet.makeRuntime())
    yield* Effect.addFinalizer(() => Effect.sync(() => router.close()))
    return { read: (of, from, receiver) => router.read(of, from, receiver) }
  })
