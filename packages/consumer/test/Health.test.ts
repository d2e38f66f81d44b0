import { ConsumerGroup, Consumers, Handler, Health } from "@effect-sarama/consumer"
import { TestKafka } from "@effect-sarama/testing"
import { describe, expect, it } from "@effect/vitest"
import { Deferred, Effect, Latch, Layer, type Scope } from "effect"
import { HttpEffect, HttpRouter } from "effect/http"
import { until } from "../../../test/support/harness.ts"

const Cluster = TestKafka.layer({ topics: { orders: 1 } })
const idle = Handler.eachMessage(() => Effect.void)
const member = (groupId: string, handler = idle, options: Partial<ConsumerGroup.Options> = {}) =>
  ConsumerGroup.serve({ groupId, topics: ["orders"], ...options }, handler)

/** Launches the probes beside the members, and gives a way to call them. */
const launch = Effect.fnUntraced(function* <E, R>(members: Layer.Layer<never, E, R>, options?: Health.Options) {
  const router = yield* HttpRouter.make
  const built = yield* Deferred.make<void>()
  const Probes = Health.layer(options).pipe(
    Layer.provide(Layer.succeed(HttpRouter.HttpRouter, router)),
    Layer.tap(() => Deferred.succeed(built, undefined))
  )
  yield* Effect.forkScoped(Consumers.launch(Layer.merge(Probes, members)))
  yield* Deferred.await(built)
  const respond = HttpEffect.toWebHandler(router.asHttpEffect())
  const get = (path: string) => Effect.promise(() => respond(new Request(`http://localhost${path}`)))
  const status = (path: string) => Effect.map(get(path), (response) => response.status)
  const reaches = (path: string, code: number) =>
    until(
      `${path} at ${code}`,
      Effect.map(status(path), (now) => now === code)
    )
  return { get, status, reaches }
})

const test = (
  name: string,
  body: (kafka: TestKafka.Service) => Generator<Effect.Effect<any, any, Layer.Success<typeof Cluster> | Scope.Scope>>
) =>
  it.live(name, () =>
    TestKafka.TestKafka.use((kafka) => Effect.scoped(Effect.gen(() => body(kafka)))).pipe(Effect.provide(Cluster))
  )

describe.concurrent("Health.layer", () => {
  test("is live but not ready with no member, on the paths that it is given", function* () {
    const { status } = yield* launch(Layer.empty, { live: "/healthz", ready: "/health/ready" })
    expect(yield* Effect.forEach(["/healthz", "/health/ready", "/live"], status)).toEqual([200, 503, 404])
  })

  test("is ready once its members have joined, and stays live through an outage", function* (kafka) {
    const { get, reaches, status } = yield* launch(Layer.merge(member("a"), member("b")))
    yield* Effect.all([kafka.awaitStable("a", { members: 1 }), kafka.awaitStable("b", { members: 1 })])
    yield* reaches("/ready", 200)

    yield* kafka.down
    yield* reaches("/ready", 503)
    expect(yield* status("/live")).toBe(200)
    const response = yield* get("/ready")
    expect(yield* Effect.promise(() => response.json())).toContainEqual(
      expect.objectContaining({ state: "disconnected", claims: [expect.objectContaining({ topic: "orders" })] })
    )

    yield* kafka.up
    yield* reaches("/ready", 200)
  })

  test("is not live while a stalled handler will not stop", function* (kafka) {
    const release = yield* Latch.make()
    const stuck = Handler.eachMessage(() => Effect.uninterruptible(release.await))
    const { reaches } = yield* launch(member("a", stuck, { stallTimeout: 100 }))
    yield* Effect.addFinalizer(() => release.open)
    yield* reaches("/live", 200)
    yield* kafka.produce("orders", [{ value: "1" }])
    yield* reaches("/live", 503)
  })

  it.effect.each([
    ["live", { live: "live" }],
    ["ready", { ready: "/:any" }],
    ["ready", { live: "/ready" }],
    ["liveness", { liveness: "/live" }]
  ] as const)("refuses a wrong %s: %j", ([field, options]) =>
    Consumers.launch(Layer.provide(Health.layer(options as Health.Options), HttpRouter.layer)).pipe(
      Effect.flip,
      Effect.map((error) => expect(error.reason).toMatchObject({ _tag: "InvalidConfig", field }))
    )
  )
})
