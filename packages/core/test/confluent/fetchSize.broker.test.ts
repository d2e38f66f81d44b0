import { Connection, Producer } from "@effect-sarama/core"
import { brokers } from "@effect-sarama/tools/testBroker"
import { describe, expect } from "@effect/vitest"
import { Effect } from "effect"
import { broker } from "../../../../test/support/brokerTarget.ts"
import { range, testsOn, until } from "../../../../test/support/harness.ts"
import * as Admin from "../../src/internal/confluent/admin/admin.ts"
import { load } from "../../src/internal/confluent/native/binding.ts"
import * as Reader from "../../src/internal/confluent/reader/reader.ts"
import * as Login from "../../src/internal/shared/login.ts"

const { test } = testsOn(broker)
const maxBufferBytes = 2 ** 20

/** A Reader, and the `fetch.max.bytes` of each native client that it makes. */
const watchedReader = Effect.gen(function* () {
  const real = yield* load
  const sizes: Array<number> = []
  const KafkaConsumer = new Proxy(real.KafkaConsumer, {
    construct: (target, args: ConstructorParameters<typeof real.KafkaConsumer>) => {
      sizes.push(Number(args[0]["fetch.max.bytes"]))
      return new target(...args)
    }
  })
  const settings = yield* Connection.resolve({ brokers })
  const driver = { binding: real, settings, login: Login.make(settings), log: () => {} }
  const reader = yield* Reader.make({ ...driver, binding: { ...real, KafkaConsumer } }, Admin.make(driver), {
    isolation: "read_committed",
    maxWaitMs: 100,
    minBytes: 1,
    partitionFetchBytes: 2 ** 20,
    maxBufferBytes
  })
  return { reader, sizes }
})

describe("the size of fetches", () => {
  test("starts small, grows for plain messages and shrinks for compressed ones, with no gap", 1, function* (world) {
    const { reader, sizes } = yield* watchedReader
    const offsets: Array<number> = []
    yield* Effect.forkScoped(
      reader.read(
        world.at(0),
        { offset: 0 },
        {
          deliver: (batch) => {
            offsets.push(...Effect.runSync(batch.messages).map(({ offset }) => offset))
          }
        }
      )
    )
    let sent = 0
    const sendUntilClient = (count: number, producer: Producer.Service, bytes: number) =>
      until(
        `client ${count}`,
        Effect.map(
          producer.send({ topic: world.topic, value: Buffer.alloc(bytes) }),
          () => (sent++, sizes.length >= count)
        )
      )
    yield* sendUntilClient(2, world.producer, 20_000)
    yield* sendUntilClient(3, yield* Producer.make({ compression: "zstd" }), 500_000)
    yield* until("the last message", () => offsets.length >= sent)

    expect(offsets).toEqual(range(sent))
    expect(sizes.slice(0, 2)).toEqual([maxBufferBytes / 1024, maxBufferBytes / 4])
    expect(sizes[2]).toBeLessThan(maxBufferBytes / 8)
  })
})
