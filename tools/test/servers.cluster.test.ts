import { runTool, startCluster } from "@effect-sarama/tools/broker"
import { freePort, isFree } from "@effect-sarama/tools/ports"
import { startPostgres } from "@effect-sarama/tools/postgres"
import { runCommand, temporaryFolder } from "@effect-sarama/tools/processes"
import { describe, expect, it, vi } from "@effect/vitest"
import * as Effect from "effect/Effect"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { existsSync, writeFileSync } from "node:fs"
import { connect } from "node:net"
import { join } from "node:path"
import { findPostgres } from "../setup/paths.ts"

const topics = (brokers: ReadonlyArray<string>, ...args: Array<string>) =>
  runTool("org.apache.kafka.tools.TopicCommand", ["--bootstrap-server", brokers.join(","), ...args])

describe("a local cluster", () => {
  it.effect("keeps its port and data over restarts, and ends with its scope", () =>
    Effect.gen(function* () {
      const node = yield* Effect.gen(function* () {
        const { brokers, nodes, requestCounts } = yield* startCluster({ jmx: true })
        const node = nodes[0]!
        yield* topics(brokers, "--create", "--topic", "kept")
        expect((yield* requestCounts).CreateTopics).toBeGreaterThan(0)
        for (const end of [node.stop, node.kill]) {
          const { pid } = node
          yield* end
          expect(yield* isFree(node.port)).toBe(true)
          yield* node.start
          expect(node.pid).not.toBe(pid)
        }
        expect(yield* topics(brokers, "--list")).toBe("kept\n")
        return node
      }).pipe(Effect.scoped)
      expect(() => process.kill(node.pid, 0)).toThrow("ESRCH")
      expect(existsSync(node.folder)).toBe(false)
    })
  )

  it.effect("of three nodes replicates a topic, and admits a SCRAM user on an extra listener", () =>
    Effect.gen(function* () {
      const cluster = yield* startCluster({
        brokers: 3,
        listeners: { SCRAM: "SASL_PLAINTEXT" },
        formatArgs: ["--add-scram", "SCRAM-SHA-256=[name=billing,password=secret]"],
        properties: {
          "sasl.enabled.mechanisms": "SCRAM-SHA-256",
          "listener.name.scram.scram-sha-256.sasl.jaas.config":
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        }
      })
      const client = join(yield* temporaryFolder("client"), "client.properties")
      writeFileSync(
        client,
        `security.protocol=SASL_PLAINTEXT
        sasl.mechanism=SCRAM-SHA-256
        sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=billing password=secret;`
      )
      yield* topics(cluster.listener("SCRAM"), "--command-config", client, "--create", "--topic", "copied")
      const description = yield* topics(cluster.brokers, "--describe", "--topic", "copied")
      expect(description).toMatch(/ReplicationFactor: 3.*min.insync.replicas=2/)
    })
  )

  it.effect("that cannot start shows the end of the broker's log", () =>
    Effect.gen(function* () {
      const error = yield* Effect.flip(startCluster({ properties: { "metric.reporters": "no.such.Reporter" } }))
      expect(error.message).toMatch(/Kafka broker 1 ended while starting.*no\.such\.Reporter/s)
    })
  )

  it.effect("does not outlive a parent that is killed", () =>
    Effect.gen(function* () {
      const port = yield* freePort
      const program = join(import.meta.dirname, "../bin/kafka.ts")
      const parent = spawn(process.execPath, [program, `--port=${port}`], { stdio: ["ignore", "ignore", "inherit"] })
      yield* Effect.addFinalizer(() => Effect.sync(() => parent.kill("SIGKILL")))
      const waitFor = (check: () => Promise<unknown>) => Effect.promise(() => vi.waitFor(check, 60_000))

      // The socket may still be open when the broker dies.
      const ignoreReset = () => {}
      // Connecting, unlike binding, cannot take the port from the starting broker.
      yield* waitFor(() => once(connect(port, "127.0.0.1").end().on("error", ignoreReset), "connect"))
      parent.kill("SIGKILL")
      yield* waitFor(async () => expect(await Effect.runPromise(isFree(port))).toBe(true))
    })
  )
})

it.effect("a local PostgreSQL answers queries, and ends with its scope", () =>
  Effect.gen(function* () {
    const port = yield* Effect.gen(function* () {
      const { url, port } = yield* startPostgres
      const program = join(findPostgres()!, "psql")
      expect(yield* runCommand({ name: "psql", program, args: ["-XAtc", "select 6 * 7", url] })).toBe("42\n")
      return port
    }).pipe(Effect.scoped)
    expect(yield* isFree(port)).toBe(true)
  })
)
