/** How a client reaches the cluster. Nothing in this folder knows what the client does there. */
import type { Settings } from "@effect-sarama/core/Connection"
import { backoffMs } from "@effect-sarama/core/internal/shared/backoff"
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Login } from "@effect-sarama/core/internal/shared/login"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type * as Port from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import * as FiberSet from "effect/FiberSet"
import { addressLabel, type Client } from "./connection.ts"
import { Metadata } from "./metadata.ts"
import * as Sasl from "./sasl.ts"
import * as Tls from "./tls.ts"
import * as Tuning from "./tuning.ts"

/** A cluster that has answered. */
export interface Cluster {
  readonly client: Client
  readonly metadata: Metadata
}

const bootstrap = ({ brokers, connectTimeoutMs }: Settings, metadata: Metadata): Port.Io<void> => {
  const attempt = (failures: number): Port.Io<unknown> =>
    Effect.catch(metadata.refresh([], false), (error) =>
      error.isRetryable ? Effect.delay(attempt(failures + 1), backoffMs(failures + 2)) : Effect.fail(error)
    )
  const unreachable = (): KafkaError.KafkaError => {
    const { lastError } = metadata
    if (KafkaError.isKafkaError(lastError?.cause)) return lastError.cause
    const message = `No broker of ${brokers.map(addressLabel).join(", ")} answered within ${connectTimeoutMs} ms. ${lastError === undefined ? "" : `${lastError.message} `}Check the brokers option, or raise connectTimeout.`
    return KafkaError.make({ _tag: "Unreachable", message })
  }
  return Effect.asVoid(
    Effect.timeoutOrElse(attempt(0), { duration: connectTimeoutMs, orElse: () => Effect.fail(unreachable()) })
  )
}

/** Checks that the settings can be honoured, and gives the way to connect. */
export const make = (settings: Settings, login: Login): Port.Io<Port.Client<Cluster>> =>
  Check.run(() => {
    const tuning = Tuning.make(settings)
    const openSocket = Tls.opener(settings, tuning.keepAlive)
    Sasl.check(settings)
    return Effect.gen(function* () {
      const run = yield* FiberSet.makeRuntimePromise()
      const token = login.token && (() => run(login.token!))
      const client: Client = { settings, tuning, openSocket, login, token, maxVersions: new Map() }
      const metadata = new Metadata(client)
      yield* Effect.addFinalizer(() => Effect.sync(() => metadata.close()))
      yield* bootstrap(settings, metadata)
      return { client, metadata }
    })
  })
