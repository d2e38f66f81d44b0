import { memory } from "../../support/memoryTarget.ts"
import { sleeping } from "./sleeping.ts"

sleeping("in memory", memory)
