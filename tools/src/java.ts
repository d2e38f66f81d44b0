import * as Effect from "effect/Effect"
import { existsSync } from "node:fs"
import { join } from "node:path"
import { kafkaVersion } from "../setup/kafkaVersion.ts"
import { kafkaJars, root } from "../setup/paths.ts"
import { type Command, runCommand } from "./processes.ts"
import { ServerError } from "./ServerError.ts"

// These trade peak speed for a quick start on few cores.
const quickStart = ["-Xms64m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]

const logging = (...settings: ReadonlyArray<string>) => settings.map((it) => `-Dorg.slf4j.simpleLogger.${it}`)

const warnings = logging(
  "defaultLogLevel=warn",
  "showDateTime=true",
  "dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
  "log.kafka.server.KafkaRaftServer=info",
  "log.kafka.server.KafkaServer=info"
)

/** JVM flags that also log rebalances, evictions, transactions' fates and changes of leader. */
export const stateChanges: ReadonlyArray<string> = logging(
  ...["org.apache.kafka.coordinator", "kafka.coordinator", "kafka.cluster.Partition", "state.change.logger"].map(
    (logger) => `log.${logger}=info`
  )
)

const download = (version: string): Command => ({
  name: `The download of Apache Kafka ${version}`,
  program: "env",
  args: [`KAFKA_VERSION=${version}`, process.execPath, join(root, "tools/setup/run.ts"), "kafka"]
})

/** The command that runs a class from Kafka's jars, which it downloads if they are missing. */
export const javaCommand = Effect.fnUntraced(function* (
  mainClass: string,
  args: ReadonlyArray<string>,
  options: { readonly version?: string | undefined; readonly jvmArgs?: ReadonlyArray<string> } = {}
): Effect.fn.Return<Command, ServerError> {
  const version = yield* Effect.try({
    try: () => kafkaVersion(options.version),
    catch: (error) => new ServerError({ message: (error as Error).message })
  })
  const jars = kafkaJars(version)
  if (!existsSync(jars)) yield* runCommand(download(version))
  return {
    name: mainClass,
    program: "java",
    args: [...quickStart, ...warnings, ...(options.jvmArgs ?? []), "-cp", join(jars, "*"), mainClass, ...args]
  }
})

/** Runs one of Kafka's official tools, such as `org.apache.kafka.tools.TopicCommand`, and gives its stdout. */
export const runTool = (
  mainClass: string,
  args: ReadonlyArray<string>,
  options: { readonly stdin?: string; readonly version?: string | undefined } = {}
): Effect.Effect<string, ServerError> =>
  Effect.flatMap(javaCommand(mainClass, args, options), (command) => runCommand(command, options.stdin))
