import { expect, it } from "@effect/vitest"
import { spawn, spawnSync } from "node:child_process"
import { once } from "node:events"
import { mkdtempDisposableSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { kafkaVersion } from "../setup/kafkaVersion.ts"

const launcher = join(import.meta.dirname, "../setup/run.ts")

it("refuses a step that does not exist", () => {
  const { status, stderr } = spawnSync(process.execPath, [launcher, "kafak"], { encoding: "utf8" })
  expect(status).toBe(1)
  expect(stderr).toContain('There is no step "kafak"')
})

it.for([
  { step: "kafka", tools: {}, needed: "Java 25" },
  { step: "kafka", tools: { java: 'openjdk version "21.0.4"' }, needed: "Java 25" },
  { step: "kafka", tools: { java: 'openjdk version "25"', mvn: "Apache Maven 3.9.11" }, needed: "Maven 3.10" },
  { step: "go", tools: { go: "go version go1.9.7 linux/amd64" }, needed: "Go 1.27" }
])("says in one sentence to install $needed, given $tools", ({ step, tools, needed }) => {
  using folder = mkdtempDisposableSync(join(tmpdir(), "tools-"))
  for (const [name, version] of Object.entries(tools)) {
    writeFileSync(join(folder.path, name), `#!/bin/sh\necho '${version}'`, { mode: 0o755 })
  }
  const env = { PATH: folder.path, XDG_CACHE_HOME: folder.path }
  const { status, stderr } = spawnSync(process.execPath, [launcher, step], { encoding: "utf8", env })
  expect(status).toBe(1)
  expect(stderr).toMatch(new RegExp(`^\\[setup\\] ${needed} or later is needed: install it from .*\n$`))
})

it("passes on arguments, signals and the exit code", async () => {
  const program =
    "process.on('SIGTERM', () => process.exit(7)); console.log(process.argv[1]); setTimeout(() => {}, 3e4)"
  const child = spawn(process.execPath, [launcher, "--", "-e", program, "two words"])
  expect(String(await once(child.stdout, "data"))).toBe("two words\n")
  child.kill("SIGTERM")
  expect(await once(child, "exit")).toEqual([7, null])
})

it.for([
  ["", "4.4.0"],
  [" 3.9 ", "3.9.2"],
  ["3.6.2", "3.6.2"]
])("takes KAFKA_VERSION=%j as %s", ([name, version]) => expect(kafkaVersion(name)).toBe(version))

it.for(["3", "3.", "2.7", "latest", "../3.9.2"])("refuses KAFKA_VERSION=%s, and lists the choices", (KAFKA_VERSION) => {
  const env = { ...process.env, KAFKA_VERSION }
  const { status, stderr } = spawnSync(process.execPath, [launcher, "kafka"], { encoding: "utf8", env })
  expect(status).toBe(1)
  expect(stderr).toContain("KAFKA_VERSION must be one of 2.8, 3.3,")
})
