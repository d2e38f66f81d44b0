export * as TestKafka from "./TestKafka.ts"
