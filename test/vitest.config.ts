import { defineConfig } from "vitest/config"
import base from "../vitest.config.ts"

const minutes = 60_000

// Commands of their own, outside `npm test`: they need Go, gigabytes of memory, and the npm registry.
const projects = ["interop", "bounded", "packages"].map((name) => ({
  extends: true as const,
  test: {
    name,
    include: [`test/system/${name}/*.${name}.ts`],
    globalSetup: "tools/src/testBrokerSetup.ts",
    hookTimeout: 10 * minutes,
    testTimeout: 15 * minutes
  }
}))

export default defineConfig({ ...base, test: { ...base.test, projects } })
