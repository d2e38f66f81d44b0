import * as Effect from "effect/Effect"
import { runTool } from "./java.ts"
import { host } from "./ports.ts"
import type { ServerError } from "./ServerError.ts"

/** The JVM flags that open JMX on a loopback port. */
export const jmxArgs = (port: number): ReadonlyArray<string> => [
  `-Djava.rmi.server.hostname=${host}`,
  ...[`host=${host}`, `port=${port}`, `rmi.port=${port}`, "authenticate=false", "ssl=false"].map(
    (setting) => `-Dcom.sun.management.jmxremote.${setting}`
  )
]

/** How many requests of each type the brokers behind these JMX ports have served, over all protocol versions. */
export const readRequestCounts = (ports: ReadonlyArray<number>): Effect.Effect<Record<string, number>, ServerError> =>
  Effect.gen(function* () {
    const reports = yield* Effect.forEach(
      ports,
      (port) =>
        runTool("org.apache.kafka.tools.JmxTool", [
          `--jmx-url=service:jmx:rmi:///jndi/rmi://${host}:${port}/jmxrmi`,
          "--object-name=kafka.network:type=RequestMetrics,name=RequestsPerSec,*",
          "--attributes=Count",
          "--report-format=properties",
          "--one-time=true"
        ]),
      { concurrency: "unbounded" }
    )
    const counts: Record<string, number> = {}
    for (const [, request = "", count] of reports.join("\n").matchAll(/request=(\w+).*:Count=(\d+)/g)) {
      counts[request] = (counts[request] ?? 0) + Number(count)
    }
    return counts
  })
