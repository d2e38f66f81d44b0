/** librdkafka's settings for each kind of client. */
import * as Redacted from "effect/Redacted"
import * as Check from "../../shared/check.ts"
import type { Sasl, Settings } from "../../../Connection.ts"
import type * as Port from "../../../Port.ts"
import * as Brokers from "../../brokers.ts"
import type { Binding, Properties } from "./binding.ts"

/** How often a member hears of its coordinator's state, and a reader of its traffic. */
export const statisticsIntervalMs = 1000

/** How often new partitions and topics are looked for. */
export const metadataIntervalMs = 5000

// Aliases are listed too. The value is the option to use instead, if there is one.
const reserved: ReadonlyArray<readonly [names: string, option?: string]> = [
  ["bootstrap.servers metadata.broker.list", "brokers"],
  ["client.id", "clientId"],
  ["security.protocol", "tls or sasl"],
  ["ssl.ca.pem ssl.certificate.pem ssl.key.pem ssl.key.password", "tls"],
  ["enable.ssl.certificate.verification", "tls.verify"],
  ["ssl.endpoint.identification.algorithm", "tls.verifyHostname"],
  ["sasl.mechanism sasl.mechanisms sasl.username sasl.password sasl.oauthbearer.method", "sasl"],
  ["group.id", "groupId"],
  ["group.instance.id", "instanceId"],
  ["group.protocol group.protocol.type", "protocol"],
  ["partition.assignment.strategy group.remote.assignor", "assignor"],
  ["session.timeout.ms", "sessionTimeout"],
  ["heartbeat.interval.ms", "heartbeatInterval"],
  ["max.poll.interval.ms", "stallTimeout"],
  ["enable.auto.commit auto.commit.enable auto.commit.interval.ms", "autoCommit"],
  ["auto.offset.reset", "initialOffset or outOfRange"],
  ["isolation.level", "isolation"],
  ["fetch.wait.max.ms", "maxWait"],
  ["fetch.min.bytes", "minBytes"],
  ["max.partition.fetch.bytes fetch.message.max.bytes", "partitionFetchBytes"],
  ["fetch.max.bytes queued.max.messages.kbytes queued.min.messages", "maxBufferBytes"],
  ["message.max.bytes", "maxRecordBytes"],
  ["message.timeout.ms delivery.timeout.ms retries message.send.max.retries", "deliveryTimeout"],
  ["linger.ms queue.buffering.max.ms", "linger"],
  ["compression.codec compression.type", "compression"],
  ["partitioner", "partitioner"],
  ["transactional.id", "transactionalId"],
  ["transaction.timeout.ms", "transactionTimeout"],
  ["enable.idempotence acks request.required.acks queuing.strategy delivery.report.only.error"],
  ["enable.auto.offset.store offset.store.method enable.partition.eof check.crcs topic.blacklist"],
  ["allow.auto.create.topics statistics.interval.ms log_level log.queue log.connection.close enabled_events"]
]

const refusal = (name: string): string | undefined => {
  const bare = name.replace(/^topic\./, "")
  const entry = reserved.find(([names]) => names.split(" ").some((known) => known === name || known === bare))
  if (entry === undefined) return undefined
  return `cannot be set, since the guarantees rest on it${entry[1] === undefined ? "" : `. Use ${entry[1]}`}`
}

/** Throws for a raw property that is reserved, or that librdkafka does not take. */
export const checkRaw = (binding: Binding, raw: Properties): void => {
  for (const [name, value] of Object.entries(raw)) {
    const field = `rdkafka.${name}`
    const rule = refusal(Check.id("rdkafka", name))
    if (rule !== undefined) throw Check.invalid(field, rule)
    try {
      // oxlint-disable-next-line no-new -- the constructor is what checks a property
      new binding.AdminClient({ [name]: value })
    } catch (error) {
      throw Check.invalid(field, `is refused by librdkafka: ${(error as Error).message}`)
    }
  }
}

const tlsProperties = ({
  ca,
  cert,
  key,
  passphrase,
  verify,
  verifyHostname
}: NonNullable<Settings["tls"]>): Properties => ({
  "enable.ssl.certificate.verification": verify,
  "ssl.endpoint.identification.algorithm": verifyHostname ? "https" : "none",
  ...(ca && { "ssl.ca.pem": ca }),
  ...(cert && { "ssl.certificate.pem": cert }),
  ...(key && { "ssl.key.pem": Redacted.value(key) }),
  ...(passphrase && { "ssl.key.password": Redacted.value(passphrase) })
})

