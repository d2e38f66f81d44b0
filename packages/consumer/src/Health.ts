/** Liveness and readiness probes for the members that `ConsumerGroup.serve` has started. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import * as Effect from "effect/Effect"
import * as HttpRouter from "effect/http/HttpRouter"
import * as HttpServerResponse from "effect/http/HttpServerResponse"
import type * as Layer from "effect/Layer"
import { Consumers } from "./Consumers.ts"
import type { Status } from "./Status.ts"

/** The paths of the probes. */
export interface Options {
  /** `"/live"` by default. */
  readonly live?: `/${string}` | undefined
  /** `"/ready"` by default. */
  readonly ready?: `/${string}` | undefined
}

// A restart mends no outage, so only a stall fails liveness.
const isLive = (members: ReadonlyArray<Status>): boolean =>
  members.every(({ claims }) => claims.every(({ state }) => state !== "stalled"))

const isReady = (members: ReadonlyArray<Status>): boolean =>
  members.length > 0 && members.every(({ state }) => state === "running" || state === "rebalancing")

const pathsOf = (options: Options) => {
  Check.options("Health options", options, ["live", "ready"])
  const { live = "/live", ready = "/ready" } = options
  for (const [field, path] of Object.entries({ live, ready })) {
    if (typeof path === "string" && /^\/[\w./~-]*$/.test(path)) continue
    throw Check.expected(field, `a plain path that starts with "/"`, path)
  }
  if (live === ready) throw Check.invalid("ready", "must differ from live")
  return { live, ready }
}

/** Adds both probes to the `HttpRouter`; each answers 200 or 503, with every member's status as JSON. */
export const layer = (options: Options = {}): Layer.Layer<never, KafkaError, Consumers | HttpRouter.HttpRouter> =>
  HttpRouter.use(
    Effect.fnUntraced(function* (router) {
      const { live, ready } = yield* Check.run(() => pathsOf(options))
      const { groups } = yield* Consumers
      const probe = (isWell: typeof isLive) =>
        groups.pipe(
          Effect.flatMap(Effect.forEach((group) => group.status)),
          Effect.map((members) => HttpServerResponse.jsonUnsafe(members, { status: isWell(members) ? 200 : 503 }))
        )
      yield* router.add("GET", live, probe(isLive))
      yield* router.add("GET", ready, probe(isReady))
    })
  )
