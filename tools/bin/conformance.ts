// Usage: npm run conformance -- [version...]
//
// Runs the conformance suite on each version of Apache Kafka in turn; by default on the old ones that are supported.
import { spawnSync } from "node:child_process"
import { say } from "../setup/commands.ts"

const versions = process.argv.length > 2 ? process.argv.slice(2) : ["2.8", "3.3", "3.9"]
const vitest = ["node_modules/.bin/vitest", "run", "--project", "broker", "test/conformance/"]

const failed = versions.filter((version) => {
  say(`The conformance suite on Apache Kafka ${version}`)
  const env = { ...process.env, KAFKA_VERSION: version, TEST_KAFKA_BROKERS: "" }
  const run = spawnSync(process.execPath, ["tools/setup/run.ts", "kafka", "--", ...vitest], { env, stdio: "inherit" })
  return run.status !== 0
})

say(failed.length === 0 ? `It passed on ${versions.join(", ")}` : `It failed on ${failed.join(", ")}`)
process.exitCode = failed.length === 0 ? 0 : 1
