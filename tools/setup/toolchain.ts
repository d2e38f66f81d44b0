// Debian's builds of these are older than the project needs, so set-up only checks for them.
import { probe } from "./commands.ts"
import type { Requirement } from "./system.ts"

const tool = (name: string, least: string, from: string, version: () => string | undefined): Requirement => ({
  name: `${name} ${least} or later`,
  isMet: () => (version() ?? "0").localeCompare(least, "en", { numeric: true }) >= 0,
  from
})

export const node: Requirement = tool("Node.js", "26", "https://nodejs.org", () => process.versions.node)

export const java: Requirement = tool(
  "Java",
  "25",
  "https://adoptium.net",
  () => probe("java", ["-version"])?.match(/version "([\d.]+)/)?.[1]
)

export const maven: Requirement = tool(
  "Maven",
  "3.10",
  "https://maven.apache.org",
  () => probe("mvn", ["--version"])?.match(/Apache Maven ([\d.]+)/)?.[1]
)

export const go: Requirement = tool(
  "Go",
  "1.27",
  "https://go.dev/dl",
  () => probe("go", ["version"])?.match(/ go([\d.]+)/)?.[1]
)
