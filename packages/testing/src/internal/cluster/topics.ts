import type { TopicSpec } from "@effect-sarama/core/Admin"
import { Code, fromCode } from "@effect-sarama/core/internal/shared/brokerErrors"
import * as Check from "@effect-sarama/core/internal/shared/check"
import * as KafkaError from "@effect-sarama/core/KafkaError"
import * as Partition from "@effect-sarama/core/Partition"
import type { MemberOptions } from "@effect-sarama/core/Port"
import * as Predicate from "effect/Predicate"
import { hash } from "node:crypto"
import { eachOnItsOwn } from "../network/network.ts"
import { Log } from "./log.ts"
import { configOf, type TopicConfig } from "./topicConfig.ts"

/** The most partitions that a topic may have; a broker refuses to create more at once. */
const maxPartitions = 10_000

const metricName = (topic: string): string => topic.replaceAll(".", "_")

/** A topic and its partitions. */
export interface Topic {
  id: string
  readonly logs: Array<Log>
  readonly config: TopicConfig
  /** How many records have been spread over the partitions for want of a key. */
  keyless: number
}

/** The cluster's topics. Methods throw a `KafkaError` where a broker would answer with one. */
export class Topics {
  private readonly byName = new Map<string, Topic>()
  private readonly byMetricName = new Map<string, string>()
  private readonly timesMade = new Map<string, number>()
  private readonly changed: () => void

  constructor(changed: () => void) {
    this.changed = changed
  }

  get names(): Array<string> {
    return [...this.byName.keys()]
  }

  get(name: string): Topic {
    const topic = this.byName.get(name)
    if (topic !== undefined) return topic
    const known = this.names.slice(0, 10).join(", ") || "none"
    const message = `Topic ${name} does not exist. Create it, or name it in the topics of TestKafka.layer (there are: ${known}).`
    throw KafkaError.make({ _tag: "UnknownTopic", topic: name, message })
  }

  log(of: Partition.TopicPartition): Log {
    const { logs } = this.get(of.topic)
    const log = logs[of.partition]
    if (log !== undefined) return log
    const message = `Partition ${Partition.label(of)} does not exist: the topic has partitions 0 to ${logs.length - 1}.`
    throw KafkaError.make({ _tag: "UnknownTopic", topic: of.topic, message })
  }

  /** The names of the existing topics that a subscription takes. */
  matching(subscription: MemberOptions["topics"]): ReadonlyArray<string> {
    return subscription instanceof RegExp
      ? this.names.filter((name) => subscription.test(name))
      : subscription.filter((name) => this.byName.has(name))
  }

  /** False if it was there already. */
  create({ config, name, partitions }: TopicSpec): boolean {
    if (this.byName.has(name)) return false
    const twin = this.byMetricName.get(metricName(name))
    if (twin !== undefined) {
      const why = `it collides with ${twin}, since Kafka's metrics do not tell "." from "_"`
      throw fromCode(Code.invalidTopicException, { action: `create topic ${name}` }, why)
    }
    Check.integer("partitions", partitions, 1, maxPartitions)
    this.byName.set(name, { config: configOf(name, config), id: this.nextId(name), logs: [], keyless: 0 })
    this.byMetricName.set(metricName(name), name)
    this.grow(name, partitions)
    return true
  }

  grow(name: string, partitions: number): void {
    const { id, logs } = this.get(name)
    Check.integer("partitions", partitions, logs.length + 1, maxPartitions)
    while (logs.length < partitions) logs.push(new Log(name, logs.length, id))
    this.changed()
  }

  delete(name: string): void {
    for (const log of this.get(name).logs) log.delete()
    this.byName.delete(name)
    this.byMetricName.delete(metricName(name))
    this.changed()
  }

  /** Deletes the messages before each offset, or none if one is past the end of its log. */
  deleteRecords(before: ReadonlyArray<Partition.PartitionOffset>): void {
    for (const at of before) if (at.offset > this.log(at).end) throw this.log(at).outOfRange(at.offset)
    eachOnItsOwn(before, (at) => {
      const { compacts, deletes } = this.get(at.topic).config
      if (deletes || !compacts) return this.log(at).deleteBefore(at.offset)
      const action = `delete records of ${Partition.label(at)}`
      throw fromCode(Code.policyViolation, { action }, "the topic's cleanup.policy is compact, without delete")
    })
  }

  /** Deletes a topic and makes it again so quickly that no group sees it missing. */
  recreate(name: string): void {
    const topic = this.get(name)
    topic.id = this.nextId(name)
    for (const log of topic.logs) log.recreate(topic.id)
  }

  // The same in every run, so that a simulation replays exactly.
  private nextId(name: string): string {
    const times = (this.timesMade.get(name) ?? 0) + 1
    this.timesMade.set(name, times)
    return hash("sha256", `${name}/${times}`, "buffer").toString("base64url", 0, 16)
  }
}

/** The option `topics`, validated: names and their numbers of partitions. */
export const topicsOf = (topics: Readonly<Record<string, number>>): Map<string, number> => {
  if (!Predicate.isObject(topics) || Symbol.iterator in topics) {
    throw Check.expected("topics", "an object of names and partition counts, such as { orders: 6 }", topics)
  }
  const counts = new Map<string, number>()
  for (const [given, count] of Object.entries(topics)) {
    const partitions = Check.integer(`topics.${given}`, count, 1, maxPartitions)
    const name = Check.topic("topics", given)
    if (counts.has(name)) throw Check.invalid("topics", `names ${name} twice`)
    counts.set(name, partitions)
  }
  return counts
}
