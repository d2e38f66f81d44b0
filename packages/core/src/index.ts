export * as Kafka from "./Kafka.ts"
export * as KafkaError from "./KafkaError.ts"
export * as Message from "./Message.ts"
export * as Partition from "./Partition.ts"
