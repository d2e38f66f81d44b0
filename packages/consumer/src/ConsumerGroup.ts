import type { Kafka } from "@effect-sarama/core/Kafka"
import type { KafkaError } from "@effect-sarama/core/KafkaError"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { Consumers, type Launched } from "./Consumers.ts"
import type { Handler } from "./Handler.ts"
import * as Group from "./internal/member/group.ts"
import { launcherOf } from "./internal/member/launcher.ts"
import type { Options, Topics } from "./internal/member/options.ts"

/** One member of a consumer group. */
export type { ConsumerGroup } from "./internal/member/group.ts"
/** Settings of a member, and what it subscribes to. */
export type {
  ClassicOptions,
  CommonOptions,
  ConsumerProtocolOptions,
  Options,
  Topics
} from "./internal/member/options.ts"
/** Where to read when there is no usable offset. */
export type { OffsetPolicy } from "./internal/partition/fetchSettings.ts"

/** Makes a member, which joins when `consume` is called; closing its Scope stops it cleanly. */
export const make: (options: Options) => Effect.Effect<Group.ConsumerGroup, KafkaError, Kafka | Scope.Scope> =
  Group.make

/** A Layer that runs one member under `Consumers.launch`, which fails when the member does. */
export const serve = <E, R>(
  options: Options & { readonly topics: Topics },
  handler: Handler<E, R>
): Layer.Layer<never, E | KafkaError, Launched<E | KafkaError> | Kafka | R> =>
  Layer.effectDiscard(
    Effect.gen(function* () {
      const { topics, ...groupOptions } = options
      const launch = launcherOf(yield* Consumers)
      const group = yield* make(groupOptions)
      yield* launch(group, group.consume(topics, handler))
    })
  ) as Layer.Layer<never, E | KafkaError, Launched<E | KafkaError> | Kafka | R>
