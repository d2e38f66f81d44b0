import { defineConfig } from "vitest/config"
import base from "../../vitest.config.ts"

// Apart from `npm test`, which needs no Go.
export default defineConfig({
  ...base,
  test: {
    ...base.test,
    projects: [
      {
        extends: true,
        test: {
          name: "interop",
          include: ["test/interop/*.interop.ts"],
          globalSetup: "tools/src/testBrokerSetup.ts",
          hookTimeout: 600_000
        }
      }
    ]
  }
})
