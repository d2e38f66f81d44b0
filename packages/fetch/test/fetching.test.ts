import { Kafka } from "@effect-sarama/core"
import { Demand } from "@effect-sarama/core/internal/shared/demand"
import type * as Port from "@effect-sarama/core/Port"
import { DirectFetch } from "@effect-sarama/fetch"
import { describe, expect, it } from "@effect/vitest"
import * as ConfigProvider from "effect/ConfigProvider"
import * as Effect from "effect/Effect"
import * as Redacted from "effect/Redacted"
import { fakeBroker, listen, topic } from "./fakeBroker.ts"
import { follow, openReader, portOf, readAll, readerOptions, until } from "./reading.ts"
import { range, run, type Stored } from "./recordBatch.ts"

const of = { topic, partition: 0 }
const partition = (index: number) => ({ topic, partition: index })
const notLeader = 6
// Longer than a test may take, so that waiting behind a parked Fetch fails it.
const forEver = { maxWaitMs: 600_000 }

const serve = (logs: ReadonlyArray<ReadonlyArray<Stored>>, options: Partial<Port.ReaderOptions> = forEver) =>
  Effect.gen(function* () {
    const broker = yield* fakeBroker(...logs)
    const reader = yield* openReader({ brokers: broker.address }, options)
    const parked = (partitions: number) =>
      until(() =>
        broker.fetches
          .slice(-1)
          .some((last) => last.waitMs === options.maxWaitMs && last.partitions.length === partitions)
      )
    return { broker, reader, parked }
  })

