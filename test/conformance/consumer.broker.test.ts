import { broker } from "../support/brokerTarget.ts"
import { consumerConformance } from "./consumer.ts"

consumerConformance("on a broker", broker)
