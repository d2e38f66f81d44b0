import { existsSync, renameSync, rmSync } from "node:fs"
import { probe, run, say } from "./commands.mjs"
import { kafkaJars, pom } from "./paths.mjs"
import { provide } from "./system.mjs"

/** @type {import("./system.mjs").Requirement} */
const java = {
  name: "Java 17 or later",
  isMet: () => Number(probe("java", ["-version"])?.match(/version "(\d+)/)?.[1]) >= 17,
  debian: ["default-jre-headless"],
  macos: "brew install --cask temurin"
}

/** @type {import("./system.mjs").Requirement} */
const maven = {
  name: "Maven",
  isMet: () => probe("mvn", ["--version"]) !== undefined,
  debian: ["maven"],
  macos: "brew install maven"
}

/** @type {import("./steps.mjs").Step} */
export const kafka = {
  isDone: () => existsSync(kafkaJars) && java.isMet(),
  perform: () => {
    provide(java)
    if (existsSync(kafkaJars)) return
    provide(maven)
    say(`Downloading Apache Kafka from Maven Central into ${kafkaJars}`)
    const partial = `${kafkaJars}.partial`
    rmSync(partial, { recursive: true, force: true })
    run("mvn", ["-B", "-q", "-f", pom, "dependency:copy-dependencies", `-DoutputDirectory=${partial}`])
    renameSync(partial, kafkaJars)
  }
}
