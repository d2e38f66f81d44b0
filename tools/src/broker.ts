import * as Effect from "effect/Effect"
import * as Record from "effect/Record"
import * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"
import { randomBytes } from "node:crypto"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { isAtLeast, kafkaVersion } from "../setup/kafkaVersion.ts"
import { brokerProperties, type NodeLayout, type SecurityProtocol } from "./brokerProperties.ts"
import { type Controls, makeControls } from "./controls.ts"
import { javaCommand, runTool, stateChanges } from "./java.ts"
import { jmxArgs, readRequestCounts } from "./jmx.ts"
import { freePort, host, isFree } from "./ports.ts"
import { startServer, temporaryFolder } from "./processes.ts"
import { type Proxy, startProxy } from "./proxy.ts"
import { ServerError } from "./ServerError.ts"
import { startZooKeeper } from "./zooKeeper.ts"

export { type NodeLayout, runTool, type SecurityProtocol, ServerError }

/** The size and settings of a local cluster. */
export interface ClusterOptions<Listener extends string = never> {
  /** The number of nodes, 1 by default; with 3, topics get 3 replicas, of which 2 must be in sync. */
  readonly brokers?: number
  /** Who forms the quorum: all brokers by default; the first, so that the others may all die; or a process of its own. */
  readonly controller?: "all" | "first" | "separate"
  /** Puts a proxy that injects faults between clients and each broker. */
  readonly proxy?: boolean | "SASL_PLAINTEXT"
  /** `"default"` keeps Kafka's own timeouts and intervals, which are otherwise shortened. */
  readonly timings?: "quick" | "default"
  /** Kafka's version, such as `"3.9"`; by default `KAFKA_VERSION`, or the newest. */
  readonly version?: string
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
  /** Where the brokers' logs go, if they are to outlive the cluster. They then say more. */
  readonly logFolder?: string
  /** Opens JMX on loopback, which `requestCounts` needs. */
  readonly jmx?: boolean
}

/** One process of a cluster. */
export interface ClusterNode<Listener extends string = never> extends NodeLayout<Listener> {
  /** The plaintext listener that no proxy is in front of, as host:port. */
  readonly address: string
  /** The process id of its latest run. */
  readonly pid: number
  readonly logFile: string
  /** Shuts it down in order, which takes a majority of the nodes to be up. */
  readonly stop: Effect.Effect<void>
  /** Ends it with SIGKILL. */
  readonly kill: Effect.Effect<void>
  /** Stops it with SIGSTOP, which leaves its connections open. */
  readonly freeze: Effect.Effect<void>
  readonly resume: Effect.Effect<void>
  /** Whether it runs and is not frozen. */
  readonly isServing: () => boolean
  /** Starts it again on the same ports and data, and waits until it serves, which takes a majority of the nodes. */
  readonly start: Effect.Effect<void, ServerError>
  /** Waits for its current run to end. */
  readonly exited: Effect.Effect<void>
}

