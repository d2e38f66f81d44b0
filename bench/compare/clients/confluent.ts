import Confluent from "@confluentinc/kafka-javascript"
import { samplesOf } from "../records.ts"
import { cycle } from "../shapes.ts"
import { type Job, type Modes, producerWindow, weighHeader } from "../tally.ts"
import { modesOf } from "./kafkajsStyle.ts"

const settings = ({ broker, config, groupId }: Job) => ({ "bootstrap.servers": broker, "group.id": groupId, ...config })
const fromStart = { "auto.offset.reset": "earliest" } as const

const bare: Modes[string] = (job, tally) => {
  const handle = tally.handler<Confluent.Message>(({ headers = [] }) => {
    let weight = 0
    for (const header of headers) for (const name in header) weight += weighHeader(name, header[name] as Buffer)
    return weight
  })
  let isPolling = false
  let isWoken = false
  // Polling when the queue fills, and again before handling what came, is the addon's quickest way.
  const poll = (): void => {
    isWoken = true
    if (isPolling) return
    isPolling = true
    isWoken = false
    consumer.consume(1000, (error, messages = []) => {
      if (error) throw new Error(error.message)
      isPolling = false
      if (isWoken || messages.length > 0) poll()
      for (const message of messages) handle(message.partition, message)
    })
  }
  const config = { ...settings(job), queue_non_empty_cb: poll }
  const consumer = new Confluent.KafkaConsumer(config, fromStart)
  consumer.setDefaultConsumeTimeout(0)
  consumer.connect({ topic: job.topic }, (error) => {
    if (error) throw new Error(error.message)
    consumer.subscribe([job.topic])
    poll()
    // The addon's wake-up does not keep the process alive.
    setInterval(poll, 1000)
  })
}

const produce: Modes[string] = ({ broker, config, log, topic }, tally) => {
  const samples = samplesOf(log)
  const producer = new Confluent.Producer({ "bootstrap.servers": broker, dr_cb: true, ...config })
  let sent = 0
  const sendOne = (): void => {
    const { key, value } = samples[sent++ % cycle]!
    producer.produce(topic, null, value, key)
  }
  producer.on("delivery-report", (error, { partition }) => {
    if (error) throw new Error(error.message)
    tally.add(partition, 0)
    sendOne()
  })
  producer.connect({ topic }, (error) => {
    if (error) throw new Error(error.message)
    producer.setPollInBackground(true)
    for (let left = producerWindow; left > 0; left--) sendOne()
  })
}

/** The native client's loops, and its KafkaJS-style wrapper. */
export const modes: Modes = {
  bare,
  produce,
  ...modesOf((job) => new Confluent.KafkaJS.Kafka().consumer({ ...settings(job), ...fromStart, log_level: 3 }))
}
