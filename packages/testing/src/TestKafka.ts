/** A Kafka cluster in memory, on which the production groups, producers and admin clients run unchanged. */
import * as Check from "@effect-sarama/core/internal/shared/check"
import { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import * as Context from "effect/Context"
import type * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { portOf } from "./internal/clients/port.ts"
import { Cluster, defaults } from "./internal/cluster/cluster.ts"
import { topicsOf } from "./internal/cluster/topics.ts"
import * as Assertions from "./internal/controls/assertions.ts"
import * as Controls from "./internal/controls/controls.ts"
import type { Service } from "./internal/controls/service.ts"
import * as Runtime from "./internal/runtime.ts"

/** The controls, and what they take and give. */
export type {
  Assignment,
  ConsumeAllOptions,
  FailOptions,
  RequestCounts,
  RequestKind,
  Service,
  StandIn,
  TestRecord
} from "./internal/controls/service.ts"

/** The controls of the cluster that `layer` provides. */
export class TestKafka extends Context.Service<TestKafka, Service>()(
  "@effect-sarama/testing/TestKafka (provide it with TestKafka.layer)"
) {}

/** Settings of a cluster. */
export interface Options {
  /** The topics that exist from the start, each with its number of partitions. */
  readonly topics?: Readonly<Record<string, number>> | undefined
  /** How long a client made during an outage waits for its end; 30 seconds by default. */
  readonly connectTimeout?: Duration.Input | undefined
  /** The session timeout under KIP-848, which the broker sets; 45 seconds by default. */
  readonly consumerSessionTimeout?: Duration.Input | undefined
  /** The shortest `sessionTimeout` that a member may ask for; 6 seconds by default, as on a broker. */
  readonly minSessionTimeout?: Duration.Input | undefined
  /** How long, in real time, a wait gives a member to turn up before it fails; 1 second by default. */
  readonly patience?: Duration.Input | undefined
}

const build = (runtime: Runtime.Runtime, options: Options): Cluster => {
  const durations = ["connectTimeout", "consumerSessionTimeout", "minSessionTimeout", "patience"] as const
  Check.options("TestKafka options", options, ["topics", ...durations])
  const settings = { ...defaults }
  for (const name of durations) {
    const max = name === "patience" ? Infinity : undefined
    settings[`${name}Ms`] = Check.millis(name, options[name] ?? defaults[`${name}Ms`], 1, max)
  }
  const cluster = new Cluster(runtime, settings)
  for (const [name, partitions] of topicsOf(options.topics ?? {})) cluster.topics.create({ name, partitions })
  return cluster
}

const make = (options: Options): Effect.Effect<Context.Context<Kafka | TestKafka>, KafkaError, Scope.Scope> =>
  Effect.gen(function* () {
    const runtime = yield* Runtime.make
    const cluster = yield* Check.run(() => build(runtime, options))
    const noteTest = yield* Assertions.watch(cluster)
    const controls = Controls.make(cluster)
    // Merged layers are built in fibers of their own; then the test is known by its records.
    const produce: Service["produce"] = (...args) => Effect.andThen(noteTest, controls.produce(...args))
    return Context.make(Kafka, portOf(cluster)).pipe(Context.add(TestKafka, { ...controls, produce }))
  })

/** Provides `Kafka` and `TestKafka` for a new cluster, which keeps time by the Clock that the layer is built with. */
export const layer = (options: Options = {}): Layer.Layer<Kafka | TestKafka, KafkaError> =>
  Layer.effectContext(make(options))
