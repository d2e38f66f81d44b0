import { broker } from "../conformance/brokerTarget.ts"
import { conformanceUnderWakeUp } from "./support.ts"

conformanceUnderWakeUp("on a broker", broker)
