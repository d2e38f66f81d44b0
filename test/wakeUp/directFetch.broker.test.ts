import { directFetch } from "../conformance/brokerTarget.ts"
import { sleeping } from "./sleeping.ts"
import { conformanceUnderWakeUp } from "./support.ts"

sleeping("on DirectFetch", directFetch)
conformanceUnderWakeUp("on DirectFetch", directFetch)
