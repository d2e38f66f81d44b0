/** Seeded sequences of produce, admin and group operations, which any cluster must answer alike. */
import { Admin, type Kafka, type KafkaError, Producer } from "@effect-sarama/core"
import { Effect, Random, type Scope } from "effect"
import { createHash } from "node:crypto"
import { classic, join, readAll, until } from "./clients.ts"

/** What the operations of one sequence share on one cluster. */
interface Clients {
  readonly admin: Admin.Service
  readonly producers: Record<"none" | "gzip", Producer.Service>
  readonly members: Map<string, Effect.Success<ReturnType<typeof join>>>
}

type Run = (clients: Clients) => Effect.Effect<unknown, KafkaError.KafkaError, Kafka.Kafka | Scope.Scope>

/** An operation, and its arguments as text. */
export interface Operation {
  readonly title: string
  readonly run: Run
}

const hour = 3_600_000
const sizeLimit = 300

const configs: ReadonlyArray<Record<string, string>> = [
  {},
  { "cleanup.policy": "compact" },
  { "cleanup.policy": "compact, delete", "max.message.bytes": `${sizeLimit}` },
  { "max.message.bytes": `${sizeLimit}` },
  { "message.timestamp.type": "LogAppendTime" },
  { "message.timestamp.before.max.ms": `${hour}`, "message.timestamp.after.max.ms": `${3 * hour}` }
]

const oddConfigs: ReadonlyArray<Record<string, string>> = [
  { "retention.hours": "1" },
  { "retention.ms": "7d" },
  { "retention.ms": " -1 " },
  { "cleanup.policy": "Compact" },
  { "segment.bytes": "1000" },
  { "compression.type": "none" },
  { "min.cleanable.dirty.ratio": "1.5" },
  { "min.insync.replicas": "0" },
  { preallocate: "FALSE" },
  { "min.compaction.lag.ms": "10", "max.compaction.lag.ms": "5" }
]

