import { consumerConformance } from "./consumer.ts"
import { memory } from "../support/memoryTarget.ts"

consumerConformance("in memory", memory)
