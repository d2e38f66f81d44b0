import type { TestProjectInlineConfiguration } from "vitest/config"

const files = (suffix: string) =>
  ["packages/*/test", "tools/test", "examples", "test"].map((folder) => `${folder}/**/*${suffix}`)

const project = (test: NonNullable<TestProjectInlineConfiguration["test"]>): TestProjectInlineConfiguration => ({
  extends: true,
  test
})

/** A test file's name says which servers it needs. Vitest reads this list through vitest.config.ts. */
export const projects: Array<TestProjectInlineConfiguration> = [
  project({
    name: "unit",
    include: files(".test.ts"),
    exclude: ["**/node_modules/**", "**/*.{broker,cluster}.test.ts"],
    testTimeout: 30_000
  }),
  // These share one broker.
  project({
    name: "broker",
    include: files(".broker.test.ts"),
    globalSetup: "tools/src/testBrokerSetup.ts",
    testTimeout: 90_000,
    hookTimeout: 90_000
  }),
  // These start servers of their own.
  project({ name: "cluster", include: files(".cluster.test.ts"), testTimeout: 180_000, hookTimeout: 180_000 })
]
