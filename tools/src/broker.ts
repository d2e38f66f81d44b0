import * as Effect from "effect/Effect"
import * as Record from "effect/Record"
import * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"
import { randomBytes } from "node:crypto"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { brokerProperties, type NodeLayout, type SecurityProtocol } from "./brokerProperties.ts"
import { javaCommand, runTool } from "./java.ts"
import { jmxArgs, readRequestCounts } from "./jmx.ts"
import { freePort, host, isFree } from "./ports.ts"
import { startServer, temporaryFolder } from "./processes.ts"
import { ServerError } from "./ServerError.ts"

export { type NodeLayout, runTool, type SecurityProtocol, ServerError }

/** The size and settings of a local cluster. */
export interface ClusterOptions<Listener extends string = never> {
  /** The number of nodes, 1 by default; with 3, topics get 3 replicas, of which 2 must be in sync. */
  readonly brokers?: number
  /** The first node's plaintext port, which later nodes count up from; free ports by default. */
  readonly port?: number
  /** Broker properties, which override the defaults. */
  readonly properties?:
    | Readonly<Record<string, string>>
    | ((node: NodeLayout<NoInfer<Listener>>) => Readonly<Record<string, string>>)
  /** Extra listeners on free ports, by upper-case name: `{ SECURE: "SASL_SSL" }`. */
  readonly listeners?: Readonly<Record<Listener, SecurityProtocol>>
  /** Extra arguments for formatting the storage, such as `--add-scram`. */
  readonly formatArgs?: ReadonlyArray<string>
  /** JVM flags, which override the defaults; `-XX:TieredStopAtLevel=4` restores peak speed. */
  readonly jvmArgs?: ReadonlyArray<string>
  /** Opens JMX on loopback, which `requestCounts` needs. */
  readonly jmx?: boolean
}

/** One combined broker and controller. */
export interface ClusterNode<Listener extends string = never> extends NodeLayout<Listener> {
  /** The plaintext listener, as host:port. */
  readonly address: string
  /** The process id of its latest run. */
  readonly pid: number
  readonly logFile: string
  /** Shuts it down in order, which takes a majority of the nodes to be up. */
  readonly stop: Effect.Effect<void>
  /** Ends it with SIGKILL. */
  readonly kill: Effect.Effect<void>
  /** Starts it again on the same ports and data, and waits until it serves, which takes a majority of the nodes. */
  readonly start: Effect.Effect<void, ServerError>
  /** Waits for its current run to end. */
  readonly exited: Effect.Effect<void>
}

/** A running Apache Kafka cluster on loopback. */
export interface Cluster<Listener extends string = never> {
  /** Each node's plaintext listener, as host:port. */
  readonly brokers: ReadonlyArray<string>
  /** Each node's host:port for an extra listener. */
  readonly listener: (name: Listener) => ReadonlyArray<string>
  readonly nodes: ReadonlyArray<ClusterNode<Listener>>
  /** Requests served by type, over all nodes, since each last started; consumers' fetches are `FetchConsumer`. */
  readonly requestCounts: Effect.Effect<Readonly<Record<string, number>>, ServerError>
}

const claimPort = Effect.fnUntraced(function* (port: number) {
  if (!Number.isInteger(port) || port < 1 || port > 65_535) {
    return yield* new ServerError({ message: `The port must be a whole number from 1 to 65535, not ${port}.` })
  }
  if (yield* isFree(port)) return port
  return yield* new ServerError({ message: `${host}:${port} is in use or not permitted. Choose another port.` })
})

const startNode = Effect.fnUntraced(function* <Listener extends string>(
  layout: NodeLayout<Listener>,
  properties: string,
  formatArgs: ReadonlyArray<string>,
  jvmArgs: ReadonlyArray<string>
) {
  const propertiesFile = join(layout.folder, "server.properties")
  const logFile = join(layout.folder, "server.log")
  writeFileSync(propertiesFile, properties)
  yield* runTool("kafka.tools.StorageTool", ["format", "--config", propertiesFile, ...formatArgs])

  const launch = startServer({
    ...(yield* javaCommand("kafka.Kafka", [propertiesFile], jvmArgs)),
    name: `Kafka broker ${layout.id}`,
    logFile,
    readyText: "Kafka Server started",
    killSignal: "SIGKILL"
  }).pipe(Scope.provide(yield* Effect.scope))
  let server = yield* launch
  const starting = yield* Semaphore.make(1)

  const node: ClusterNode<Listener> = {
    ...layout,
    address: `${host}:${layout.port}`,
    logFile,
    get pid() {
      return server.pid
    },
    stop: Effect.suspend(() => server.end("SIGTERM")),
    kill: Effect.suspend(() => server.end("SIGKILL")),
    exited: Effect.suspend(() => server.exited),
    start: Effect.gen(function* () {
      if (!server.isRunning()) server = yield* launch
    }).pipe(starting.withPermits(1))
  }
  return node
})

/** Starts Apache Kafka and waits until every node serves; closing the scope kills it and removes its data. */
export const startCluster = <Listener extends string = never>(
  options: ClusterOptions<Listener> = {}
): Effect.Effect<Cluster<Listener>, ServerError, Scope.Scope> =>
  Effect.gen(function* () {
    const { brokers = 1, properties = {} } = options
    const listeners: Readonly<Record<string, SecurityProtocol>> = options.listeners ?? {}
    if (!Number.isInteger(brokers) || brokers < 1) {
      return yield* new ServerError({ message: `brokers must be a whole number of at least 1, not ${brokers}.` })
    }
    const layouts = yield* Effect.forEach(
      Array.from({ length: brokers }, (_, index) => index),
      (index) =>
        Effect.all({
          id: Effect.succeed(index + 1),
          port: options.port === undefined ? freePort : claimPort(options.port + index),
          controllerPort: freePort,
          listenerPorts: Effect.all(Record.map(listeners, () => freePort)) as Effect.Effect<Record<Listener, number>>,
          folder: temporaryFolder("kafka")
        })
    )
    const jmxPorts = options.jmx ? yield* Effect.forEach(layouts, () => freePort) : []
    const formatArgs = [`--cluster-id=${randomBytes(16).toString("base64url")}`, ...(options.formatArgs ?? [])]

    // All at once, because no node is ready before a majority has elected a controller.
    const nodes = yield* Effect.forEach(
      layouts,
      (layout, index) => {
        const overrides = typeof properties === "function" ? properties(layout) : properties
        const jmxPort = jmxPorts[index]
        const jvmArgs = [...(jmxPort === undefined ? [] : jmxArgs(jmxPort)), ...(options.jvmArgs ?? [])]
        return startNode(layout, brokerProperties(layout, layouts, listeners, overrides), formatArgs, jvmArgs)
      },
      { concurrency: "unbounded" }
    )
    return {
      brokers: nodes.map((node) => node.address),
      listener: (name) => nodes.map((node) => `${host}:${node.listenerPorts[name]}`),
      nodes,
      requestCounts: options.jmx
        ? readRequestCounts(jmxPorts)
        : Effect.fail(new ServerError({ message: "requestCounts needs a cluster started with `jmx: true`." }))
    }
  })
