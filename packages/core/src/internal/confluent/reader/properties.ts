/** librdkafka's settings for a consumer that only fetches. */
import type * as Port from "../../../Port.ts"
import * as Check from "../../shared/check.ts"
import type { Properties } from "../native/binding.ts"
import type { Driver } from "../native/client.ts"
import { clamp, consumer, statisticsIntervalMs } from "../native/properties.ts"
import type { Limits } from "./fetchSize.ts"

/** The queue is checked before a fetch, so its limit and a response share `maxBufferBytes`. */
export const readerProperties = (options: Port.ReaderOptions, { fetchBytes, queuedMessages }: Limits): Properties => ({
  ...consumer(options.groupId ?? "effect-sarama-reader"),
  "enable.partition.eof": true,
  "isolation.level": options.isolation,
  "fetch.wait.max.ms": clamp(options.maxWaitMs, 0, 300_000),
  "fetch.min.bytes": clamp(options.minBytes, 1, 100_000_000),
  "max.partition.fetch.bytes": clamp(options.partitionFetchBytes, 1, 1_000_000_000),
  "fetch.max.bytes": clamp(fetchBytes, 1000, 50 * 2 ** 20),
  // Only a floor for fetch.max.bytes: the broker always sends the first batch whole.
  "message.max.bytes": 1000,
  "receive.message.max.bytes": Check.maxInt32,
  "queued.max.messages.kbytes": clamp(options.maxBufferBytes / 4 / 1024, 1, 2_097_151),
  "queued.min.messages": queuedMessages,
  "statistics.interval.ms": statisticsIntervalMs,
  "fetch.queue.backoff.ms": 10,
  // The longest allowed. It is for a whole response, however steadily that arrives; the statistics show silence.
  "socket.timeout.ms": 300_000,
  // A leader that is cut off from its cluster goes on answering that there is nothing new.
  "topic.metadata.refresh.interval.ms": 30_000
})

/** Adds the debugging of metadata, which tells topic ids, and keeps it out of the log of a user who asked for none. */
export const readerDriver = ({ settings, log, ...rest }: Driver): Driver => {
  const { debug } = settings.rdkafka
  return {
    ...rest,
    settings: { ...settings, rdkafka: { ...settings.rdkafka, debug: debug ? `${debug},metadata` : "metadata" } },
    log: (line) => (debug || line.severity < 7 ? log(line) : undefined)
  }
}
