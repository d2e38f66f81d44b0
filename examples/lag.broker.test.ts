import { Kafka } from "@effect-sarama/core"
import { runTool } from "@effect-sarama/tools/broker"
import { brokers } from "@effect-sarama/tools/testBroker"
import { describe, expect } from "@effect/vitest"
import { Effect } from "effect"
import { execFile } from "node:child_process"
import { promisify } from "node:util"
import { filledTopic, joinedMember, protocols, testOn, unique } from "../test/support/clients.ts"

const test = testOn(Kafka.layer({ brokers }))

const lag = (groupId: string) =>
  promisify(execFile)(process.execPath, [`${import.meta.dirname}/lag.ts`, groupId], {
    env: { ...process.env, KAFKA_BROKERS: brokers.join() }
  })

const official = (groupId: string) =>
  runTool("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", [
    "--describe",
    `--bootstrap-server=${brokers.join()}`,
    `--group=${groupId}`
  ])

const rows = (output: string) =>
  output
    .slice(output.indexOf("GROUP"))
    .trim()
    .split("\n")
    .map((line) => line.trim().split(/\s+/).join(" "))
    .toSorted()

describe.concurrent("lag.ts", () => {
  for (const protocol of [protocols.eager, protocols["KIP-848"]]) {
    test(`prints the table of kafka-consumer-groups (${protocol.name})`, () =>
      Effect.gen(function* () {
        const [held, unowned] = [yield* filledTopic(5, 2), yield* filledTopic(3)]
        const groupId = unique("group")
        const member = yield* joinedMember(groupId, [held], { protocol })
        yield* member.commit([held, unowned].map((topic) => ({ topic, partition: 0, offset: 2, metadata: "" })))
        const { stdout } = yield* Effect.promise(() => lag(groupId))
        expect(rows(stdout)).toHaveLength(4)
        expect(rows(stdout)).toEqual(rows(yield* official(groupId)))
      }))
  }

  test("fails for a group that does not exist", () =>
    Effect.promise(() =>
      expect(lag(unique("group"))).rejects.toMatchObject({ code: 1, stderr: expect.stringContaining("no group") })
    ))
})
