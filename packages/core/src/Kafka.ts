import * as Context from "effect/Context"
import type { Port } from "./Port.ts"

/** The cluster that groups, producers and admin clients talk to. */
export class Kafka extends Context.Service<Kafka, Port>()("@effect-sarama/core/Kafka") {}
