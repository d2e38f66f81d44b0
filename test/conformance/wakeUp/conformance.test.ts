import { memory } from "../../support/memoryTarget.ts"
import { conformanceUnderWakeUp } from "./support.ts"

conformanceUnderWakeUp("in memory", memory)
