// Runs effect-sarama and its peers side by side on one broker. docs/performance.md has the method.
import { Admin, Kafka } from "@effect-sarama/core"
import { startCluster } from "@effect-sarama/tools/broker"
import { runCommand, startChild, temporaryFolder } from "@effect-sarama/tools/processes"
import * as NodeRuntime from "@effect/platform-node/NodeRuntime"
import * as Arr from "effect/Array"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import { randomUUID } from "node:crypto"
import { cpus, loadavg } from "node:os"
import { join } from "node:path"
import { contenders } from "./contenders.ts"
import { type Figures, figuresOf, shapeTable } from "./figures.ts"
import { fill, trickle } from "./fill.ts"
import { readFlags } from "./flags.ts"
import { checksumOf } from "./records.ts"
import type { Log, Shape } from "./shapes.ts"
import type { Job, Result } from "./tally.ts"
import { targetTable } from "./targets.ts"

const flags = readFlags()
const here = (path: string): string => join(import.meta.dirname, path)
const command = (program: string, ...args: ReadonlyArray<string>) => ({ name: program, program, args })

const preparePeers = Effect.gen(function* () {
  const sarama = join(yield* temporaryFolder("bench"), "sarama")
  const clients = flags.shapes.flatMap(([, shape]) => shape.contenders.map((name) => contenders[name]!.client))
  if (clients.some((client) => client.startsWith("../peers/"))) {
    yield* runCommand(command("npm", "install", "--prefix", here("../peers"), "--no-save", "--ignore-scripts"))
  }
  if (clients.includes("sarama")) yield* runCommand(command("go", "build", "-C", here("../sarama"), "-o", sarama))
  return sarama
})

// The contenders load the compiled packages, as users do, and not the sources that this process runs.
const useBuild = Effect.map(runCommand(command("npm", "run", "build", "--prefix", here("../.."))), () => {
  process.env["NODE_OPTIONS"] = process.env["NODE_OPTIONS"]?.replaceAll("-C effect-sarama-source", "") ?? ""
})

interface Broker {
  readonly address: string
  /** Where its files are, if it was started here. */
  readonly folder?: string
}

// The operating system may drop pages that only the quickest contenders get as far as.
const intoPageCache = (folder: string, topic: string) =>
  runCommand(command("sh", "-c", 'find "$1" -path "*/$2-*.log" -exec cat {} + > /dev/null', "sh", folder, topic))

const startBroker = Effect.map(
  startCluster({ jvmArgs: ["-XX:TieredStopAtLevel=4"], properties: { "log.segment.delete.delay.ms": "0" } }),
  ({ nodes }): Broker => nodes[0]!
)

/** A topic that holds the log. Under `--broker` one that has a backlog outlives the scope. */
const topicOf = Effect.fnUntraced(function* (broker: string, log: Log) {
  const admin = yield* Admin.Admin
  const isKept = flags.broker !== undefined && log.messages > 0
  const topic = `bench-${isKept ? Object.values(log).join("-") : randomUUID()}`
  if (!(yield* admin.ensureTopic({ name: topic, partitions: log.partitions }))) return topic
  let isFilled = false
  yield* Effect.addFinalizer(() => (isKept && isFilled ? Effect.void : Effect.orDie(admin.deleteTopic(topic))))
  yield* fill(broker, topic, log)
  isFilled = true
  // Otherwise the first rounds share the machine with the writing of these pages.
  yield* runCommand(command("sync"))
  return topic
})

const runOnce = Effect.fnUntraced(function* (sarama: string, name: string, shape: Shape, job: Job) {
  const printed = yield* Deferred.make<Result>()
  const launch = job.client === "sarama" ? [sarama] : [process.execPath, here("child.ts")]
  const child = yield* startChild(command(launch[0]!, ...launch.slice(1), JSON.stringify(job)), (line) => {
    if (line.includes('"checksum"')) Deferred.doneUnsafe(printed, Effect.succeed(JSON.parse(line)))
  })
  const failure = (problem: string) =>
    Effect.fail(new Error(`${name} on "${shape.title}" ${problem}.\n${child.stderr()}`))
  const result = yield* Deferred.await(printed).pipe(
    Effect.raceFirst(Effect.flatMap(child.exited, (code) => failure(`ended with ${code}`))),
    Effect.timeoutOrElse({ duration: job.limitMs + 60_000, orElse: () => failure("did not finish") })
  )
  const expected = shape.work === "produce" ? 0 : checksumOf(shape, result.counts)
  return result.checksum === expected ? result : yield* failure(`has checksum ${result.checksum}, not ${expected}`)
}, Effect.scoped)

const measure = Effect.fnUntraced(function* (
  sarama: string,
  { address: broker, folder }: Broker,
  topic: string,
  shape: Shape
) {
  const { log, work } = shape
  const { limitMs } = flags
  const warmUp = { ms: 1500, messages: log.messages / 5 }
  if (work === "delay") yield* Effect.forkScoped(trickle(broker, topic, log))
  const results = new Map(shape.contenders.map((name) => [name, [] as Array<Result>]))
  for (let round = 0; round < flags.rounds; round++) {
    // Every other round runs backwards, so that no contender always follows the same one.
    for (const name of round % 2 === 0 ? shape.contenders : shape.contenders.toReversed()) {
      const job: Job = { ...contenders[name]!, broker, topic, groupId: randomUUID(), log, work, warmUp, limitMs }
      if (folder !== undefined && log.messages > 0) yield* intoPageCache(folder, topic)
      results.get(name)!.push(yield* runOnce(sarama, name, shape, job))
    }
  }
  return new Map([...results].map(([name, runs]) => [name, figuresOf(runs)]))
}, Effect.scoped)

const main = Effect.gen(function* () {
  console.log(`${cpus().length} × ${cpus()[0]?.model}, Node ${process.version}, load ${loadavg()[0]!.toFixed(1)}`)
  const sarama = yield* preparePeers
  yield* useBuild
  const broker = flags.broker === undefined ? yield* startBroker : { address: flags.broker }
  const measured = new Map<string, ReadonlyMap<string, Figures>>()
  const sharingLogs = Arr.groupWith(flags.shapes, ([, a], [, b]) => a.log === b.log)
  yield* Effect.forEach(sharingLogs, (group) =>
    Effect.gen(function* () {
      const topic = yield* topicOf(broker.address, group[0][1].log)
      for (const [name, shape] of group) {
        measured.set(name, yield* measure(sarama, broker, topic, shape))
        console.log(`\n${name}: ${shape.title}\n\n${shapeTable(measured.get(name)!)}`)
      }
    }).pipe(Effect.scoped)
  ).pipe(Effect.provide(Admin.layer), Effect.provide(Kafka.layer({ brokers: [broker.address] })))
  console.log(`\nTargets\n\n${targetTable(measured)}`)
})

NodeRuntime.runMain(Effect.scoped(main))