/** The names in a sequence start with `prefix`, so that it can share a broker. */
export const generate = Effect.fnUntraced(function* (prefix: string, length: number) {
  const random = yield* Random.Random
  const below = (limit: number) => Math.floor(random.nextDoubleUnsafe() * limit)
  const pick = <A>(...choices: ReadonlyArray<A>): A => choices[below(choices.length)]!
  const now = Date.now()
  const own = (name: string) => name.startsWith(prefix)
  const anyTopic = () => prefix + pick("a.b", "a.b", "a.b", "c", "c", "c", "a_b")
  const anyGroup = () => prefix + pick("g", "g", "h")
  const anyPartition = () => pick(0, 0, 0, 0, 1, 1, 2)
  const anyOffset = () => ({ topic: anyTopic(), partition: anyPartition(), offset: pick(0, 1, 2, 4, 100) })
  const anyPosition = () => pick<Parameters<Admin.Service["offsetsAt"]>[1]>("earliest", "latest", 1, 100, someTime())
  const someTime = () => ({ timestamp: now + pick(-3, -1, 1, 9) * hour })
  const noise = (bytes: number) => createHash("shake128", { outputLength: bytes }).update(prefix).digest()
  const soundRecord = (topic: string) => ({ topic, partition: 0, key: `${below(9)}`, value: `${below(99)}` })
  const anyRecord = (topic: string): Producer.ProducerRecord => ({
    ...soundRecord(topic),
    ...pick<Partial<Producer.ProducerRecord>>(
      {},
      { partition: undefined },
      { value: null, headers: { name: "" } },
      { key: null },
      { timestamp: now + pick(-2, 2, 4) * hour },
      { value: pick<Producer.Data>(noise(2 * sizeLimit), "a".repeat(2 * sizeLimit)) }
    )
  })

  const operation = (name: string, args: ReadonlyArray<unknown>, run: Run): Operation => ({
    title: `${name} ${JSON.stringify(args, (_, value) => (value?.type === "Buffer" ? `${value.data.length} bytes` : value))}`,
    run
  })

  const call = <Name extends Exclude<keyof Admin.Service, "listTopics" | "listGroups">>(
    name: Name,
    args: Parameters<Admin.Service[Name]>,
    essence: (result: Effect.Success<ReturnType<Admin.Service[Name]>>) => unknown = (result) => result
  ) => operation(name, args, (clients) => Effect.map((clients.admin[name] as any)(...args), essence as any))

  const create = (name: string, config: Record<string, string>) =>
    call("ensureTopic", [{ name, partitions: 1 + below(2), config }])

  const send = (compression: "none" | "gzip", records: ReadonlyArray<Producer.ProducerRecord>) =>
    operation("sendAll", [compression, records], (clients) => clients.producers[compression].sendAll(records))

  const transaction = (records: ReadonlyArray<Producer.ProducerRecord>, end: string, transactionTimeout: number) =>
    operation("transaction", [records, end, transactionTimeout], () => {
      const open = Producer.make({ transactionalId: prefix, transactionTimeout })
      const body = (producer: Producer.Service) =>
        Effect.tap(producer.sendAll(records), (places) => (end === "abort" ? Effect.fail({ places }) : Effect.void))
      return Effect.flatMap(open, (producer) =>
        producer.transaction(body(producer)).pipe(
          Effect.catch((error) => ("places" in error ? Effect.succeed(error) : Effect.fail(error))),
          // Markers are written after the answer; the next producer with this id waits for them.
          Effect.ensuring(Effect.orDie(open))
        )
      ).pipe(Effect.scoped)
    })

  const read = (topic: string) =>
    operation("read", [topic], ({ admin }) =>
      Effect.gen(function* () {
        const { end, start } = (yield* admin.describeTopic(topic)).partitions[0]!
        const { messages } = yield* readAll(topic, start!, { maxWaitMs: 10 }, end)
        return messages.map((message) => ({
          ...message,
          timestamp: Math.round((message.timestamp - now) / hour) + 0
        }))
      })
    )

  const joinOrLeave = (groupId: string, topic: string, sessionTimeoutMs: number) =>
    operation("join or leave", [groupId, topic, sessionTimeoutMs], ({ admin, members }) =>
      Effect.gen(function* () {
        const running = members.get(groupId)
        if (running !== undefined) return yield* Effect.andThen(running.close, Effect.succeed(members.delete(groupId)))
        const { partitions } = yield* admin.describeTopic(topic)
        const protocol = classic("range", sessionTimeoutMs)
        const member = yield* join({ groupId, topics: [topic], protocol, rebalanceTimeoutMs: hour })
        yield* until(() => member.error !== undefined || member.held.size === partitions.length)
        if (member.error !== undefined) return yield* Effect.andThen(member.close, Effect.fail(member.error))
        members.set(groupId, member)
        return member.held
      })
    )

  const commit = (groupId: string, offsets: ReadonlyArray<ReturnType<typeof anyOffset>>, metadataBytes: number) =>
    operation(
      "commit",
      [groupId, offsets, metadataBytes],
      ({ members }) =>
        members.get(groupId)?.port.commit(offsets.map((at) => ({ ...at, metadata: "m".repeat(metadataBytes) }))) ??
        Effect.void
    )

  // A member hears of a changed topic only at its next refresh of metadata, so those that run leave first.
  const withoutMembers = ({ run, title }: Operation): Operation => ({
    title,
    run: (clients) =>
      Effect.forEach([...clients.members.values()], ({ close }) => close).pipe(
        Effect.map(() => clients.members.clear()),
        Effect.andThen(run(clients))
      )
  })

  const some = <A>(make: (topic: string) => A) => {
    const topic = anyTopic()
    return Array.from({ length: 1 + below(5) }, () => make(topic))
  }
  const inTwoTopics = () => ["a.b", "c"].map((name) => ({ ...anyOffset(), topic: prefix + name }))

  const kinds: ReadonlyArray<readonly [weight: number, make: () => Operation]> = [
    [4, () => create(anyTopic(), pick(...configs))],
    [2, () => create(`${prefix}other-${below(99)}`, pick(...oddConfigs))],
    [2, () => withoutMembers(call("growTopic", [anyTopic(), 1 + below(3)]))],
    [1, () => withoutMembers(call("deleteTopic", [anyTopic()]))],
    [2, () => call("describeTopic", [anyTopic()], (topic) => topic.partitions.map(({ end, start }) => [start, end]))],
    [2, () => operation("listTopics", [], (to) => Effect.map(to.admin.listTopics, (all) => all.filter(own)))],
    [10, () => send(pick("none", "none", "gzip"), some(anyRecord))],
    // With the 61 bytes of its batch's header, a value of 229 bytes is the largest that fits.
    [2, () => send("none", [{ ...soundRecord(anyTopic()), value: noise(pick(229, 230)) }])],
    [2, () => transaction(some(soundRecord), pick("commit", "abort"), pick(60_000, 60_000, 900_000, 900_001))],
    [1, () => transaction([anyRecord(anyTopic())], "commit", 60_000)],
    [4, () => read(anyTopic())],
    [4, () => call("deleteRecords", [pick([anyOffset()], inTwoTopics())])],
    [4, () => call("offsetsAt", [anyTopic(), anyPosition()])],
    [6, () => joinOrLeave(anyGroup(), anyTopic(), pick(900, 6000, 45_000, 45_000, hour / 2, hour / 2 + 1))],
    [8, () => commit(anyGroup(), pick([anyOffset()], inTwoTopics()), pick(0, 0, 4000, 5000))],
    [4, () => call("resetOffsets", [anyGroup(), anyTopic(), anyPosition()])],
    [4, () => call("committedOffsets", [anyGroup()])],
    [2, () => call("deleteGroup", [anyGroup()])],
    [
      4,
      () => call("describeGroup", [anyGroup()], (all) => ({ ...all, members: all.members.map((m) => m.assignment) }))
    ],
    [
      2,
      () =>
        operation("listGroups", [], (to) =>
          Effect.map(to.admin.listGroups, (all) => all.filter(({ groupId }) => own(groupId)))
        )
    ]
  ]
  const weighted = kinds.flatMap(([weight, make]) => Array.from({ length: weight }, () => make))
  const start = ["a.b", "c"].map((name) => create(prefix + name, pick(...configs)))
  return [...start, ...Array.from({ length }, () => pick(...weighted)())]
})

/** Gives each operation's result, or what a program can tell of its error. */
export const perform = Effect.fnUntraced(function* (operations: ReadonlyArray<Operation>) {
  const clients: Clients = {
    admin: yield* Admin.make,
    producers: { none: yield* Producer.make(), gzip: yield* Producer.make({ compression: "gzip" }) },
    members: new Map()
  }
  return yield* Effect.forEach(operations, ({ run, title }) =>
    Effect.match(run(clients), {
      onSuccess: (result) => ({ title, result }),
      onFailure: ({ reason }) => ({ title, error: { ...reason, message: undefined } })
    })
  )
}, Effect.scoped)
