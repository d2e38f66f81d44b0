import { Admin, Kafka, type KafkaError, Producer } from "@effect-sarama/core"
import { startCluster } from "@effect-sarama/tools/broker"
import { freePort } from "@effect-sarama/tools/ports"
import { expect, it } from "@effect/vitest"
import { Effect, Exit, Fiber, Logger, Schedule, Scope } from "effect"
import { readFile } from "node:fs/promises"
import {
  filledTopic,
  follow,
  joinedMember,
  newMember,
  newReader,
  nextEvent,
  protocols,
  reasonOf,
  unique,
  values
} from "../../../../test/support/clients.ts"

const everyClient: ReadonlyArray<Effect.Effect<unknown, KafkaError.KafkaError, Kafka.Kafka | Scope.Scope>> = [
  Admin.make,
  Producer.make(),
  Producer.make({ transactionalId: "id" }),
  newReader(),
  newMember("group", ["topic"]),
  newMember("group", /topic/, { protocol: protocols["KIP-848"] })
]

/** A read that had to wait for a pool thread would take as long as a native call: two seconds or more. */
const filesStayPrompt = <A, E, R>(effect: Effect.Effect<A, E, R>) =>
  Effect.raceFirst(
    effect,
    Effect.promise(() => readFile(import.meta.filename)).pipe(Effect.timeout(1500), Effect.delay(20), Effect.forever)
  )

/** Each native client keeps the process alive through handles of this type. */
const liveHandles = () => {
  const { libuv } = process.report.getReport() as { libuv: Array<{ type: string; is_referenced: boolean }> }
  return libuv.filter((handle) => handle.type === "async" && handle.is_referenced).length
}

it.live("fails six clients of a stopped broker in time, while files are still read promptly", () =>
  Effect.gen(function* () {
    const brokers = `127.0.0.1:${yield* freePort}`
    const reasons = yield* Effect.forEach(everyClient, reasonOf, { concurrency: "unbounded" }).pipe(
      filesStayPrompt,
      Effect.provide(Kafka.layer({ brokers, connectTimeout: "3 seconds" })),
      Effect.provide(Logger.layer([]))
    )
    for (const reason of reasons)
      expect(reason).toEqual({ _tag: "Unreachable", message: expect.stringContaining(brokers) })
  })
)

it.live("leaves no client behind when connecting is interrupted at any moment", () =>
  Effect.gen(function* () {
    const cluster = yield* startCluster()
    const before = liveHandles()
    for (const brokers of [`127.0.0.1:${yield* freePort}`, cluster.brokers]) {
      yield* Effect.gen(function* () {
        for (const ms of [0, 1, 2, 4, 8, 16, 64]) {
          const fibers = yield* Effect.forEach(everyClient, (client) =>
            Effect.forkChild(Effect.scoped(client), { startImmediately: true })
          )
          expect(liveHandles()).toBeGreaterThan(before)
          yield* Effect.sleep(ms)
          yield* Fiber.interruptAll(fibers)
        }
        // The layer is still open, so this is not its doing.
        yield* Effect.repeat(Effect.sync(liveHandles), { until: (n) => n === before, schedule: Schedule.spaced(50) })
      }).pipe(Effect.provide(Kafka.layer({ brokers })), Effect.provide(Logger.layer([])))
    }
  })
)

it.live("fails calls with typed errors in an outage, logs it once, closes promptly, and goes on after it", () =>
  Effect.gen(function* () {
    const cluster = yield* startCluster()
    const node = cluster.nodes[0]!
    const logged: Array<string> = []
    yield* Effect.gen(function* () {
      const topic = yield* filledTopic(1)
      const groupId = unique("group")
      const offsets = [{ topic, partition: 0, offset: 1, metadata: "" }]
      const doomed = yield* Scope.fork(yield* Effect.scope)
      const admin = yield* Admin.make
      const producer = yield* Producer.make({ deliveryTimeout: "3 seconds" })
      const transactional = yield* Producer.make({ transactionalId: "id", deliveryTimeout: "3 seconds" })
      const sendInTransaction = (value: string) => transactional.transaction(transactional.send({ topic, value }))
      const members = yield* Effect.forEach(Object.values(protocols), (protocol) =>
        joinedMember(`${groupId}-${protocol.assignor}`, [topic], { protocol })
      )
      const leaving = yield* Scope.provide(joinedMember(groupId, [topic]), doomed)
      yield* Scope.provide(
        Effect.all([Producer.make(), Effect.flatMap(newReader(), (reader) => follow(reader, offsets[0]!))]),
        doomed
      )
      const { until } = yield* follow(yield* newReader(), { topic, partition: 0 }, 1)
      expect(logged).toEqual([])

      yield* node.kill
      yield* Effect.gen(function* () {
        for (const member of members) expect((yield* nextEvent(member, "Down")).error.reason._tag).toBe("Unreachable")
        const calls = [
          admin.describeGroup(groupId),
          admin.listGroups,
          leaving.commit(offsets),
          producer.send({ topic, value: "lost" }),
          sendInTransaction("lost")
        ]
        const reasons = yield* Effect.forEach(calls, reasonOf<unknown, never>, { concurrency: "unbounded" })
        expect(reasons.map(({ _tag }) => _tag)).toEqual([
          "Unreachable",
          "Unreachable",
          expect.stringMatching(/Unreachable|NotOwner/),
          "TimedOut",
          "TimedOut"
        ])
        yield* Effect.timeout(
          Effect.flatMap(Effect.forkDetach(Scope.close(doomed, Exit.void)), Fiber.join),
          "2 seconds"
        )
      }).pipe(filesStayPrompt)
      expect(logged.join("\n")).toContain(node.address)
      expect(logged.length).toBeLessThan(8)

      yield* node.start
      for (const member of members) yield* nextEvent(member, "Up")
      const patiently = { while: (error: { isRetryable: boolean }) => error.isRetryable }
      yield* Effect.retry(producer.send({ topic, value: "a" }), patiently)
      const { offset } = yield* Effect.retry(sendInTransaction("b"), patiently)
      expect(values((yield* until((batch) => batch.next > offset)).messages)).toEqual(["a", "b"])
      expect((yield* admin.describeGroup(groupId)).groupId).toBe(groupId)

      // A broker that was frozen past its session wakes up to say that it is no longer the coordinator.
      yield* admin.resetOffsets(`${groupId}-idle`, topic, 1)
      const lookUp = admin.committedOffsets(`${groupId}-idle`)
      process.kill(node.pid, "SIGSTOP")
      for (let n = 0; n < 2; n++) expect((yield* Effect.flip(lookUp)).isRetryable).toBe(true)
      process.kill(node.pid, "SIGCONT")
      for (let n = 0; n < 300; n++) expect(yield* Effect.retry(lookUp, patiently)).toMatchObject([{ offset: 1 }])
    }).pipe(
      Effect.scoped,
      Effect.provide(Kafka.layer({ brokers: cluster.brokers })),
      Effect.provide(Logger.layer([Logger.map(Logger.formatSimple, (line) => logged.push(line))]))
    )
  })
)