describe.concurrent("the fetch loop", () => {
  it.live("starts new reads while a Fetch is parked, on few connections, and repeats nothing", () =>
    Effect.gen(function* () {
      const { broker, parked, reader } = yield* serve(range(0, 8).map(() => []))
      const reads = yield* Effect.forEach(range(0, 8), (index) =>
        Effect.tap(follow(reader, partition(index)), (read) => Effect.andThen(read.caughtUp, parked(index + 1)))
      )
      yield* until(() => broker.sockets.size <= 4)
      for (const offset of [0, 1]) {
        for (const index of range(0, 8)) broker.append(index, run(offset, offset + 1))
        for (const read of reads) yield* read.reaches(offset + 1)
      }
      for (const read of reads) expect(yield* read.offsets).toEqual([0, 1])
    })
  )

  it.live("when idle, sends one Fetch for each wait and nothing else", () =>
    Effect.gen(function* () {
      const { broker, parked, reader } = yield* serve([[], []], { maxWaitMs: 100 })
      const first = yield* Effect.tap(follow(reader, of), () => parked(1))
      yield* Effect.andThen(follow(reader, partition(1)), parked(2))
      const [before, lookUps] = [broker.fetches.length, broker.metadataRequests]
      yield* until(() => broker.fetches.length >= before + 5)
      expect(broker.fetches[before + 4]!.at - broker.fetches[before]!.at).toBeGreaterThan(390)
      expect(broker.metadataRequests).toBe(lookUps)
      expect(first.batches).toMatchObject([{ from: 0, next: 0, count: 0, caughtUp: true }])
    })
  )

  it.live("gives every Fetch a wait, which tiered storage needs, and asks for no bytes when it must not park", () =>
    Effect.gen(function* () {
      const { broker, parked, reader } = yield* serve([[run(0, 2)]])
      yield* Effect.andThen(follow(reader, of), parked(1))
      expect(broker.fetches.map(({ minBytes, waitMs }) => [waitMs >= 1000, minBytes])).toEqual([
        [true, 0],
        [true, 1]
      ])
    })
  )

  it.live("serves partitions in turn when a response has room for only one", () =>
    Effect.gen(function* () {
      const log = range(0, 6).map((offset) => run(offset, offset + 1, {}, 3000))
      const { reader } = yield* serve([log, log, log, log], { maxBufferBytes: 8000 })
      const order: Array<number> = []
      for (const index of range(0, 4))
        yield* Effect.forkScoped(reader.read(partition(index), { offset: 0 }, { deliver: () => order.push(index) }))
      yield* until(() => order.length === 24)
      expect(order).toEqual(range(0, 24).map((turn) => turn % 4))
    })
  )

  it.live("names only as many partitions with a backlog as a response has room for", () =>
    Effect.gen(function* () {
      const log = range(0, 4).map((offset) => run(offset, offset + 1, {}, 3000))
      const { broker, reader } = yield* serve(
        range(0, 20).map(() => log),
        { maxBufferBytes: 16_000 }
      )
      const reads = yield* Effect.forEach(range(0, 20), (index) => follow(reader, partition(index)))
      for (const read of reads) yield* read.reaches(1)
      const afterFirst = broker.fetches.slice(1, 8)
      expect(afterFirst.map(({ partitions }) => partitions.length)).toEqual([1, 1, 1, 1, 1, 1, 1])
    })
  )

  it.live("asks for whole record batches, once it has seen their size", () =>
    Effect.gen(function* () {
      const log = range(0, 12).map((offset) => run(offset, offset + 1, {}, 4000))
      const { broker, reader } = yield* serve([log], { ...forEver, partitionFetchBytes: 15_000 })
      expect(yield* readAll(reader, of)).toHaveLength(12)
      const threeBatches = 3 * log[0]!.bytes.length
      const asked = broker.fetches.slice(0, 4).map(({ partitions }) => partitions[0]!.maxBytes)
      expect(asked).toEqual([15_000, threeBatches, threeBatches, threeBatches])
    })
  )

  it.live("is not held up by partitions whose backlog the broker does not send", () =>
    Effect.gen(function* () {
      const log = range(0, 6).map((offset) => run(offset, offset + 1, {}, 3000))
      const { broker, reader } = yield* serve([log, log, log, log], { maxBufferBytes: 8000, maxWaitMs: 10 })
      broker.script = (asked) => (asked.partition < 3 ? { records: Buffer.alloc(0) } : undefined)
      for (const index of range(0, 3)) yield* follow(reader, partition(index))
      expect(yield* readAll(reader, partition(3))).toHaveLength(6)
    })
  )

  it.live("keeps large messages whole while later ones arrive", () =>
    Effect.gen(function* () {
      const log = range(0, 40).map((offset) => run(offset, offset + 1, {}, 1_000_000))
      const { reader } = yield* serve([log])
      const messages = yield* readAll(reader, of)
      expect(messages.map(({ value }) => value?.length)).toEqual(log.map(() => 1_000_000))
    })
  )

  it.live.each([
    ["keeps", 16 << 20, 1],
    ["gives up", 15_000, 2]
  ] as const)(
    "without room, delivers nothing, holds up no other read, and %s what it has fetched",
    ([, maxBufferBytes, fetched]) =>
      Effect.gen(function* () {
        const log = range(0, 6).map((index) => run(index * 2000, index * 2000 + 2000, {}, 30))
        const { broker, reader } = yield* serve([log, log], { ...forEver, maxBufferBytes, partitionFetchBytes: 1 })
        const demand = new Demand(1)
        const batches: Array<Port.Batch> = []
        const deliver = (batch: Port.Batch) => {
          batches.push(batch)
          demand.set(0, batch.bytes)
        }
        yield* Effect.forkScoped(reader.read(of, { offset: 0 }, { deliver, demand }))
        yield* until(() => batches.length > 0)
        expect(yield* readAll(reader, partition(1))).toHaveLength(12_000)
        expect(batches).toHaveLength(1)
        for (let count = 2; count <= 12; count++) {
          demand.set(1, 0)
          yield* until(() => batches.length === count)
        }
        expect(batches.map(({ from }) => from)).toEqual(range(0, 12).map((index) => index * 1000))
        const asked = broker.fetches.flatMap(({ partitions }) => partitions)
        expect(asked.filter((each) => each.partition === 0 && each.offset < 2000)).toHaveLength(fetched)
      })
  )

  it.live("starts a read that gets room while another's Fetch is parked", () =>
    Effect.gen(function* () {
      const { broker, parked, reader } = yield* serve([[run(0, 3)], []])
      const demand = new Demand(0)
      const read = yield* follow(reader, of, 0, demand)
      yield* Effect.andThen(follow(reader, partition(1)), parked(1))
      expect(broker.fetches.flatMap(({ partitions }) => partitions).filter((each) => each.partition === 0)).toEqual([])
      demand.set(1000, 0)
      expect(yield* Effect.andThen(read.caughtUp, read.offsets)).toEqual([0, 1, 2])
    })
  )

  it.live("fills the room of an owner that has much buffered and finishes no more", () =>
    Effect.gen(function* () {
      const log = range(0, 30).map((offset) => run(offset, offset + 1, {}, 10_000))
      const { reader } = yield* serve([log], { ...forEver, partitionFetchBytes: 15_000 })
      const demand = new Demand()
      const read = yield* Effect.tap(follow(reader, of, 0, demand), ({ reaches }) => reaches(1))
      for (const buffered of [200_000, 100_000]) demand.set(1 << 20, buffered)
      expect(yield* Effect.andThen(read.caughtUp, read.offsets)).toEqual(range(0, 30))
    })
  )

  it.live("lets `deliver` replace its read with one in the middle of a record batch", () =>
    Effect.gen(function* () {
      const { reader } = yield* serve([[run(0, 3000)]])
      const seen: Array<string> = []
      const fork = Effect.runForkWith(yield* Effect.context())
      const second = Effect.ignore(
        reader.read(of, { offset: 2500 }, { deliver: (batch) => seen.push(`second ${batch.from}`) })
      )
      yield* Effect.forkScoped(
        reader.read(
          of,
          { offset: 0 },
          {
            deliver: (batch) => {
              seen.push(`first ${batch.from}`)
              fork(second)
            }
          }
        )
      )
      yield* until(() => seen.includes("second 2500"))
      expect(seen).toEqual(["first 0", "second 2500"])
    })
  )

  it.live("sends nothing while throttled, not even for a new read", () =>
    Effect.gen(function* () {
      const { broker, reader } = yield* serve([[run(0, 2)], [run(0, 2)]])
      broker.throttleMs = 300
      const first = yield* follow(reader, of)
      yield* until(() => broker.fetches.length === 1)
      expect(yield* readAll(reader, partition(1))).toHaveLength(2)
      expect(yield* Effect.andThen(first.caughtUp, first.offsets)).toEqual([0, 1])
      expect(broker.fetches[1]!.at - broker.fetches[0]!.at).toBeGreaterThanOrEqual(300)
    })
  )

  it.live.each([
    [1, "OutOfRange"],
    [2, "Corrupt"],
    [29, "NotAuthorized"],
    [42, "Unknown"],
    [76, "Unsupported"]
  ] as const)("ends only the read that gets error code %j", ([errorCode, tag]) =>
    Effect.gen(function* () {
      const { broker, reader } = yield* serve([[], [run(0, 2)]])
      broker.script = (asked) => (asked.partition === 0 ? { errorCode } : undefined)
      const [failing, other] = [yield* follow(reader, of), yield* follow(reader, partition(1))]
      expect((yield* failing.failure).reason._tag).toBe(tag)
      broker.append(1, run(2, 3))
      expect(yield* Effect.andThen(other.reaches(3), other.offsets)).toEqual([0, 1, 2])
    })
  )

  it.live("lives through each error code that passes", () =>
    Effect.gen(function* () {
      const { broker, reader } = yield* serve([[run(0, 2)]])
      for (const errorCode of [-1, 3, 5, 6, 9, 56, 74, 75, 78, 100, 103]) {
        const left = [{ errorCode, records: Buffer.alloc(0) }]
        broker.script = () => left.pop()
        expect(yield* readAll(reader, of)).toHaveLength(2)
      }
    })
  )

  it.live("closes its connections with its Scope, and ends its reads", () =>
    Effect.gen(function* () {
      const broker = yield* fakeBroker([run(0, 1)])
      const reader = yield* Effect.scoped(
        Effect.tap(openReader({ brokers: broker.address }, forEver), (open) => readAll(open, of))
      )
      yield* until(() => broker.sockets.size === 0)
      expect((yield* Effect.flip(readAll(reader, of))).reason._tag).toBe("InvalidState")
    })
  )
})

