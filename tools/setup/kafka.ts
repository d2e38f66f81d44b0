import { existsSync, renameSync, rmSync } from "node:fs"
import { run, say, type Step } from "./commands.ts"
import { kafkaVersion } from "./kafkaVersion.ts"
import { kafkaJars, pom } from "./paths.ts"
import { provide } from "./system.ts"
import { java, maven } from "./toolchain.ts"

export const kafka: Step = {
  isDone: () => existsSync(kafkaJars(kafkaVersion())) && java.isMet(),
  perform: () => {
    provide(java)
    const version = kafkaVersion()
    const jars = kafkaJars(version)
    if (existsSync(jars)) return
    provide(maven)
    say(`Downloading Apache Kafka ${version} from Maven Central into ${jars}`)
    const partial = `${jars}.partial`
    rmSync(partial, { recursive: true, force: true })
    const settings = [`-Dkafka.version=${version}`, `-DoutputDirectory=${partial}`]
    run("mvn", ["-B", "-q", "-f", pom, "dependency:copy-dependencies", ...settings])
    renameSync(partial, jars)
  }
}
