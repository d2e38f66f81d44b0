import { Kafka } from "@effect-sarama/core"
import * as DirectFetch from "@effect-sarama/fetch/DirectFetch"
import { afterAll, beforeAll, describe } from "@effect/vitest"
import { Effect, Exit, Scope } from "effect"
import { type SecuredBroker, startSecuredBroker } from "./securedBroker.ts"
import { securitySuite } from "./security.ts"

const scope = Scope.makeUnsafe()
let broker: SecuredBroker

beforeAll(async () => {
  broker = await Effect.runPromise(Scope.provide(startSecuredBroker, scope))
})
afterAll(() => Effect.runPromise(Scope.close(scope, Exit.void)))

describe.concurrent("Kafka.layer", () => securitySuite(Kafka.layer, () => broker))
describe.concurrent("DirectFetch.layer", () => securitySuite(DirectFetch.layer, () => broker))
