import { broker } from "./conformance/brokerTarget.ts"
import { consumerConformance } from "./conformance/consumer.ts"

consumerConformance("on a broker", broker)
