import { Admin, Kafka, Producer } from "@effect-sarama/core"
import { describe, expect } from "@effect/vitest"
import { Effect, Schedule } from "effect"
import {
  filledTopic,
  joinedMember,
  type KafkaLayer,
  newTopic,
  protocols,
  reasonOf,
  testOn,
  unique
} from "../support/clients.ts"

const port = Kafka.Kafka.use((kafka) => kafka.admin)

/** The consumer's suite checks that a protocol which the broker lacks is refused. */
export const adminSuite = (layer: KafkaLayer, lacks: ReadonlyArray<string> = []) => {
  const offered = Object.entries(protocols).filter(([name]) => !lacks.includes(name))
  const test = testOn(layer)

  describe.concurrent("Admin", () => {
    test("creates, grows and deletes a topic, each visibly when the call returns", () =>
      Effect.gen(function* () {
        const admin = yield* Admin.make
        const name = unique("topic")
        const count = (yield* port).partitionCount(name)
        const ensure = admin.ensureTopic({ name, partitions: 2 })
        expect((yield* Effect.all([ensure, ensure, ensure], { concurrency: 3 })).filter(Boolean)).toHaveLength(1)
        expect(yield* admin.ensureTopic({ name, partitions: 9 })).toBe(false)
        expect(yield* count).toBe(2)
        yield* admin.growTopic(name, 4)
        yield* admin.growTopic(name, 4)
        expect(yield* count).toBe(4)
        expect(yield* reasonOf(admin.growTopic(name, 3))).toMatchObject({ _tag: "InvalidConfig", field: "partitions" })
        yield* admin.deleteTopic(name)
        for (const gone of [count, admin.deleteTopic(name), admin.growTopic(name, 5)]) {
          expect(yield* reasonOf<unknown, never>(gone)).toMatchObject({ _tag: "UnknownTopic", topic: name })
        }
      }))

    test("lists topics, and describes one with its id, brokers and offsets", () =>
      Effect.gen(function* () {
        const admin = yield* Admin.make
        const name = yield* filledTopic(5, 2)
        yield* admin.deleteRecords([{ topic: name, partition: 0, offset: 2 }])
        yield* admin.resetOffsets(unique("group"), name, "latest")
        const names = yield* admin.listTopics
        expect(names).toContain(name)
        expect(names).not.toContain("__consumer_offsets")
        expect(names).toEqual(names.toSorted())
        const described = yield* admin.describeTopic(name)
        const brokers = { leader: 1, replicas: [1], inSyncReplicas: [1] }
        expect(described).toStrictEqual({
          name,
          id: expect.stringMatching(/^[\w-]{22}$/),
          partitions: [
            { partition: 0, ...brokers, start: 2, end: 5 },
            { partition: 1, ...brokers, start: 0, end: 0 }
          ]
        })
        yield* admin.deleteTopic(name)
        expect(yield* admin.listTopics).not.toContain(name)
        expect(yield* reasonOf(admin.describeTopic(name))).toMatchObject({ _tag: "UnknownTopic", topic: name })
        yield* admin.ensureTopic({ name, partitions: 1 })
        expect((yield* admin.describeTopic(name)).id).not.toBe(described.id)
      }))

    test("names the first of many topics that is missing", () =>
      Effect.gen(function* () {
        const admin = yield* port
        const topics = [yield* newTopic(), yield* newTopic()]
        yield* admin.requireTopics([...topics, ...topics])
        const missing = unique("topic")
        const reason = yield* reasonOf(admin.requireTopics([...topics, missing, unique("topic")]))
        expect(reason).toMatchObject({ _tag: "UnknownTopic", topic: missing })
      }))

    test("deletes records, but not past the end of the log", () =>
      Effect.gen(function* () {
        const admin = yield* Admin.make
        const of = { topic: yield* filledTopic(5), partition: 0 }
        yield* admin.deleteRecords([{ ...of, offset: 3 }])
        yield* admin.deleteRecords([{ ...of, offset: 1 }])
        expect(yield* reasonOf(admin.deleteRecords([{ ...of, offset: 6 }]))).toMatchObject({
          _tag: "OutOfRange",
          ...of
        })
        expect(yield* (yield* port).listOffsets([of], "earliest", "read_committed")).toEqual([{ ...of, offset: 3 }])
      }))

    test("resets offsets to any position", () =>
      Effect.gen(function* () {
        const admin = yield* Admin.make
        const topic = yield* newTopic(2)
        const groupId = unique("group")
        const now = Date.now()
        yield* (yield* Producer.make()).sendAll(
          [30, 20, 10].map((age) => ({ topic, partition: 0, value: "", timestamp: now - age }))
        )
        expect(yield* admin.committedOffsets(groupId)).toEqual([])
        const first = [{ topic, partition: 0 }]
        for (const [target, position, expected] of [
          [topic, "latest", 3],
          [topic, { timestamp: now - 25 }, 1],
          [topic, { timestamp: now }, 3],
          [first, 2, 2],
          [first, "earliest", 0]
        ] as const) {
          expect((yield* admin.resetOffsets(groupId, target, position))[0]!.offset).toBe(expected)
          expect(yield* admin.committedOffsets(groupId)).toStrictEqual([
            { topic, partition: 0, offset: expected },
            { topic, partition: 1, offset: 0 }
          ])
        }
        expect((yield* reasonOf(admin.resetOffsets(groupId, topic, 2)))._tag).toBe("OutOfRange")
        expect((yield* reasonOf(admin.resetOffsets(groupId, [{ topic, partition: 2 }], 0)))._tag).toBe("UnknownTopic")
        expect((yield* admin.committedOffsets(groupId))[0]!.offset).toBe(0)
      }))

    for (const [name, protocol] of offered) {
      test(`describes a group with its lag, and resets it only once it is empty (${name})`, () =>
        Effect.gen(function* () {
          const admin = yield* Admin.make
          const topic = yield* filledTopic(5, 2)
          const groupId = unique("group")
          const inState = (state: string) =>
            Effect.repeat(admin.describeGroup(groupId), {
              until: (group) => group.state === state,
              schedule: Schedule.spaced(20)
            })
          yield* Effect.gen(function* () {
            const member = yield* joinedMember(groupId, [topic], { protocol })
            yield* member.commit([{ topic, partition: 0, offset: 2, metadata: "" }])
            expect(yield* inState("Stable")).toMatchObject({
              protocol: protocol.name,
              assignor: protocol.assignor,
              members: [{ instanceId: undefined, assignment: [0, 1].map((partition) => ({ topic, partition })) }],
              offsets: [
                { topic, partition: 0, committed: 2, end: 5, lag: 3 },
                { topic, partition: 1, committed: undefined, end: 0, lag: undefined }
              ]
            })
            expect(yield* admin.listGroups).toContainEqual({ groupId, state: "Stable", protocol: protocol.name })
            expect((yield* reasonOf(admin.resetOffsets(groupId, topic, "latest")))._tag).toBe("GroupNotEmpty")
          }).pipe(Effect.scoped)
          expect((yield* inState("Empty")).offsets).toMatchObject([{ lag: 3 }])
          yield* admin.resetOffsets(groupId, topic, "latest")
          expect((yield* admin.describeGroup(groupId)).offsets).toMatchObject([{ lag: 0 }, { lag: 0 }])
        }))
    }

    for (const [name, protocol] of offered) {
      test(`deletes a group and its offsets, but not while it has members (${name})`, () =>
        Effect.gen(function* () {
          const admin = yield* Admin.make
          const of = { topic: yield* filledTopic(5), partition: 0 }
          const groupId = unique("group")
          yield* Effect.gen(function* () {
            const member = yield* joinedMember(groupId, [of.topic], { protocol })
            yield* member.commit([{ ...of, offset: 2, metadata: "note" }])
            expect((yield* reasonOf(admin.deleteGroup(groupId)))._tag).toBe("GroupNotEmpty")
            expect(yield* admin.committedOffsets(groupId)).toStrictEqual([{ ...of, offset: 2 }])
          }).pipe(Effect.scoped)
          yield* Effect.repeat(admin.describeGroup(groupId), {
            until: ({ state }) => state === "Empty",
            schedule: Schedule.spaced(20)
          })
          yield* admin.deleteGroup(groupId)
          expect(yield* admin.committedOffsets(groupId)).toEqual([])
          expect((yield* admin.listGroups).map((group) => group.groupId)).not.toContain(groupId)
          yield* admin.deleteGroup(groupId)
        }))
    }

    test("describes a group that does not exist as dead", () =>
      Effect.gen(function* () {
        const group = yield* (yield* Admin.make).describeGroup(unique("group"))
        expect(group).toMatchObject({ state: "Dead", members: [], offsets: [] })
      }))

    test("names the argument that is wrong", () =>
      Effect.gen(function* () {
        const admin = yield* Admin.make
        const of = { topic: "a", partition: 0 }
        for (const [field, call] of [
          ["name", admin.ensureTopic({ name: "a/b", partitions: 1 })],
          ["partitions", admin.ensureTopic({ name: "a", partitions: 0 })],
          ["replicas", admin.ensureTopic({ name: "a", partitions: 1, replicas: 1 } as never)],
          [
            "config.retention.ms",
            admin.ensureTopic({ name: "a", partitions: 1, config: { "retention.ms": 1 as never } })
          ],
          ["before[0].offset", admin.deleteRecords([{ ...of, offset: Number.NaN }])],
          ["name", admin.describeTopic("a/b")],
          ["groupId", admin.deleteGroup("")],
          ["groupId", admin.committedOffsets("")],
          ["groupId", admin.describeGroup("a\0b")],
          ["partitions", admin.resetOffsets("g", [of, of], "latest")],
          ["position", admin.resetOffsets("g", "a", -1)]
        ] as const) {
          expect(yield* reasonOf<unknown, never>(call)).toMatchObject({ _tag: "InvalidConfig", field })
        }
      }))
  })
}
