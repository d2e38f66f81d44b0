import * as Effect from "effect/Effect"
import { existsSync } from "node:fs"
import { join } from "node:path"
import { kafkaJars } from "../setup/paths.ts"
import { type Command, runCommand } from "./processes.ts"
import { ServerError } from "./ServerError.ts"

// These trade peak speed for a quick start on few cores.
const quickStart = ["-Xms64m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]

const logging = ["defaultLogLevel=warn", "showDateTime=true", "log.kafka.server.KafkaRaftServer=info"].map(
  (setting) => `-Dorg.slf4j.simpleLogger.${setting}`
)

/** The command that runs a class from Kafka's jars. */
export const javaCommand = (
  mainClass: string,
  args: ReadonlyArray<string>,
  jvmArgs: ReadonlyArray<string> = []
): Effect.Effect<Command, ServerError> =>
  Effect.suspend(() =>
    existsSync(kafkaJars)
      ? Effect.succeed({
          name: mainClass,
          program: "java",
          args: [...quickStart, ...logging, ...jvmArgs, "-cp", join(kafkaJars, "*"), mainClass, ...args]
        })
      : Effect.fail(new ServerError({ message: "Apache Kafka is not downloaded. Run `npm run setup`." }))
  )

/** Runs one of Kafka's official tools, such as `org.apache.kafka.tools.TopicCommand`, and gives its stdout. */
export const runTool = (
  mainClass: string,
  args: ReadonlyArray<string>,
  options?: { readonly stdin?: string }
): Effect.Effect<string, ServerError> =>
  Effect.flatMap(javaCommand(mainClass, args), (command) => runCommand(command, options?.stdin))
