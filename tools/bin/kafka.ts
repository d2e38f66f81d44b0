// Runs a local broker until Ctrl-C.
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import * as NodeServices from "@effect/platform-node/NodeServices"
import { Command, Flag } from "effect/cli"
import * as Console from "effect/Console"
import * as Effect from "effect/Effect"
import { readFileSync } from "node:fs"
import { ServerError, startCluster } from "../src/broker.ts"

const serve = Effect.fnUntraced(function* ({ port }: { readonly port: number }) {
  yield* Console.log("Starting Apache Kafka")
  const { brokers, nodes } = yield* startCluster({ port })
  yield* Console.log(`Kafka is ready: KAFKA_BROKERS=${brokers.join(",")}\nCtrl-C stops it and deletes its data.`)
  const log = yield* Effect.raceAll(
    nodes.map((node) => Effect.map(node.exited, () => readFileSync(node.logFile, "utf8")))
  )
  return yield* new ServerError({ message: `The broker has ended. Its log ends:\n${log.slice(-4000)}` })
}, Effect.scoped)

const port = Flag.Int("port").pipe(Flag.withDefault(9092), Flag.withDescription("The port on 127.0.0.1 (9092)"))

Command.make("kafka", { port }, serve).pipe(
  Command.run({ version: "0.1.0" }),
  Effect.catchTag("ServerError", (error) =>
    Effect.sync(() => {
      console.error(error.message)
      process.exitCode = 1
    })
  ),
  Effect.provide(NodeServices.layer),
  NodeRuntime.runMain
)
