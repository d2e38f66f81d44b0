import { SetupError } from "./commands.ts"

const newest = "4.4.0"
const latestPatches = ["2.8.2", "3.3.2", "3.7.2", "3.9.2", newest]

/** The full version that a name such as `3.9` stands for; by default the one in `KAFKA_VERSION`, or the newest. */
export const kafkaVersion = (name: string = process.env.KAFKA_VERSION ?? ""): string => {
  const wanted = name.trim() || newest
  const version = /^\d+\.\d+\.\d+$/.test(wanted) ? wanted : latestPatches.find((it) => it.startsWith(`${wanted}.`))
  if (version !== undefined && wanted.includes(".")) return version
  const choices = latestPatches.map((it) => it.replace(/\.\d+$/, "")).join(", ")
  throw new SetupError(`KAFKA_VERSION must be one of ${choices}, or a full version such as 3.6.2, not "${name}".`)
}

/** Whether a version is the same as another, or newer. */
export const isAtLeast = (version: string, other: string): boolean =>
  version.localeCompare(other, "en", { numeric: true }) >= 0
