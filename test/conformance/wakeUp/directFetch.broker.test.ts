import { directFetch } from "../../support/brokerTarget.ts"
import { sleeping } from "./sleeping.ts"
import { conformanceUnderWakeUp } from "./support.ts"

sleeping("on DirectFetch", directFetch)
conformanceUnderWakeUp("on DirectFetch", directFetch)
