/** Who runs: a client, one of its modes, and the settings in which it differs from its defaults. */
import type { Job } from "./tally.ts"

/** `client` is a module with `modes`, relative to child.ts, or "sarama" for the Go program. */
export type Contender = Pick<Job, "client" | "mode" | "config">

const client =
  (client: string) =>
  (mode: string, config: Contender["config"] = {}): Contender => ({ client, mode, config })

const ours = client("./clients/effectSarama.ts")
const confluent = client("./clients/confluent.ts")
const platformatic = client("./clients/platformatic.ts")
const kafkajs = client("../peers/kafkajs.ts")
const effectKafka = client("../peers/effectKafka.ts")
const sarama = client("sarama")

// The size of a fetch matters most, and the best one differs from shape to shape.
const byFetchSize = (name: string, make: (bytes: number) => Contender): Record<string, Contender> =>
  Object.fromEntries([128, 256, 512, 1024, 2048, 4096].map((size) => [`${name}/${size}k`, make(size * 1024)]))

const interfaces = [
  "eachMessage",
  "eachBatch",
  "messages",
  "batches",
  "byKey",
  "byTopic",
  "before",
  "retryTopics",
  "reader"
]

// By default librdkafka rests for a second whenever its queue is full.
const rdkafkaTuned = { "fetch.queue.backoff.ms": 10, "queued.min.messages": 20_000, "auto.commit.interval.ms": 1000 }
const wrapperTuned = { ...rdkafkaTuned, "js.consumer.max.cache.size.per.worker.ms": 100 }

/** Every contender by name. "kafka" is `Kafka.layer` and "direct" is `DirectFetch.layer`, both at their defaults. */
export const contenders: Readonly<Record<string, Contender>> = {
  ...Object.fromEntries([...interfaces, "send", "sendAll"].map((mode) => [`kafka/${mode}`, ours(mode)])),
  ...Object.fromEntries(interfaces.map((mode) => [`direct/${mode}`, ours(mode, { direct: true })])),
  "confluent/bare": confluent("bare", rdkafkaTuned),
  "confluent/eachMessage": confluent("eachMessage"),
  "confluent/eachMessage/tuned": confluent("eachMessage", wrapperTuned),
  "confluent/eachBatch": confluent("eachBatch"),
  "confluent/eachBatch/tuned": confluent("eachBatch", { ...wrapperTuned, "js.consumer.max.batch.size": 1000 }),
  "confluent/produce": confluent("produce", { "enable.idempotence": true, "linger.ms": 1 }),
  "kafkajs/eachMessage": kafkajs("eachMessage"),
  "kafkajs/eachBatch": kafkajs("eachBatch"),
  ...byFetchSize("kafkajs/eachBatch", (maxBytes) => kafkajs("eachBatch", { maxBytes })),
  platformatic: platformatic("events"),
  ...byFetchSize("platformatic", (maxBytes) => platformatic("events", { maxBytes, autocommit: 1000 })),
  "effect-kafka/confluent": effectKafka("confluent"),
  "effect-kafka/kafkajs": effectKafka("kafkajs", { maxBytes: 2 ** 20 }),
  sarama: sarama("messages"),
  ...byFetchSize("sarama", (fetchBytes) => sarama("messages", { fetchBytes, channelSize: 4096 }))
}
