import { existsSync, renameSync, rmSync } from "node:fs"
import { run, say, type Step } from "./commands.ts"
import { kafkaJars, pom } from "./paths.ts"
import { provide } from "./system.ts"
import { java, maven } from "./toolchain.ts"

export const kafka: Step = {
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
