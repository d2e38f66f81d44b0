import { directFetch } from "../support/brokerTarget.ts"
import { consumerConformance } from "./consumer.ts"

consumerConformance("on DirectFetch", directFetch)
