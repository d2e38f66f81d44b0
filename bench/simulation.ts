// How many simulated runs fit in a second, and how that grows with the job. It goes by CPU time, so load matters less.
import { Handler } from "@effect-sarama/consumer"
import { Simulation } from "@effect-sarama/testing"
import * as Effect from "effect/Effect"
import { loadavg } from "node:os"

const measure = async (messages: number, runs: number): Promise<Record<string, number>> => {
  const records = Array.from({ length: messages }, (_, index) => ({ key: `key-${index}`, value: "x".repeat(100) }))
  const handler = Handler.eachMessage(Simulation.finished)
  const start = { cpu: process.cpuUsage(), thread: process.threadCpuUsage(), at: performance.now() }
  const report = await Effect.runPromise(Simulation.run({ topics: { orders: 6 }, members: 3, records, handler, runs }))
  const rate = ({ system, user }: NodeJS.CpuUsage): number => Math.round(runs / ((system + user) / 1e6))
  return {
    messages,
    runs,
    "runs per CPU second": rate(process.cpuUsage(start.cpu)),
    // Without the compiler's and the collector's threads, which a quiet machine runs on another core.
    "on the main thread": rate(process.threadCpuUsage(start.thread)),
    "runs per second": Math.round(runs / ((performance.now() - start.at) / 1000)),
    "faults per run": Number((Object.values(report.faults).reduce((sum, count) => sum + count) / runs).toFixed(1)),
    "simulated seconds per run": Math.round(report.simulatedMillis / runs / 1000)
  }
}

console.log("3 members and 6 partitions; the first row includes the warm-up.")
console.table([await measure(200, 200), await measure(200, 500), await measure(2000, 50), await measure(20_000, 10)])
console.log(`Load average: ${loadavg()[0]!.toFixed(1)}`)
