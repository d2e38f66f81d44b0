import { TestKafka } from "@effect-sarama/testing"
import type { Target } from "./harness.ts"

/** The in-memory cluster, with the session timeouts of the test broker. */
export const memory = {
  layer: TestKafka.layer({ consumerSessionTimeout: "6 seconds", minSessionTimeout: "1 second" }),
  evict: (groupId, memberId) => TestKafka.TestKafka.use((kafka) => kafka.evict(groupId, memberId))
} satisfies Target

/** The in-memory cluster under a TestClock, with every timing at its default. */
export const virtual = { ...memory, layer: TestKafka.layer(), virtualTime: true } satisfies Target
