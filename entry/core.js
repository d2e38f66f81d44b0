export * from "@effect-sarama/core"
