import { broker } from "../conformance/brokerTarget.ts"
import { sleeping } from "./sleeping.ts"

sleeping("on a broker", broker)
