import { directFetch } from "./conformance/brokerTarget.ts"
import { consumerConformance } from "./conformance/consumer.ts"

consumerConformance("on DirectFetch", directFetch)
