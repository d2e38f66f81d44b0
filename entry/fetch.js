export * from "@effect-sarama/fetch"
