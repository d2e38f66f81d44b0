export * from "@effect-sarama/testing"
