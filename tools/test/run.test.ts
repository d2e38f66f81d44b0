import { expect, it } from "@effect/vitest"
import { spawn, spawnSync } from "node:child_process"
import { once } from "node:events"
import { join } from "node:path"

const launcher = join(import.meta.dirname, "../setup/run.mjs")

it("refuses a step that does not exist", () => {
  const { status, stderr } = spawnSync(process.execPath, [launcher, "kafak"], { encoding: "utf8" })
  expect(status).toBe(1)
  expect(stderr).toContain('There is no step "kafak"')
})

it.for([
  { node: "24", flags: [] },
  { node: "20, which has no execve", flags: ["--import", "data:text/javascript,delete process.execve"] }
])("passes on arguments, signals and the exit code under Node $node", async ({ flags }) => {
  const program =
    "process.on('SIGTERM', () => process.exit(7)); console.log(process.argv[1]); setTimeout(() => {}, 3e4)"
  const child = spawn(process.execPath, [...flags, launcher, "--", "-e", program, "two words"])
  expect(String(await once(child.stdout, "data"))).toBe("two words\n")
  child.kill("SIGTERM")
  expect(await once(child, "exit")).toEqual([7, null])
})
