import { Kafka } from "@effect-sarama/core"
import * as DirectFetch from "@effect-sarama/fetch/DirectFetch"
import { brokers, lacks } from "@effect-sarama/tools/testBroker"
import { describe } from "@effect/vitest"
import { adminSuite } from "./admin.ts"
import { producerSuite } from "./producer.ts"
import { readerSuite } from "./reader.ts"

describe("Kafka.layer", () => {
  for (const suite of [producerSuite, adminSuite, readerSuite]) suite(Kafka.layer({ brokers }), lacks)
})

describe("DirectFetch.layer", () => readerSuite(DirectFetch.layer({ brokers }), lacks))
