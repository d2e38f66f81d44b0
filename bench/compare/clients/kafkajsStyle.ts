/** The consumer interface that KafkaJS and Confluent's wrapper have in common. */
import { type Job, type Modes, type Tally, weighHeader } from "../tally.ts"

/** A message of either. */
export interface Message {
  readonly key: unknown
  readonly value: unknown
  readonly headers?: Readonly<Record<string, unknown>> | undefined
}

interface Consumer {
  connect(): Promise<void>
  subscribe(options: { topics: Array<string> }): Promise<void>
  run(options: {
    eachMessage?: (payload: { partition: number; message: Message }) => Promise<void>
    eachBatch?: (payload: { batch: { partition: number; messages: Array<Message> } }) => Promise<void>
  }): Promise<void>
}

/** The handler for messages whose headers are an object. */
export const handlerOf = (tally: Tally): ((partition: number, message: Message) => void) =>
  tally.handler<Message>(({ headers }) => {
    let weight = 0
    for (const name in headers) weight += weighHeader(name, headers[name] as Buffer)
    return weight
  })

/** The modes of such a consumer. */
export const modesOf = (make: (job: Job) => Consumer, subscription: { fromBeginning?: true } = {}): Modes => {
  const mode =
    (options: (handle: ReturnType<typeof handlerOf>) => Parameters<Consumer["run"]>[0]): Modes[string] =>
    async (job, tally) => {
      const consumer = make(job)
      await consumer.connect()
      await consumer.subscribe({ topics: [job.topic], ...subscription })
      await consumer.run(options(handlerOf(tally)))
    }
  return {
    eachMessage: mode((handle) => ({ eachMessage: async ({ message, partition }) => handle(partition, message) })),
    eachBatch: mode((handle) => ({
      eachBatch: async ({ batch }) => {
        for (const message of batch.messages) handle(batch.partition, message)
      }
    }))
  }
}
