import { memory } from "../conformance/memoryTarget.ts"
import { conformanceUnderWakeUp } from "./support.ts"

conformanceUnderWakeUp("in memory", memory)
