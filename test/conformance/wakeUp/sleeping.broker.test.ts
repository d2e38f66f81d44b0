import { broker } from "../../support/brokerTarget.ts"
import { sleeping } from "./sleeping.ts"

sleeping("on a broker", broker)
