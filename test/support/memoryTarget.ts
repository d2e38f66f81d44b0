import { TestKafka } from "@effect-sarama/testing"
import type { Target } from "./harness.ts"

/** The in-memory cluster, with the session timeout of the test broker. */
export const memory = {
  layer: TestKafka.layer({ consumerSessionTimeout: "6 seconds" }),
  evict: (groupId, memberId) => TestKafka.TestKafka.use((kafka) => kafka.evict(groupId, memberId))
} satisfies Target
