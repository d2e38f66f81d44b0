import * as Effect from "effect/Effect"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { javaCommand } from "./java.ts"
import { freePort, host } from "./ports.ts"
import { startServer, temporaryFolder } from "./processes.ts"

/** Starts the ZooKeeper among a Kafka version's jars, and gives its host:port. */
export const startZooKeeper = Effect.fnUntraced(function* (version: string | undefined) {
  const [folder, port] = [yield* temporaryFolder("zookeeper"), yield* freePort]
  const config = join(folder, "zoo.cfg")
  const lines = [`dataDir=${folder}`, `clientPortAddress=${host}`, `clientPort=${port}`, "admin.enableServer=false"]
  writeFileSync(config, [...lines, "forceSync=no"].join("\n"))
  const jvmArgs = ["-Dorg.slf4j.simpleLogger.log.org.apache.zookeeper.server.NIOServerCnxnFactory=info"]
  yield* startServer({
    ...(yield* javaCommand("org.apache.zookeeper.server.quorum.QuorumPeerMain", [config], { version, jvmArgs })),
    name: "ZooKeeper",
    logFile: join(folder, "zookeeper.log"),
    readyText: "binding to port",
    killSignal: "SIGKILL"
  })
  return `${host}:${port}`
})
