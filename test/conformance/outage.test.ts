import { TestKafka } from "@effect-sarama/testing"
import { testsOn } from "../support/harness.ts"
import { memory } from "../support/memoryTarget.ts"
import { liveThrough } from "./outage.ts"

const layer = TestKafka.layer({
  consumerSessionTimeout: "6 seconds",
  minSessionTimeout: "1 second",
  connectTimeout: "5 seconds"
})

testsOn({ ...memory, layer }).test("members live through an outage in memory", 1, function* (world) {
  yield* liveThrough(world, {
    down: TestKafka.TestKafka.use((kafka) => kafka.down),
    up: TestKafka.TestKafka.use((kafka) => kafka.up)
  })
})
