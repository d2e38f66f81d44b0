import { Kafka } from "@effect-sarama/core"
import { TestKafka } from "@effect-sarama/testing"
import { brokers } from "@effect-sarama/tools/testBroker"
import { describe, expect, it } from "@effect/vitest"
import * as Effect from "effect/Effect"
import { createHash, randomUUID } from "node:crypto"
import { openAdmin, openProducer, record } from "./clients.ts"
import { behavesLikeKafka } from "./likeness.ts"

describe.concurrent("a real broker", () => {
  behavesLikeKafka(Kafka.layer({ brokers }))

  it.live.each(["murmur2", "fnv1a", "crc32"] as const)("%s puts each key where TestKafka does", (partitioner) =>
    Effect.gen(function* () {
      const name = `keys-${randomUUID()}`
      // Every length from 0 to 31, with high bits set; CRC32 sends the empty key anywhere.
      const keys = Array.from({ length: 320 }, (_, index) =>
        createHash("sha256")
          .update(String(index))
          .digest()
          .subarray(0, index % 32)
      ).filter((key) => key.length > 0 || partitioner !== "crc32")
      const place = Effect.gen(function* () {
        yield* (yield* openAdmin).createTopic({ name, partitions: 7 })
        return yield* (yield* openProducer({ partitioner })).send(keys.map((key) => record(name, "", { key })))
      }).pipe(Effect.scoped)
      const real = yield* Effect.provide(place, Kafka.layer({ brokers }))
      expect(yield* Effect.provide(place, TestKafka.layer())).toEqual(real)
    })
  )
})
