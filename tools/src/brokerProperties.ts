import { join } from "node:path"
import { host } from "./ports.ts"

/** The security protocols that a listener can speak. */
export type SecurityProtocol = "PLAINTEXT" | "SSL" | "SASL_PLAINTEXT" | "SASL_SSL"

/** Where one node listens and keeps its files. */
export interface NodeLayout<Listener extends string = never> {
  /** The broker id, counted from 1. */
  readonly id: number
  readonly roles: "broker" | "controller" | "broker,controller"
  readonly port: number
  /** The port that the proxy listens on, and the one behind it. */
  readonly proxied: { readonly port: number; readonly target: number } | undefined
  readonly controllerPort: number
  /** The port of each extra listener. */
  readonly listenerPorts: Readonly<Record<Listener, number>>
  readonly folder: string
}

const small = {
  "auto.create.topics.enable": false,
  "log.cleaner.dedupe.buffer.size": 8 * 1024 * 1024,
  "offsets.topic.num.partitions": 1,
  "transaction.state.log.num.partitions": 1
}

// Groups form, and dead members are noticed, in a fraction of the default time.
const quick = {
  "broker.heartbeat.interval.ms": 500,
  "broker.session.timeout.ms": 6000,
  "group.initial.rebalance.delay.ms": 0,
  "group.min.session.timeout.ms": 1000,
  "group.consumer.min.heartbeat.interval.ms": 200,
  "group.consumer.heartbeat.interval.ms": 500,
  "group.consumer.min.session.timeout.ms": 3000,
  "group.consumer.session.timeout.ms": 6000,
  "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500
}

const replication = (nodes: number) => {
  const replicas = Math.min(nodes, 3)
  const inSync = Math.max(replicas - 1, 1)
  return {
    "default.replication.factor": replicas,
    "offsets.topic.replication.factor": replicas,
    "transaction.state.log.replication.factor": replicas,
    "min.insync.replicas": inSync,
    "transaction.state.log.min.isr": inSync
  }
}

const pairs = (values: Readonly<Record<string, string | number>>, separator: string): string =>
  Object.entries(values)
    .map(([name, value]) => `${name}${separator}${value}`)
    .join(",")

// Java reads the file as Latin-1, with backslash escapes.
const escape = (value: string): string =>
  value.replace(/[^ -~]|\\/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)

/** What all nodes of a cluster have in common. */
export interface ClusterLayout {
  readonly nodes: ReadonlyArray<NodeLayout<string>>
  readonly protocols: Readonly<Record<string, SecurityProtocol>>
  readonly timings: "quick" | "default"
  /** Its host:port, for a cluster that has no quorum of its own. */
  readonly zooKeeper: string | undefined
}

/** The properties file of one node. */
export const brokerProperties = (
  node: NodeLayout<string>,
  cluster: ClusterLayout,
  overrides: Readonly<Record<string, string>>
): string => {
  const isBroker = node.roles !== "controller"
  const direct = { PLAINTEXT: node.port, ...node.listenerPorts }
  const listeners = {
    ...(isBroker && direct),
    ...(node.proxied && { PROXIED: node.proxied.target }),
    ...(node.roles !== "broker" && cluster.zooKeeper === undefined && { CONTROLLER: node.controllerPort })
  }
  const advertised = { ...direct, ...(node.proxied && { PROXIED: node.proxied.port }) }
  const voters = cluster.nodes.filter(({ roles }) => roles !== "broker")
  const quorum = {
    "process.roles": node.roles,
    "node.id": node.id,
    "controller.quorum.voters": voters.map(({ id, controllerPort }) => `${id}@${host}:${controllerPort}`).join(","),
    "controller.listener.names": "CONTROLLER"
  }
  return Object.entries({
    ...(cluster.zooKeeper === undefined ? quorum : { "broker.id": node.id, "zookeeper.connect": cluster.zooKeeper }),
    "log.dirs": join(node.folder, "data"),
    listeners: pairs(listeners, `://${host}:`),
    ...(isBroker && {
      "inter.broker.listener.name": "PLAINTEXT",
      "advertised.listeners": pairs(advertised, `://${host}:`)
    }),
    "listener.security.protocol.map": pairs(
      { PLAINTEXT: "PLAINTEXT", CONTROLLER: "PLAINTEXT", ...cluster.protocols },
      ":"
    ),
    ...small,
    ...(cluster.timings === "quick" && quick),
    ...replication(cluster.nodes.filter(({ roles }) => roles !== "controller").length),
    ...overrides
  })
    .map(([name, value]) => `${name}=${escape(String(value))}\n`)
    .join("")
}
