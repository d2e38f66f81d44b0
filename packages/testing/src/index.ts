export * as History from "./History.ts"
export * as TestKafka from "./TestKafka.ts"
