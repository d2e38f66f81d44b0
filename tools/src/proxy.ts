import { protocolAPIsById } from "@platformatic/kafka"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { connect, createServer, type Server, type Socket } from "node:net"
import { setTimeout as sleep } from "node:timers/promises"
import { host } from "./ports.ts"

/** A request that a client has sent. */
export interface Request {
  /** Its name in Kafka's protocol guide, such as `Produce`. */
  readonly type: string
  readonly version: number
  readonly clientId: string
  readonly broker: number
  /** Its header and body, without the length. */
  readonly bytes: Buffer
}

/** Which connections a fault or a count applies to. */
export interface Selection {
  /** The start of the client id, or a pattern. */
  readonly clientId?: string | RegExp
  readonly broker?: number
  /** Only connections that have carried a request of this type. */
  readonly carried?: string
}

/** Before the broker has a request, as soon as it has it, or in place of its answer. */
export type Moment = "before" | "after" | "answered"

/** Gives the answer to send in place of the broker's. Both start at the correlation id. */
export type Rewrite = (answer: Buffer, request: Request) => Buffer | Promise<Buffer>

/** A fault that lasts until its scope closes. */
export type Lasting = Effect.Effect<void, never, Scope.Scope>

/** The network between clients and brokers. */
export interface Proxy {
  /** The same proxy, narrowed to some connections, so that tests can share a cluster. */
  readonly only: (selection: Selection) => Proxy
  readonly closeAll: Effect.Effect<void>
  /** Closes the connection of the next request of a type, or with `all` every one. The result waits for that. */
  readonly closeAt: (
    moment: Moment,
    type: string,
    options?: { readonly all?: boolean }
  ) => Effect.Effect<Effect.Effect<Request>, never, Scope.Scope>
  /** Keeps connections open and forwards nothing. What was sent arrives when the fault ends. */
  readonly silence: Lasting
  /** Silences the connections that are open now, and lets new ones work. */
  readonly silenceExisting: Lasting
  /** Closes every connection, and resets each new one at its first request. */
  readonly refuse: Lasting
  /** Adds to the round trip, half in each direction. */
  readonly delay: (millis: number) => Lasting
  /** Limits each direction of each connection. */
  readonly limit: (bytesPerSecond: number) => Lasting
  /** Passes each answer of a type through a function. A promise holds the answer back. */
  readonly rewrite: (type: string, rewrite: Rewrite) => Lasting
  /** How many connections there have been, refused ones too. */
  readonly connections: () => number
  readonly openConnections: () => number
  /** How many requests of a type clients have sent. */
  readonly requests: (type: string) => number
}

/** A port to listen on, and the broker behind it. */
export interface Route {
  readonly broker: number
  readonly port: number
  readonly target: number
}

interface Link {
  readonly broker: number
  readonly requests: Map<string, number>
  readonly close: () => void
  clientId: string
  isOpen: boolean
}

interface Rule {
  readonly applies: (link: Link) => boolean
  readonly silent?: boolean
  readonly refuses?: boolean
  readonly delay?: number
  readonly bytesPerSecond?: number
  readonly at?: (moment: Moment, request: Request, link: Link) => void
  readonly rewrite?: Rewrite
}

const selects = ({ broker, carried, clientId = "" }: Selection, link: Link): boolean =>
  (broker === undefined || broker === link.broker) &&
  (carried === undefined || link.requests.has(carried)) &&
  (typeof clientId === "string" ? link.clientId.startsWith(clientId) : clientId.test(link.clientId))

const onFrames = (socket: Socket, onFrame: (frame: Buffer) => void): void => {
  let chunks: Array<Buffer> = []
  let size = 0
  let needed = 4
  socket.on("data", (chunk: Buffer) => {
    chunks.push(chunk)
    size += chunk.length
    if (size < needed) return
    let rest = Buffer.concat(chunks)
    while (rest.length >= (needed = rest.length < 4 ? 4 : 4 + rest.readUInt32BE(0))) {
      onFrame(rest.subarray(4, needed))
      rest = rest.subarray(needed)
    }
    chunks = [rest]
    size = rest.length
  })
}

const framed = (frame: Buffer): Buffer => {
  const length = Buffer.allocUnsafe(4)
  length.writeUInt32BE(frame.length)
  return Buffer.concat([length, frame])
}

const readRequest = (bytes: Buffer, broker: number): Request => ({
  type: protocolAPIsById[bytes.readInt16BE(0)] ?? String(bytes.readInt16BE(0)),
  version: bytes.readInt16BE(2),
  clientId: bytes.toString("utf8", 10, 10 + Math.max(bytes.readInt16BE(8), 0)),
  broker,
  bytes
})

const shortestHeader = 10
const tickMillis = 20

