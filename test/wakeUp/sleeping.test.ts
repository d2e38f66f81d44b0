import { memory } from "../conformance/memoryTarget.ts"
import { sleeping } from "./sleeping.ts"

sleeping("in memory", memory)
