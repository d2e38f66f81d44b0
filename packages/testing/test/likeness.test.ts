import { TestKafka } from "@effect-sarama/testing"
import { describe } from "@effect/vitest"
import { behavesLikeKafka } from "./likeness.ts"

describe.concurrent("TestKafka", () => behavesLikeKafka(TestKafka.layer()))
