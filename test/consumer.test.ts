import { consumerConformance } from "./conformance/consumer.ts"
import { memory } from "./conformance/memoryTarget.ts"

consumerConformance("in memory", memory)
