import KafkaJS from "kafkajs"
import { decompressFrameSync } from "lz4-napi"
import { zstdDecompressSync } from "node:zlib"
import { modesOf } from "../compare/clients/kafkajsStyle.ts"
import type { Modes } from "../compare/tally.ts"

// KafkaJS leaves these codecs to its users, so it gets native ones.
KafkaJS.CompressionCodecs[KafkaJS.CompressionTypes.LZ4] = () => ({ decompress: decompressFrameSync })
KafkaJS.CompressionCodecs[KafkaJS.CompressionTypes.ZSTD] = () => ({ decompress: zstdDecompressSync })

/** `eachMessage` and `eachBatch`. */
export const modes: Modes = modesOf(
  ({ broker, config, groupId }) =>
    new KafkaJS.Kafka({ brokers: [broker], logLevel: KafkaJS.logLevel.NOTHING }).consumer({ groupId, ...config }),
  { fromBeginning: true }
)
