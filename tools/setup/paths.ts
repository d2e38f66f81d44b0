import { createHash } from "node:crypto"
import { existsSync, readdirSync, readFileSync, realpathSync } from "node:fs"
import { homedir } from "node:os"
import { delimiter, dirname, join } from "node:path"

export const root: string = join(import.meta.dirname, "../..")

/** What is slow to fetch or build is kept here, so that every checkout shares it. */
export const cache: string = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "effect-sarama")

export const pom: string = join(root, "tools/setup/pom.xml")

/** Named after the pom's content, so that a change to the pom downloads afresh. */
export const kafkaJars = (version: string): string =>
  join(cache, `kafka-${version}-${createHash("sha256").update(readFileSync(pom)).digest("hex").slice(0, 12)}`)

/** The folder of PostgreSQL's server programs, which Debian and Homebrew keep off the PATH. */
export const findPostgres = (): string | undefined => {
  const versioned = ["/usr/lib/postgresql", "/opt/homebrew/opt", "/usr/local/opt"]
    .filter((parent) => existsSync(parent))
    .flatMap((parent) => readdirSync(parent).map((name) => join(parent, name, "bin")))
  const initdb = [...(process.env.PATH ?? "").split(delimiter), ...versioned]
    .map((folder) => join(folder, "initdb"))
    .filter((path) => existsSync(path))
    .map((path) => realpathSync(path))
    // Homebrew's client-only libpq has an initdb too.
    .find((path) => existsSync(join(path, "../postgres")))
  return initdb && dirname(initdb)
}