/** A running Apache Kafka cluster on loopback. */
export interface Cluster<Listener extends string = never> extends Controls {
  /** Each broker's address for clients, as host:port: the proxy's, if there is one. */
  readonly brokers: ReadonlyArray<string>
  /** Each broker's address for clients that no fault of the proxy should reach. */
  readonly direct: ReadonlyArray<string>
  /** Needs the option `proxy`. */
  readonly proxy: Proxy
  /** Each node's host:port for an extra listener. */
  readonly listener: (name: Listener) => ReadonlyArray<string>
  /** The brokers, in order of id. */
  readonly nodes: ReadonlyArray<ClusterNode<Listener>>
  readonly separateController: ClusterNode<Listener> | undefined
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
  logFolder: string,
  formatArgs: ReadonlyArray<string> | undefined,
  java: { readonly version: string | undefined; readonly jvmArgs: ReadonlyArray<string> }
) {
  const propertiesFile = join(layout.folder, "server.properties")
  const logFile = join(logFolder, `broker-${layout.id}.log`)
  writeFileSync(propertiesFile, properties)
  if (formatArgs !== undefined) {
    const args = ["format", "--config", propertiesFile, ...formatArgs]
    yield* runTool("kafka.tools.StorageTool", args, { version: java.version })
  }

  const launch = startServer({
    ...(yield* javaCommand("kafka.Kafka", [propertiesFile], java)),
    name: `Kafka broker ${layout.id}`,
    logFile,
    readyText: formatArgs === undefined ? "] started" : "Kafka Server started",
    killSignal: "SIGKILL"
  }).pipe(Scope.provide(yield* Effect.scope))
  let server = yield* launch
  const starting = yield* Semaphore.make(1)
  let frozen: typeof server | undefined

  const node: ClusterNode<Listener> = {
    ...layout,
    address: `${host}:${layout.port}`,
    logFile,
    get pid() {
      return server.pid
    },
    stop: Effect.suspend(() => server.end("SIGTERM")),
    kill: Effect.suspend(() => server.end("SIGKILL")),
    freeze: Effect.sync(() => (frozen = server).signal("SIGSTOP")),
    resume: Effect.sync(() => {
      frozen?.signal("SIGCONT")
      frozen = undefined
    }),
    isServing: () => server.isRunning() && server !== frozen,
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
    const { brokers = 1, controller = "all", properties = {}, timings = "quick", version } = options
    const listeners: Readonly<Record<string, SecurityProtocol>> = options.listeners ?? {}
    if (!Number.isInteger(brokers) || brokers < 1) {
      return yield* new ServerError({ message: `brokers must be a whole number of at least 1, not ${brokers}.` })
    }
    const roles = Array.from({ length: brokers }, (_, index): NodeLayout["roles"] =>
      controller === "all" || (controller === "first" && index === 0) ? "broker,controller" : "broker"
    )
    if (controller === "separate") roles.push("controller")
    // Without ZooKeeper, Kafka 2.8 has no idempotence and no transactions.
    const zooKeeper = isAtLeast(kafkaVersion(version), "3.0") ? undefined : yield* startZooKeeper(version)
    const layouts = yield* Effect.forEach(roles, (role, index) =>
      Effect.all({
        id: Effect.succeed(index + 1),
        port: options.port === undefined ? freePort : claimPort(options.port + index),
        roles: Effect.succeed(role),
        proxied: options.proxy && index < brokers ? Effect.all({ port: freePort, target: freePort }) : Effect.undefined,
        controllerPort: freePort,
        listenerPorts: Effect.all(Record.map(listeners, () => freePort)) as Effect.Effect<Record<Listener, number>>,
        folder: temporaryFolder("kafka")
      })
    )
    const jmxPorts = options.jmx ? yield* Effect.forEach(layouts.slice(0, brokers), () => freePort) : []
    const proxy = yield* startProxy(layouts.flatMap(({ id, proxied }) => (proxied ? [{ broker: id, ...proxied }] : [])))
    const protocols = {
      ...listeners,
      PROXIED: options.proxy === "SASL_PLAINTEXT" ? options.proxy : "PLAINTEXT"
    } as const
    const formatArgs = [`--cluster-id=${randomBytes(16).toString("base64url")}`, ...(options.formatArgs ?? [])]

    // All at once, because no node is ready before a majority has elected a controller.
    const started = yield* Effect.forEach(
      layouts,
      (layout, index) => {
        const overrides = typeof properties === "function" ? properties(layout) : properties
        const jmxPort = jmxPorts[index]
        const jvmArgs = [
          ...(jmxPort === undefined ? [] : jmxArgs(jmxPort)),
          ...(options.logFolder === undefined ? [] : stateChanges),
          ...(options.jvmArgs ?? [])
        ]
        return startNode(
          layout,
          brokerProperties(layout, { nodes: layouts, protocols, timings, zooKeeper }, overrides),
          options.logFolder ?? layout.folder,
          zooKeeper === undefined ? formatArgs : undefined,
          { version, jvmArgs }
        )
      },
      { concurrency: "unbounded" }
    )
    const nodes = started.slice(0, brokers)
    return {
      ...makeControls(() => nodes.filter((node) => node.isServing()).map((node) => node.port)),
      brokers: nodes.map((node) => `${host}:${node.proxied?.port ?? node.port}`),
      direct: nodes.map((node) => node.address),
      get proxy() {
        if (!options.proxy) throw new ServerError({ message: "proxy needs a cluster started with `proxy: true`." })
        return proxy
      },
      separateController: started[brokers],
      listener: (name) => nodes.map((node) => `${host}:${node.listenerPorts[name]}`),
      nodes,
      requestCounts: options.jmx
        ? readRequestCounts(jmxPorts)
        : Effect.fail(new ServerError({ message: "requestCounts needs a cluster started with `jmx: true`." }))
    }
  })
