import { broker } from "../../support/brokerTarget.ts"
import { conformanceUnderWakeUp } from "./support.ts"

conformanceUnderWakeUp("on a broker", broker)