const forward = (client: Socket, route: Route, allRules: ReadonlySet<Rule>): Link => {
  // Opened by the first request, so that an attempt to reach a dead broker is counted under its client id.
  let upstream: Socket | undefined
  const unanswered = new Map<number, Request>()
  const link: Link = {
    broker: route.broker,
    requests: new Map(),
    clientId: "",
    isOpen: true,
    close: () => {
      if (!link.isOpen) return
      link.isOpen = false
      client.destroy()
      upstream?.destroySoon()
    }
  }
  const rules = () => [...allRules].filter((rule) => rule.applies(link))
  const reach = (moment: Moment, request: Request) => rules().forEach((rule) => rule.at?.(moment, request, link))
  const whileSilent = async () => {
    while (link.isOpen && rules().some((rule) => rule.silent)) await sleep(tickMillis)
  }

  // One direction. Its steps keep their order, and their delays overlap as on a real link.
  const direction = () => {
    let last = Promise.resolve()
    return (step: () => void | Promise<void>) => {
      const due = performance.now() + rules().reduce((sum, rule) => sum + (rule.delay ?? 0) / 2, 0)
      last = last.then(async () => {
        if (due > performance.now()) await sleep(due - performance.now())
        await whileSilent()
        if (link.isOpen) await step()
      })
    }
  }
  const toBroker = direction()
  const toClient = direction()

  const write = async (socket: Socket, frame: Buffer) => {
    for (let rest = framed(frame); rest.length > 0 && link.isOpen;) {
      const rate = Math.min(...rules().map((rule) => rule.bytesPerSecond ?? Infinity))
      const part = rest.subarray(0, Math.ceil((rate * tickMillis) / 1000))
      if (rate < Infinity) await sleep((part.length / rate) * 1000).then(whileSilent)
      if (link.isOpen) socket.write(part)
      rest = rest.subarray(part.length)
    }
  }

  const answer = async (frame: Buffer) => {
    const request = unanswered.get(frame.readInt32BE(0))!
    unanswered.delete(frame.readInt32BE(0))
    reach("answered", request)
    for (const { rewrite } of rules()) if (rewrite) frame = await rewrite(frame, request)
    await write(client, frame)
  }

  const open = () => {
    const socket = connect({ host, port: route.target, noDelay: true })
    socket.on("error", () => {}).on("close", () => toClient(() => client.destroySoon()))
    onFrames(socket, (frame) => toClient(() => answer(frame)))
    return socket
  }

  client.on("error", () => {}).on("close", () => toBroker(link.close))
  onFrames(client, (frame) => {
    if (frame.length < shortestHeader) return link.close()
    const request = readRequest(frame, route.broker)
    link.clientId = request.clientId
    link.requests.set(request.type, (link.requests.get(request.type) ?? 0) + 1)
    if (rules().some((rule) => rule.refuses)) return link.close()
    unanswered.set(frame.readInt32BE(4), request)
    toBroker(async () => {
      reach("before", request)
      if (link.isOpen) await write((upstream ??= open()), frame)
      if (link.isOpen) reach("after", request)
    })
  })
  return link
}

const control = (links: ReadonlyArray<Link>, rules: Set<Rule>, applies: Rule["applies"]): Proxy => {
  const closeAll = () => links.filter(applies).forEach((link) => link.close())
  const impose = (rule: Rule): Lasting =>
    Effect.asVoid(
      Effect.acquireRelease(
        Effect.sync(() => rules.add(rule)),
        () => Effect.sync(() => rules.delete(rule))
      )
    )
  // A copy each time, so that one fault can be imposed twice and lifted once.
  const lasting = (fault: Omit<Rule, "applies">) => Effect.suspend(() => impose({ ...fault, applies }))
  return {
    only: (selection) => control(links, rules, (link) => applies(link) && selects(selection, link)),
    closeAll: Effect.sync(closeAll),
    closeAt: (moment, type, options) =>
      Effect.suspend(() => {
        const struck = Promise.withResolvers<Request>()
        const rule: Rule = {
          applies,
          at: (now, request, link) => {
            if (now !== moment || request.type !== type) return
            rules.delete(rule)
            if (options?.all) closeAll()
            link.close()
            struck.resolve(request)
          }
        }
        return Effect.as(
          impose(rule),
          Effect.promise(() => struck.promise)
        )
      }),
    silence: lasting({ silent: true }),
    silenceExisting: Effect.suspend(() => {
      const existing = new Set(links.filter(applies))
      return impose({ applies: (link) => existing.has(link), silent: true })
    }),
    refuse: Effect.andThen(lasting({ refuses: true }), Effect.sync(closeAll)),
    delay: (delay) => lasting({ delay }),
    limit: (bytesPerSecond) => lasting({ bytesPerSecond }),
    rewrite: (type, rewrite) =>
      lasting({ rewrite: (answer, request) => (request.type === type ? rewrite(answer, request) : answer) }),
    connections: () => links.filter(applies).length,
    openConnections: () => links.filter((link) => link.isOpen && applies(link)).length,
    requests: (type) => links.filter(applies).reduce((sum, link) => sum + (link.requests.get(type) ?? 0), 0)
  }
}

/** Listens on each route's loopback port until the scope closes. It reads Kafka's frames, so it cannot carry TLS. */
export const startProxy = Effect.fnUntraced(function* (
  routes: ReadonlyArray<Route>
): Effect.fn.Return<Proxy, never, Scope.Scope> {
  const links: Array<Link> = []
  const rules = new Set<Rule>()
  const proxy = control(links, rules, () => true)
  yield* Effect.addFinalizer(() => proxy.closeAll)
  for (const route of routes) {
    yield* Effect.acquireRelease(
      Effect.callback<Server>((resume) => {
        const server = createServer({ noDelay: true }, (client) => links.push(forward(client, route, rules)))
        server.once("error", (error) => resume(Effect.die(error)))
        server.listen(route.port, host, () => resume(Effect.succeed(server)))
      }),
      (server) => Effect.sync(() => server.close())
    )
  }
  return proxy
})
