import { inject } from "vitest"
import { isAtLeast, kafkaVersion } from "../setup/kafkaVersion.ts"

declare module "vitest" {
  interface ProvidedContext {
    brokers?: Array<string>
  }
}

const provided = inject("brokers")
if (provided === undefined) throw new Error("Only a test file named *.broker.test.ts has the shared broker.")

/** The address of the broker that all `*.broker.test.ts` files share, as a list of host:port. */
export const brokers: ReadonlyArray<string> = provided

/** The version of Kafka that brought each feature which an old broker lacks. */
const since = { "topic ids": "3.1", "KIP-848": "4.0" }

/** Something that not every supported broker has. */
export type Feature = keyof typeof since

/** What the shared broker lacks, going by `KAFKA_VERSION`. */
export const lacks: ReadonlyArray<Feature> = (Object.keys(since) as Array<Feature>).filter(
  (feature) => !isAtLeast(kafkaVersion(), since[feature])
)
