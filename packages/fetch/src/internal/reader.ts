/** Makes a Reader: reaches the cluster, then hands over to the Router. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Settings } from "@effect-sarama/core/Connection"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import type { Io, Port } from "@effect-sarama/core/Port"
import * as Effect from "effect/Effect"
import type { Failure } from "./failures.ts"
import { type Address, addressLabel, Link } from "./link.ts"
import { Metadata } from "./metadata.ts"
import { backoffMs, Router } from "./router.ts"
import * as Runtime from "./runtime.ts"
import { checkSasl, saslOptions, tlsOptions } from "./security.ts"
import { tuning } from "./tuning.ts"

const metadataTimeoutMs = 5000
/** A broker that hangs up this often in the same suspicious way is taken to mean it. */
const suspicionsBelieved = 4

/** Asks every seed at once, so that a silent one holds nothing up, and keeps the first that answers. */
const reach = (settings: Settings, open: (address: Address) => Link): Io<Metadata> =>
  Effect.suspend(() => {
    let last: KafkaError.KafkaError | undefined
    const trySeed = Effect.fnUntraced(function* (_seed: Address, index: number) {
      const seeds = [...settings.brokers.slice(index), ...settings.brokers.slice(0, index)]
      for (let failures = 0, suspicions = 0; ; failures++) {
        const metadata = new Metadata(seeds, open)
        const failure = yield* Effect.callback<Failure | undefined>((resume) => {
          const done = (result?: Failure): void => resume(Effect.succeed(result))
          metadata.refresh([], false, () => done(), done)
          return Effect.sync(() => metadata.close())
        })
        if (failure === undefined) return metadata
        last = failure.error
        suspicions = last.isRetryable ? 0 : suspicions + 1
        if (failure.lasting || suspicions === suspicionsBelieved) return yield* last
        yield* Effect.sleep(backoffMs(failures + 2))
      }
    })
    const unreachable = (): KafkaError.KafkaError =>
      last !== undefined && !last.isRetryable
        ? last
        : KafkaError.make({
            _tag: "Unreachable",
            message: `No broker of ${settings.brokers.map(addressLabel).join(", ")} answered within ${settings.connectTimeoutMs} ms. ${last === undefined ? "" : `${last.message} `}Check the brokers option, or raise connectTimeout.`
          })
    return Effect.timeoutOrElse(Effect.raceAllFirst(settings.brokers.map(trySeed)), {
      duration: settings.connectTimeoutMs,
      orElse: () => Effect.fail(unreachable())
    })
  })

/** Checks that the settings can be honoured, and gives the maker of Readers. */
export const make = (settings: Settings): Io<Port["reader"]> =>
  Check.run(() => {
    const tuned = tuning(settings)
    const tls = tlsOptions(settings)
    checkSasl(settings)
    return Effect.fnUntraced(function* (options) {
      const runtime = yield* Runtime.make
      const shared = {
        ...tls,
        ...(yield* saslOptions(settings, runtime)),
        ...(tuned.keepAlive ? { keepAlive: {} } : {}),
        connectTimeout: tuned.setupTimeoutMs
      }
      const opener = (timeoutMs: number) => (address: Address) =>
        new Link(address, settings.clientId, { ...shared, requestTimeout: Math.min(timeoutMs, Check.maxInt32) })
      const metadata = yield* Effect.acquireRelease(
        reach(settings, opener(Math.min(metadataTimeoutMs, tuned.requestTimeoutMs))),
        (reached) => Effect.sync(() => reached.close()),
        { interruptible: true }
      )
      const router = yield* Effect.acquireRelease(
        Effect.sync(
          () => new Router(options, tuned, runtime, metadata, opener(tuned.requestTimeoutMs + options.maxWaitMs))
        ),
        (made) => Effect.sync(() => made.close())
      )
      return { read: (of, from, receiver) => router.read(of, from.offset, receiver) }
    })
  })
