/** What becomes of raw librdkafka properties, which this client has to honour itself or refuse. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import type { Settings } from "@effect-sarama/core/Connection"

/** The raw properties that this client honours. */
export interface Tuning {
  /** How long a broker may send nothing once its answer is due. */
  readonly silenceMs: number
  /** An unused connection is closed after this, before a load balancer drops it without a word. */
  readonly idleMs: number
  readonly setupTimeoutMs: number
  readonly refreshIntervalMs: number
  readonly keepAlive: boolean
}

// Those that bear on connecting or fetching, besides the ones that `Kafka.layer` refuses itself.
const affectsReading =
  /^(enable\.)?(ssl|sasl|https|socket|fetch|receive|reconnect|connections|broker|api|plugin|test)[._]|^client\.(rack|dns)|^(topic\.)?metadata\./

/** Throws `InvalidConfig` for a property that affects reading and would otherwise be ignored. */
export const make = (settings: Settings): Tuning => {
  const left = new Map(Object.entries(settings.rdkafka))
  const take = (name: string): string | undefined => {
    const value = left.get(name)
    left.delete(name)
    return value?.toString().trim()
  }
  const integer = (name: string, fallback: number, min: number): number =>
    Check.integer(`rdkafka.${name}`, Number(take(name) ?? fallback), min)
  const flag = (name: string, fallback: boolean): boolean =>
    ["true", "1"].includes(Check.oneOf(`rdkafka.${name}`, take(name) ?? `${fallback}`, ["true", "false", "1", "0"]))

  const refreshIntervalMs = integer("topic.metadata.refresh.interval.ms", 60_000, -1)
  const result: Tuning = {
    silenceMs: integer("socket.timeout.ms", 8000, 10),
    idleMs: integer("connections.max.idle.ms", 180_000, 0),
    setupTimeoutMs: integer("socket.connection.setup.timeout.ms", 10_000, 1000),
    refreshIntervalMs: refreshIntervalMs > 0 ? refreshIntervalMs : Infinity,
    keepAlive: flag("socket.keepalive.enable", true)
  }
  const refused = [...left.keys()].find((name) => affectsReading.test(name))
  if (refused === undefined) return result
  throw Check.invalid(
    `rdkafka.${refused}`,
    "affects reading, and DirectFetch cannot honour it. Remove it, or use Kafka.layer"
  )
}