describe.concurrent("leaders", () => {
  const log = [run(0, 5, { epoch: 1 }), run(5, 10, { epoch: 2 })]

  it.live.each(["during a read", "between two reads"])("fails on a log that was cut and has grown again %s", (when) =>
    Effect.gen(function* () {
      const { broker, parked, reader } = yield* serve([log])
      let read = yield* Effect.tap(follow(reader, of), () => parked(1))
      if (when === "between two reads") yield* read.stop
      broker.script = ({ lastEpoch, offset }) =>
        lastEpoch === 2 && offset > 7 ? { divergesAt: 7, records: Buffer.alloc(0) } : undefined
      broker.append(0, run(7, 20, { epoch: 3 }))
      if (when === "between two reads") read = yield* follow(reader, of, read.batches.at(-1)!.place)
      const message = expect.stringContaining("cut back to offset 7")
      expect((yield* read.failure).reason).toEqual({ _tag: "OutOfRange", ...of, offset: 10, message })
      expect(yield* readAll(reader, of, 10)).toHaveLength(10)
    })
  )

  it.live("goes on when the broker objects to an epoch that only compaction has removed", () =>
    Effect.gen(function* () {
      const { broker, reader } = yield* serve([[run(0, 5, { epoch: 1 }), run(12, 15, { epoch: 3 })]])
      // A replica made from a compacted log has never seen epoch 2, and answers with where epoch 1 ends.
      broker.script = ({ lastEpoch }) => (lastEpoch === 2 ? { divergesAt: 12, records: Buffer.alloc(0) } : undefined)
      const messages = yield* readAll(reader, of, { offset: 10, previous: { offset: 9, leaderEpoch: 2 } })
      expect(messages.map(({ offset }) => offset)).toEqual([12, 13, 14])
    })
  )

  it.live("does not go back to a deposed leader on the word of a broker that is behind", () =>
    Effect.gen(function* () {
      const [{ broker, reader }, deposed] = [yield* serve([log]), yield* fakeBroker([])]
      broker.leader = { address: broker.address, epoch: 5 }
      // The error makes the reader look again, and learn of that epoch.
      const left = [{ errorCode: notLeader }]
      broker.script = () => left.pop()
      yield* readAll(reader, of)

      broker.leader = deposed.leader = { address: deposed.address, epoch: 4 }
      // Not just the next Fetch, which may be one that the last read sent ahead.
      broker.script = () => (broker.leader?.epoch === 4 ? { errorCode: notLeader } : undefined)
      const read = yield* follow(reader, of)
      yield* until(() => deposed.metadataRequests > 0)
      broker.leader = deposed.leader = { address: broker.address, epoch: 6 }
      yield* read.reaches(10)
      expect(deposed.fetches).toEqual([])
      expect(broker.fetches.at(-1)!.partitions[0]!.leaderEpoch).toBe(6)
    })
  )

  it.live("leaves a leader that has frozen", () =>
    Effect.gen(function* () {
      const [{ broker, reader }, successor] = [yield* serve([log]), yield* fakeBroker(log)]
      broker.frozen = true
      const read = yield* follow(reader, of)
      yield* until(() => broker.fetches.length > 0)
      broker.leader = { address: successor.address, epoch: 3 }
      expect(yield* Effect.andThen(read.caughtUp, read.offsets)).toEqual(range(0, 10))
    })
  )
})

