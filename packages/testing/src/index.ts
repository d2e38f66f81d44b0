export * as History from "./History.ts"
export * as Simulation from "./Simulation.ts"
export * as TestKafka from "./TestKafka.ts"
