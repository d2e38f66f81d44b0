import { defineConfig } from "vitest/config"
import { projects } from "./vitest.workspace.ts"

const source = "effect-sarama-source"

export default defineConfig({
  // Under plain `resolve`, the condition is ignored and the tests run against dist.
  ssr: { resolve: { conditions: [source] } },
  test: {
    projects,
    pool: "forks",
    // Tests on a broker mostly wait, so there may be more workers than cores.
    maxWorkers: 3,
    maxConcurrency: 8,
    // For the processes that tests spawn.
    env: { NODE_OPTIONS: `${process.env.NODE_OPTIONS ?? ""} -C ${source}`.trim() }
  }
})
