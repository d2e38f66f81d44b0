import { assert, describe, it } from "@effect/vitest"
import { protocolAPIsByName } from "@platformatic/kafka"
import { Effect, Fiber, Option, Schedule } from "effect"
import { once } from "node:events"
import { connect, createServer } from "node:net"
import { freePort, host } from "../src/ports.ts"
import { startProxy } from "../src/proxy.ts"

const request = (type: string, clientId: string, padding: number) => {
  const bytes = Buffer.alloc(14 + clientId.length + padding)
  bytes.writeInt32BE(bytes.length - 4)
  bytes.writeInt16BE(protocolAPIsByName[type]!, 4)
  bytes.writeInt16BE(clientId.length, 12)
  bytes.write(clientId, 14)
  return bytes
}

// An echo is a well-formed answer to a request whose type, version and correlation id are all 0.
const setUp = Effect.gen(function* () {
  const route = { broker: 1, port: yield* freePort, target: yield* freePort }
  let received = 0
  const broker = createServer((socket) =>
    socket
      .on("error", () => {})
      .on("data", (chunk) => (received += chunk.length))
      .pipe(socket)
  )
  yield* Effect.acquireRelease(
    Effect.promise(() => once(broker.listen(route.target, host), "listening")),
    () => Effect.sync(() => broker.close())
  )
  const proxy = yield* startProxy([route])
  const client = (clientId: string) => {
    const socket = connect(route.port, host).on("error", () => {})
    const closed = new Promise<"closed">((resolve) => socket.on("close", () => resolve("closed")))
    const send = (padding = 0) =>
      Effect.promise(() => {
        const bytes = request("Produce", clientId, padding)
        let answer = Buffer.alloc(0)
        const answered = new Promise<string>((resolve) =>
          socket.removeAllListeners("data").on("data", (chunk: Buffer) => {
            answer = Buffer.concat([answer, chunk])
            if (answer.length === bytes.length) resolve(answer.toString("utf8", 14, 14 + clientId.length))
          })
        )
        socket.write(bytes)
        return Promise.race([answered, closed])
      })
    return { send, closed: Effect.promise(() => closed) }
  }
  return { proxy, client, received: () => received }
})

const millisOf = <A>(effect: Effect.Effect<A>) =>
  Effect.suspend(() => {
    const start = performance.now()
    return Effect.map(effect, () => performance.now() - start)
  })

describe.concurrent("the fault proxy", () => {
  it.live("forwards frames larger than a packet, and counts by client", () =>
    Effect.gen(function* () {
      const { client, proxy } = yield* setUp
      const a = client("a")
      assert.deepStrictEqual([yield* a.send(1_000_000), yield* a.send(), yield* client("b").send()], ["a", "a", "b"])
      assert.deepStrictEqual([proxy.connections(), proxy.requests("Produce"), proxy.requests("Fetch")], [2, 3, 0])
      assert.strictEqual(proxy.only({ clientId: /^a$/, carried: "Produce" }).requests("Produce"), 2)
      assert.strictEqual(proxy.only({ broker: 2 }).connections(), 0)
    })
  )

  it.live("closes the connections of the chosen client alone", () =>
    Effect.gen(function* () {
      const { client, proxy } = yield* setUp
      const [a, b] = [client("a"), client("b")]
      yield* Effect.all([a.send(), b.send()])
      yield* proxy.only({ clientId: "a" }).closeAll
      yield* a.closed
      assert.strictEqual(yield* b.send(), "b")
      assert.strictEqual(proxy.openConnections(), 1)
    })
  )

  for (const moment of ["before", "after", "answered"] as const) {
    it.live(`closes one connection at the moment "${moment}", once`, () =>
      Effect.gen(function* () {
        const { client, proxy, received } = yield* setUp
        yield* proxy.closeAt(moment, "Fetch")
        const struck = yield* proxy.closeAt(moment, "Produce")
        assert.strictEqual(yield* client("a").send(), "closed")
        assert.strictEqual((yield* struck).clientId, "a")
        assert.strictEqual(yield* client("b").send(), "b")
        const expected = request("Produce", "a", 0).length * (moment === "before" ? 1 : 2)
        yield* Effect.repeat(Effect.sync(received), { until: (n) => n >= expected, schedule: Schedule.spaced(5) })
        assert.strictEqual(received(), expected)
      })
    )
  }

  it.live("closes every connection at a request", () =>
    Effect.gen(function* () {
      const { client, proxy } = yield* setUp
      const idle = client("a")
      yield* idle.send()
      yield* proxy.closeAt("before", "Produce", { all: true })
      assert.deepStrictEqual([yield* client("b").send(), yield* idle.closed], ["closed", "closed"])
    })
  )

  it.live("holds everything back while silent, and then delivers it", () =>
    Effect.gen(function* () {
      const { client, proxy, received } = yield* setUp
      const sending = yield* Effect.gen(function* () {
        yield* proxy.silence
        const fiber = yield* Effect.forkDetach(client("a").send())
        assert.isTrue(Option.isNone(yield* Effect.timeoutOption(Fiber.join(fiber), 200)))
        assert.strictEqual(received(), 0)
        return fiber
      }).pipe(Effect.scoped)
      assert.strictEqual(yield* Fiber.join(sending), "a")
    })
  )

  it.live("silences existing connections and serves new ones", () =>
    Effect.gen(function* () {
      const { client, proxy } = yield* setUp
      const old = client("a")
      yield* old.send()
      yield* proxy.silenceExisting
      assert.strictEqual(yield* client("a").send(), "a")
      assert.isTrue(Option.isNone(yield* Effect.timeoutOption(old.send(), 200)))
    })
  )

  it.live("refuses until the fault ends, and counts the attempts", () =>
    Effect.gen(function* () {
      const { client, proxy } = yield* setUp
      const refused = Effect.andThen(
        proxy.refuse,
        Effect.suspend(() => client("a").send())
      )
      assert.deepStrictEqual([yield* Effect.scoped(refused), yield* client("a").send()], ["closed", "a"])
      assert.strictEqual(proxy.only({ clientId: "a" }).connections(), 2)
    })
  )

  it.live("delays a round trip, and limits bandwidth in each direction", () =>
    Effect.gen(function* () {
      const { client, proxy } = yield* setUp
      yield* proxy.only({ clientId: "far" }).delay(300)
      yield* proxy.only({ clientId: "narrow" }).limit(50_000)
      assert.isAbove(yield* millisOf(client("far").send()), 290)
      assert.isAbove(yield* millisOf(client("narrow").send(10_000)), 380)
    })
  )

  it.live("rewrites the answers of one type", () =>
    Effect.gen(function* () {
      const { client, proxy } = yield* setUp
      yield* proxy.rewrite("Fetch", (answer) => answer.fill("x", 10))
      assert.strictEqual(yield* client("a").send(), "a")
      yield* proxy.rewrite("Produce", (answer) => Promise.resolve(answer.fill("z", 10)))
      assert.strictEqual(yield* client("a").send(), "z")
    })
  )
})
