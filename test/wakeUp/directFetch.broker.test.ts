import { DirectFetch } from "@effect-sarama/fetch"
import { brokers } from "@effect-sarama/tools/testBroker"
import { broker } from "../conformance/brokerTarget.ts"
import { sleeping } from "./sleeping.ts"
import { conformanceUnderWakeUp } from "./support.ts"

const direct = { ...broker, layer: DirectFetch.layer({ brokers }) }

sleeping("on DirectFetch", direct)
conformanceUnderWakeUp("on DirectFetch", direct)
