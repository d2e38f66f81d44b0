import * as TestKafka from "@effect-sarama/testing/TestKafka"
import { adminSuite } from "./admin.ts"
import { producerSuite } from "./producer.ts"
import { readerSuite } from "./reader.ts"

for (const suite of [producerSuite, adminSuite, readerSuite]) suite(TestKafka.layer())