const saslProperties = (sasl: Sasl): Properties => ({
  "sasl.mechanisms": sasl.mechanism.toUpperCase(),
  ...("password" in sasl && { "sasl.username": sasl.username, "sasl.password": Redacted.value(sasl.password) })
})

/** A client's own properties, on top of those that all share; raw ones come last. */
export const complete = ({ brokers, clientId, rack, tls, sasl, rdkafka }: Settings, own: Properties): Properties => ({
  "bootstrap.servers": Brokers.format(brokers),
  "client.id": clientId,
  ...(rack !== undefined && { "client.rack": rack }),
  "security.protocol": `${sasl ? "sasl_" : ""}${tls ? "ssl" : "plaintext"}`,
  ...(tls && tlsProperties(tls)),
  ...(sasl && saslProperties(sasl)),
  "allow.auto.create.topics": false,
  "enable.metrics.push": false,
  // Azure's load balancers drop a connection after 240 idle seconds, and tell neither end.
  "connections.max.idle.ms": 230_000,
  "metadata.max.age.ms": 900_000,
  "reconnect.backoff.max.ms": 1000,
  "socket.connection.setup.timeout.ms": 10_000,
  "socket.keepalive.enable": true,
  ...own,
  ...rdkafka,
  ...(own["debug"] && rdkafka["debug"] && { debug: `${own["debug"]},${rdkafka["debug"]}` })
})

/** A consumer that commits only what it is told to, and never chooses an offset. */
export const consumer = (groupId: string): Properties => ({
  "group.id": groupId,
  "group.protocol": "classic",
  "enable.auto.commit": false,
  "enable.auto.offset.store": false,
  "auto.offset.reset": "error"
})

/** A whole number within the range that librdkafka takes. */
export const clamp = (value: number, min: number, max: number): number =>
  Math.min(Math.max(Math.floor(value), min), max)

/** A consumer that joins a group. */
export const member = ({ groupId, instanceId, protocol, rebalanceTimeoutMs }: Port.MemberOptions): Properties => ({
  ...consumer(groupId),
  ...(instanceId !== undefined && { "group.instance.id": instanceId }),
  "group.protocol": protocol.name,
  ...(protocol.name === "consumer"
    ? // Only a debug line tells that the broker lacks this protocol's heartbeat.
      { "group.remote.assignor": protocol.assignor, debug: "cgrp" }
    : {
        "partition.assignment.strategy": protocol.assignor,
        "session.timeout.ms": protocol.sessionTimeoutMs,
        "heartbeat.interval.ms": protocol.heartbeatIntervalMs
      }),
  "max.poll.interval.ms": clamp(
    rebalanceTimeoutMs,
    Math.max(3 * statisticsIntervalMs, protocol.name === "classic" ? protocol.sessionTimeoutMs : 0),
    86_400_000
  ),
  // A request that times out closes its connection, in time to open another within the default session.
  "socket.timeout.ms": 15_000,
  "statistics.interval.ms": statisticsIntervalMs,
  "topic.metadata.refresh.interval.ms": metadataIntervalMs
})

const partitioners = { murmur2: "murmur2_random", fnv1a: "fnv1a_random", crc32: "consistent_random" }

// Room for the headers of a record and of its batch.
const framingBytes = 1024

/** An idempotent producer. */
export const producer = (options: Port.ProducerOptions): Properties => ({
  "enable.idempotence": true,
  acks: "all",
  "message.timeout.ms": options.deliveryTimeoutMs,
  "linger.ms": options.lingerMs,
  "compression.codec": options.compression,
  partitioner: partitioners[options.partitioner],
  "message.max.bytes": Math.max(options.maxRecordBytes + framingBytes, 16_384),
  "queue.buffering.max.kbytes": Math.max(32_768, Math.ceil(options.maxRecordBytes / 512)),
  "topic.metadata.refresh.interval.ms": metadataIntervalMs,
  // How long a record waits for a topic that the broker does not know.
  "topic.metadata.propagation.max.ms": 1000,
  ...(options.transaction && {
    "transactional.id": options.transaction.id,
    "transaction.timeout.ms": options.transaction.timeoutMs,
    // The broker refuses a transaction for a few milliseconds after the last one, which costs one back-off each time.
    "retry.backoff.ms": 10
  })
})