describe.concurrent("connecting", () => {
  it.live("needs only one seed that answers", () =>
    Effect.gen(function* () {
      const [silent, broker] = [yield* listen(() => {}), yield* fakeBroker([run(0, 1)])]
      const reader = yield* openReader({ brokers: [silent, broker.address], connectTimeout: "4 seconds" })
      expect(yield* readAll(reader, of)).toHaveLength(1)
    })
  )

  it.live.each(["", "HTTP/1.1 400 Bad Request\r\n\r\n", "\0\0\0\x01x"])(
    "is Unreachable if a server sends %j",
    (reply) =>
      Effect.gen(function* () {
        const brokers = yield* listen((socket) => socket.on("data", () => socket.write(reply)))
        const { reason } = yield* Effect.flip(openReader({ brokers, connectTimeout: 300 }))
        expect(reason).toEqual({ _tag: "Unreachable", message: expect.stringContaining(brokers) })
      })
  )

  it.live("names topics to a broker whose Fetch takes no topic ids", () =>
    Effect.gen(function* () {
      const broker = yield* fakeBroker([run(0, 3)])
      broker.maxFetchVersion = 12
      expect(yield* readAll(yield* openReader({ brokers: broker.address }), of)).toHaveLength(3)
    })
  )

  it.live("refuses a broker from before record batches", () =>
    Effect.gen(function* () {
      const broker = yield* fakeBroker([])
      broker.maxFetchVersion = 3
      const { reason } = yield* Effect.flip(readAll(yield* openReader({ brokers: broker.address }), of))
      expect(reason).toEqual({ _tag: "Unsupported", message: expect.stringContaining("no version of Fetch") })
    })
  )

  it.live.each([
    { "client.dns.lookup": "use_all_dns_ips" },
    { "metadata.max.age.ms": 1000 },
    { "ssl.crl.location": "revoked.pem" },
    { "broker.address.family": "v4" },
    { "receive.message.max.bytes": 1e9 },
    { "check.crcs": false },
    { "socket.timeout.ms": "soon" }
  ])("refuses the raw property %j", (rdkafka) =>
    Effect.gen(function* () {
      const { reason } = yield* Effect.flip(portOf(DirectFetch.layer({ brokers: "127.0.0.1:1", rdkafka })))
      expect(reason).toMatchObject({ _tag: "InvalidConfig", field: `rdkafka.${Object.keys(rdkafka)[0]}` })
    })
  )

  it.live("refuses a SCRAM user name that would be sent wrongly", () =>
    Effect.gen(function* () {
      const sasl = { mechanism: "scram-sha-256", username: "a,b,c", password: Redacted.make("p") } as const
      const { reason } = yield* Effect.flip(portOf(DirectFetch.layer({ brokers: "127.0.0.1:1", sasl })))
      expect(reason).toMatchObject({ _tag: "InvalidConfig", field: "sasl.username" })
    })
  )

  it.live("honours `socket.timeout.ms`, and lets the producer's properties by", () =>
    Effect.gen(function* () {
      const broker = yield* fakeBroker([run(0, 1)])
      const rdkafka = { "socket.timeout.ms": "1000", "batch.num.messages": 50 }
      broker.frozen = true
      const read = yield* follow(yield* openReader({ brokers: broker.address, rdkafka }, { maxWaitMs: 1 }), of)
      yield* until(() => broker.fetches.length > 0)
      broker.frozen = false
      expect(yield* Effect.andThen(read.caughtUp, read.offsets)).toEqual([0])
    })
  )

  it.live("takes its options from the environment", () =>
    Effect.gen(function* () {
      const broker = yield* fakeBroker([run(0, 3)])
      const messages = yield* Kafka.Kafka.use((port) =>
        Effect.flatMap(port.reader(readerOptions), (reader) => readAll(reader, of))
      ).pipe(
        Effect.provide(DirectFetch.layerConfig()),
        Effect.provideService(
          ConfigProvider.ConfigProvider,
          ConfigProvider.fromEnv({ env: { KAFKA_BROKERS: broker.address } })
        )
      )
      expect(messages).toHaveLength(3)
    })
  )
})
