export * from "@effect-sarama/consumer"
