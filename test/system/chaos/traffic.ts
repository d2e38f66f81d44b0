/** A producer that runs throughout, in busy and quiet spells so that partitions sleep and wake. */
import { Admin, type KafkaError, Producer } from "@effect-sarama/core"
import type { History } from "@effect-sarama/testing"
import { Effect, Fiber, Random } from "effect"
import { groups, topic } from "./groups.ts"
import { until } from "./waiting.ts"

const keys = 200

export const makeTraffic = Effect.gen(function* () {
  const admin = yield* Admin.make
  const producer = yield* Producer.make({ deliveryTimeout: "2 minutes", compression: "lz4" })
  const produced: Array<History.Produced> = []
  let partitions = 6
  yield* admin.ensureTopic({ name: topic, partitions })

  const send = Effect.fnUntraced(function* (records: ReadonlyArray<{ key: string; partition?: number }>) {
    const places = yield* producer.sendAll(records.map((record) => ({ ...record, topic, value: "order" })))
    produced.push(...places.map((place, index) => ({ ...place, key: records[index]!.key })))
    return places
  }, Effect.uninterruptible)

  const spell = Effect.fnUntraced(function* (messages: number, gapMs: number) {
    const sends: Array<Fiber.Fiber<unknown, KafkaError.KafkaError>> = []
    for (let left = yield* Random.nextIntBetween(2000, 6000); left > 0; left -= gapMs) {
      const picks = yield* Effect.replicateEffect(Random.nextIntBetween(1, keys), messages)
      // Not awaited yet, so that one partition without a leader does not silence the others.
      sends.push(yield* Effect.forkChild(send(picks.map((pick) => ({ key: `key-${pick}` })))))
      yield* Effect.sleep(gapMs)
    }
    yield* Fiber.joinAll(sends)
  })

  return {
    produced,
    run: Effect.forever(Effect.andThen(spell(10, 100), spell(1, 500))),
    grow: Effect.suspend(() => admin.growTopic(topic, ++partitions)),
    /** Writes to every partition, and waits until every group has committed past that. */
    caughtUp: Effect.fnUntraced(function* (describe: () => string) {
      const probes = yield* send(Array.from({ length: partitions }, (_, partition) => ({ key: "probe", partition })))
      for (const { groupId } of groups.map((group) => group.options)) {
        let behind = probes
        const look = Effect.map(admin.committedOffsets(groupId), (commits) => {
          behind = probes.filter((probe) =>
            commits.every(({ offset, partition }) => partition !== probe.partition || offset <= probe.offset)
          )
          return behind.length === 0
        })
        const listed = () => behind.map(({ offset, partition }) => `${partition}@${offset}`).join(" ")
        yield* until(look, () => `group ${groupId} has not committed past ${listed()}:\n${describe()}`)
      }
    }),
    committed: admin.committedOffsets
  }
})

export type Traffic = Effect.Success<typeof makeTraffic>
